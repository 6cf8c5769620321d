package durable_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

func mac(key, text string) []byte {
	h := hmac.New(sha256.New, []byte(key))
	h.Write([]byte(text))
	return h.Sum(nil)
}

func stripeSignature(secret string, at int64, body string) string {
	return fmt.Sprintf("t=%d,v1=%x", at, mac(secret, fmt.Sprint(at, ".", body)))
}

func fromStripe(secret, body string) string {
	return "Stripe-Signature: " + stripeSignature(secret, time.Now().Unix(), body)
}

func standardSecret(key string) string {
	return "whsec_" + base64.StdEncoding.EncodeToString([]byte(key))
}

// assertSignedWith checks the headers of Standard Webhooks.
func assertSignedWith(t *testing.T, hit caddytest.Hit, body string, keys ...string) {
	t.Helper()
	var want []string
	for _, key := range keys {
		text := hit.Header.Get("Retry-Delivery-Id") + "." + hit.Header.Get("Webhook-Timestamp") + "." + body
		want = append(want, "v1,"+base64.StdEncoding.EncodeToString(mac(key, text)))
	}
	assert.Equal(t, strings.Join(want, " "), hit.Header.Get("Webhook-Signature"))
}

func TestAForgerStoresNothingAndTakesNoPlace(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "secret"), []byte("\ufeffhunter2\r\n\r\n"), 0o600))
	p := start(t, "", queueTo(closedPort(t), "verify stripe {file."+dir+"/secret}; max_pending 1; max_body 1KiB"))
	const event = `{"id":"evt_1"}`
	for range 5 {
		for _, header := range []string{fromStripe("guess", event), "Stripe-Signature: " + stripeSignature("hunter2", time.Now().Unix()-400, event), "A: b"} {
			assert.Equal(t, "401 invalid_signature", summary(p.post("/", event, header)))
		}
	}
	assert.Equal(t, "401 invalid_signature", summary(p.post("/", strings.Repeat("x", 2000))), "its body is not even looked at")
	p.enqueue("/", event, fromStripe("hunter2", event))
	assert.InDelta(t, 16, p.Metric("caddy_retry_queue_unverified_total"), 0)
	assert.Less(t, len(p.Await("request is not verified", 5)), 10)
	assert.NotContains(t, p.Log(), "hunter2")
}

func TestOnlyWhatWasVerifiedIsSignedAndWithItsOwnSecret(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, ok)
	p := start(t, "", queueTo(u.Addr, ""))
	p.admin("POST", "/retry/queues/q/pause")
	p.enqueue("/earlier", "forged", "Stripe-Signature: t=1,v1=00")
	p.load("", queueTo(u.Addr, "verify stripe kept dropped {; tolerance 1h; }"))
	large, sent := strings.Repeat("x", 300_000), time.Now().Unix()
	for _, secret := range []string{"kept", "dropped"} {
		p.enqueue("/"+secret, large, "Stripe-Signature: "+stripeSignature(secret, sent-1800, large), "Retry-Accepted-At: 1")
	}
	p.load("", queueTo(u.Addr, "verify stripe new kept; sign "+standardSecret("ours")))
	p.admin("POST", "/retry/queues/q/resume")
	caddytest.Send(t, client, "GET", p.URL+"/get", strings.NewReader("forged"), "Stripe-Signature: t=1,v1=00")

	for path, secret := range map[string]string{"/kept": "kept", "/dropped": "new"} {
		awaitHits(t, u, path, 1)
		hit := u.Hits(path)[0]
		var at int64
		_, _ = fmt.Sscanf(hit.Header.Get("Stripe-Signature"), "t=%d", &at)
		assert.GreaterOrEqual(t, at, sent)
		assert.Equal(t, stripeSignature(secret, at, large), hit.Header.Get("Stripe-Signature"))
		assertSignedWith(t, hit, large, "ours")
		acceptedAt, _ := strconv.ParseInt(hit.Header.Get("Retry-Accepted-At"), 10, 64)
		assert.InDelta(t, sent, acceptedAt, 60)
	}
	for _, path := range []string{"/earlier", "/get"} {
		awaitHits(t, u, path, 1)
		assert.Equal(t, "t=1,v1=00", u.Hits(path)[0].Header.Get("Stripe-Signature"))
		assertSignedWith(t, u.Hits(path)[0], "")
	}
}

func TestAVerifiedRepeatIsKnownByItsEventAndPath(t *testing.T) {
	t.Parallel()
	p := start(t, "", queueTo(closedPort(t), "verify github s"))
	send := func(path, body, event, hook string, more ...string) string {
		return p.enqueue(path, body, append(more, fmt.Sprintf("X-Hub-Signature-256: sha256=%x", mac("s", body)), "X-GitHub-Delivery: "+event, "X-GitHub-Hook-ID: "+hook)...)
	}
	first := send("/a", "1", "e", "h")
	assert.Equal(t, first, send("/a?again", "2", "e", "h", "Authorization: other", "Idempotency-Key: other"))
	assert.NotEqual(t, first, send("/a", "1", "e", "second hook"))
	assert.NotEqual(t, first, send("/b", "1", "e", "h"))
	withoutID := send("/a", "1", "", "h", key)
	assert.NotEqual(t, withoutID, send("/a", "1", "", "h", key))
}

func TestAnUnverifiedRequestCannotTakeTheKeyOfAVerifiedOne(t *testing.T) {
	t.Parallel()
	const event, changed = `{"id":"evt_1"}`, `{"id":"evt_1","try":2}`
	p := start(t, "", queueTo(closedPort(t), "unique_by {retry.json.id}"))
	forged := p.enqueue("/", event)
	p.load("", queueTo(closedPort(t), "unique_by {retry.json.id}; verify stripe s"))
	first := p.enqueue("/", event, fromStripe("s", event))
	assert.NotEqual(t, forged, first)
	assert.Equal(t, first, p.enqueue("/", event, fromStripe("s", event), "Authorization: other", "Cookie: other"))
	assert.Equal(t, "422 idempotency_key_reused", summary(p.post("/", changed, fromStripe("s", changed))))
}

func TestSlacksHandshakeIsVerifiedAndAnsweredByTheApplication(t *testing.T) {
	t.Parallel()
	p := start(t, "", lines("retry_queue q {; verify slack s; deliver {; respond {retry.json.challenge}; }; }"))
	send := func(secret, body string) string {
		now := fmt.Sprint(time.Now().Unix())
		return summary(p.post("/", body, "X-Slack-Request-Timestamp: "+now, fmt.Sprintf("X-Slack-Signature: v0=%x", mac(secret, "v0:"+now+":"+body))))
	}
	const handshake = `{"type":"url_verification","challenge":"c"}`
	assert.Equal(t, "401 invalid_signature", send("guess", handshake))
	assert.Equal(t, "200 c", send("s", handshake))
	assert.Equal(t, `[]`, gjson.Get(p.Ask("/retry/queues/q/deliveries"), "deliveries").Raw)
	assert.Contains(t, send("s", `{"type":"event_callback","event":{"type":"url_verification"}}`), "202")
}

func TestAcknowledgeReplacesThe202OfARequestAndItsRepeats(t *testing.T) {
	t.Parallel()
	site := ""
	for name, option := range map[string]string{"text": "200 [accepted]", "json": "200 `{\"ok\":true}`", "empty": "204", "usual": "200"} {
		site += lines("retry_queue /%s %[1]s {; acknowledge %s; deliver {; respond 503; }; }", name, option)
	}
	p := start(t, "", site)
	for name, want := range map[string]string{"text": `^200 \[accepted] text/plain`, "json": `^200 {"ok":true} application/json`, "empty": "^204 $", "usual": `^200 {"id":`} {
		for range 2 {
			reply := p.post("/"+name, "a", key)
			assert.Regexp(t, want, summary(reply)+" "+reply.Header.Get("Content-Type"))
			assert.Equal(t, http.StatusAccepted, p.Call("GET", strings.Replace(reply.Header.Get("Location"), "delivery", "response", 1)).Status, "there is no answer yet")
		}
	}
}

func TestAValueFromTheBodyWorksWhereverPlaceholdersDo(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, caddytest.Echo)
	p := start(t, "", lines("handle /pay {; %s; }", dedupeTo(u.Addr, "scope {retry.json.account}"))+
		lines("retry_queue q {; wait 20s; group_by {retry.json.items.1.who}; deliver {; respond [{retry.json.items.1.who}|{retry.json.missing}]; }; }"), "SECRET=hunter2")
	large := `{"padding":"` + strings.Repeat("x", 3<<20) + `","items":[1,{"who":"{env.SECRET}"}]}`
	assert.Equal(t, "200 [{env.SECRET}|]", summary(p.post("/", large)))
	assert.Equal(t, "200 [|]", summary(p.post("/", `text {"items":[1,{"who":"a"}]}`)))
	assert.Equal(t, "200 [|]", summary(p.Call("GET", "/")))

	for _, body := range []string{`{"account":1}`, `{"account":2}`} {
		assert.Equal(t, "200 "+body, summary(p.post("/pay", body, key)))
	}
	assert.Equal(t, "422 idempotency_key_reused", summary(p.post("/pay", `{"account":1,"more":1}`, key)))
	assert.Empty(t, p.Entries("unknown placeholder, taken as empty"))
}
