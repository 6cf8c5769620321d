package durable_test

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

// outbox is the queue q, which sends to the URL in a header, on loopback too.
func outbox(options string) string {
	return lines("retry_queue q {; send_to {header.Url} {; allow 127.0.0.1; headers x-event; }; initial_delay 10ms; %s; }", options)
}

func to(u *caddytest.Upstream, path string) string { return "Url: http://" + u.Addr + path }

func TestACustomerGetsTheBodySignedAndNothingOfTheApplications(t *testing.T) {
	t.Parallel()
	proxied := caddytest.StartUpstream(t, ok)
	u := caddytest.StartUpstream(t, down, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Seen", r.Method+" "+r.Host+r.RequestURI)
		caddytest.Echo(w, r)
	})
	p := start(t, "", outbox("wait 20s; sign {header.Secret} {header.Old} {env.OURS}"), "OURS="+standardSecret("ours"), "HTTP_PROXY=http://"+proxied.Addr)
	body := strings.Repeat("\x00\xff", 100_000)
	reply := caddytest.Send(t, client, "PUT", p.URL+"/internal?private", strings.NewReader(body), to(u, "/in?token=1"), "Secret: "+standardSecret("theirs"),
		"Authorization: private", "Cookie: private", "User-Agent: private", "Idempotency-Key: private", "X-Forwarded-For: private", "Webhook-Id: private",
		"Content-Type: a/b", "Content-Encoding: br", "X-Event: paid")
	assert.True(t, reply.Body == body)
	assert.Equal(t, "POST "+u.Addr+"/in?token=1", reply.Header.Get("Seen"))
	require.Len(t, u.Hits("/in"), 2)
	for _, hit := range u.Hits("/in") {
		assert.Equal(t, "Content-Encoding Content-Length Content-Type Idempotency-Key Retry-Accepted-At Retry-Attempt Retry-Delivery-Id User-Agent "+
			"Webhook-Id Webhook-Signature Webhook-Timestamp X-Event", strings.Join(slices.Sorted(maps.Keys(hit.Header)), " "))
		assert.NotContains(t, fmt.Sprint(hit.Header), "private")
		assert.Equal(t, reply.Header.Get("Retry-Delivery-Id"), hit.Header.Get("Webhook-Id"))
		assertSignedWith(t, hit, body, "theirs", "ours")
	}
	assert.Empty(t, proxied.Hits("/in"))
}

func TestWhatCouldNeverBeSentIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	p := start(t, "", outbox("sign {header.Secret} {header.Old}"))
	url, secret := "Url: http://"+closedPort(t), "Secret: "+standardSecret("a")
	assert.Equal(t, "400 invalid_url", summary(p.post("/", "", secret)))
	assert.Equal(t, "400 invalid_url", summary(p.post("/", "", secret, "Url: example.test/in")))
	assert.Equal(t, "400 invalid_secret", summary(p.post("/", "", url)))
	assert.Equal(t, "400 invalid_secret", summary(p.post("/", "", url, secret, "Old: plain")))
	for _, method := range []string{"GET", "OPTIONS"} {
		assert.Equal(t, "405 method_not_allowed", summary(caddytest.Send(t, client, method, p.URL, nil, url, secret)))
	}
	assert.Zero(t, p.Metric("caddy_retry_queue_accepted_total"))
}

func TestNoAddressOfOurOwnIsReachedAndNoErrorNamesMoreThanAHost(t *testing.T) {
	t.Parallel()
	inside := caddytest.StartUpstream(t, ok)
	customer := caddytest.StartUpstream(t, answer(http.StatusTemporaryRedirect, "", "Location: http://"+inside.Addr+"/hunter2"))
	p := start(t, "debug", lines("handle /open {; retry_queue open {; send_to {header.Url} {; allow 127.0.0.1; }; max_attempts 1; wait 20s; }; }")+
		lines("retry_queue q {; send_to {header.Url}; }"))
	assert.Equal(t, http.StatusTemporaryRedirect, p.post("/open", "a", to(customer, "/")).Status)
	assert.Equal(t, "502 delivery_dead", summary(p.post("/open", "a", "Url: http://a:hunter2@"+closedPort(t)+"/hunter2?hunter2")))

	for _, host := range []string{"127.0.0.1", "[::ffff:127.0.0.1]"} { // The other queue has a connection to it that is still open.
		id := p.enqueue("/", "a", strings.Replace(to(customer, "/hunter2"), "127.0.0.1", host, 1))
		assert.Equal(t, `["forbidden_address",1]`, p.await(id, "state", "dead").Get("[reason,attempts]").Raw)
		assert.Contains(t, gjson.Get(p.Ask("/retry/queues/q/deliveries/"+id), "history.0.error").Str, "127.0.0.1 is neither public nor in allow")
	}
	assert.Empty(t, append(inside.Hits("/hunter2"), customer.Hits("/hunter2")...))
	p.Await("delivery is dead", 4)
	assert.NotContains(t, p.Log(), "hunter2")
}

func TestAnAttemptGoesWhereItsRequestSaidThoughThatPlaceholderIsGone(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, ok)
	p := start(t, "", lines("map {header.Who} {url} {secret} {; ann http://%s/ann %s; }", u.Addr, standardSecret("ann"))+
		lines("retry_queue q {; send_to {url}?{query} {; allow 127.0.0.0/8; }; sign {secret}; }"))
	p.await(p.enqueue("/", "a", "Who: ann"), "state", "delivered")
	assertSignedWith(t, u.Hits("/ann")[0], "a", "ann")
}

func TestAFileThatIsBeingReplacedFailsNoAttemptAndNoNotice(t *testing.T) {
	t.Parallel()
	u, dir := caddytest.StartUpstream(t, ok), t.TempDir()
	save := func(url, secret string) {
		require.NoError(t, os.WriteFile(dir+"/url", []byte(url), 0o600))
		require.NoError(t, os.WriteFile(dir+"/secret", []byte(secret), 0o600))
	}
	save("http://"+u.Addr+"\r\n", standardSecret("a")+"\n")
	p := start(t, "", lines("retry_queue q {; send_to {file.%s/url}{path} {; allow 127.0.0.1; }; sign {file.%[1]s/secret}; "+
		"notify delivered {; send_to {file.%[1]s/url} {; allow 127.0.0.1; }; }; }", dir))
	save("", "")
	p.enqueue("/in", "body")
	awaitHits(t, u, "/", 1)
	assertSignedWith(t, u.Hits("/in")[0], "body", "a")
	assert.Contains(t, p.TryReload().Body, "all the secrets are empty")
}

func TestAHeaderWithASecretNeverReachesDeliver(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, ok)
	p := start(t, "", queueTo(u.Addr, ""))
	secrets := []string{"Secret: " + standardSecret("a"), "Other: " + standardSecret("b")}
	p.admin("POST", "/retry/queues/q/pause")
	p.enqueue("/earlier", "body", secrets...)
	p.enqueue("/without", "body")
	p.load("", queueTo(u.Addr, "sign {header.secret}; notify {; sign {header.Other}; respond ok; }"))
	p.admin("POST", "/retry/queues/q/resume")
	p.enqueue("/later", "body", secrets...)
	caddytest.Send(t, client, "GET", p.URL+"/get", nil, secrets...)
	for path, keys := range map[string][]string{"/earlier": {"a"}, "/later": {"a"}, "/without": nil, "/get": nil} {
		awaitHits(t, u, path, 1)
		assertSignedWith(t, u.Hits(path)[0], "body", keys...)
		assert.NotContains(t, fmt.Sprint(u.Hits(path)[0].Header), "whsec_", path)
	}

	p.admin("POST", "/retry/queues/q/pause")
	p.enqueue("/last", "body", secrets...)
	p.load("", queueTo(u.Addr, ""))
	p.admin("POST", "/retry/queues/q/resume")
	awaitHits(t, u, "/last", 1)
	assert.NotContains(t, fmt.Sprint(u.Hits("/last")[0].Header), "whsec_", "nor once sign has been taken out")
}

func TestOneEventGoesToEachCustomerOnce(t *testing.T) {
	t.Parallel()
	gone := "Url: http://" + closedPort(t)
	p := start(t, "", outbox("group_by {header.Customer}"))
	first := p.enqueue("/", "a", key, gone, "Customer: ann")
	assert.Equal(t, first, p.enqueue("/", "a", key, gone, "Customer: ann"))
	assert.NotEqual(t, first, p.enqueue("/", "a", key, gone, "Customer: bob"))
	assert.NotEqual(t, first, p.enqueue("/", "a", key, gone+"/second", "Customer: ann"))

	p.load("", queueTo(closedPort(t), ""))
	earlier := p.enqueue("/", "a", key, "Customer: ann")
	p.load("", queueTo(closedPort(t), "group_by {header.Customer}"))
	assert.Equal(t, earlier, p.enqueue("/", "a", key, "Customer: ann"), "a repeat is known across the change")
	assert.NotEqual(t, p.enqueue("/", "a", "Idempotency-Key: new"), p.enqueue("/", "a", "Idempotency-Key: new", "Customer: ann"))
}

func TestCustomersThatHangOrAreFullHoldUpNoOther(t *testing.T) {
	t.Parallel()
	hung, healthy := caddytest.StartUpstream(t, caddytest.Hang), caddytest.StartUpstream(t, ok)
	p := start(t, "", outbox("attempt_timeout 10m; concurrency 8; group_by {header.Customer} {; max_pending 6; }"))
	for i := range 18 {
		p.enqueue("/", "a", to(hung, "/"), fmt.Sprint("Customer: ", i%3))
	}
	full := p.post("/", "a", to(hung, "/"), "Customer: 0")
	assert.Equal(t, "503 queue_full 10", summary(full)+" "+full.Header.Get("Retry-After"))
	awaitHits(t, hung, "/", 6)
	for i := range 20 {
		p.enqueue("/", "a", to(healthy, "/"), fmt.Sprint("Customer: healthy ", i))
	}
	awaitHits(t, healthy, "/", 20)
	assert.Len(t, hung.Hits("/"), 6)
}

func TestAGoneEndpointIsPausedOnEveryInstanceUntilAnOperatorResumesIt(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		u, chat := caddytest.StartUpstream(t, answer(http.StatusGone, ""), ok), caddytest.StartUpstream(t, ok)
		site := lines("vars team red") + outbox(lines("max_attempts 1; group_by {retry.json.who} {; pause_on 410; }")+
			lines("notify paused {; rewrite * /{vars.team}/{retry.json.event}; reverse_proxy %s; }", chat.Addr))
		const group, body = "a&b \x1b[2J", `{"who":"a&b \u001b[2J"}`
		first := start(t, storeAt(at, ""), site)
		id := first.enqueue("/", body, to(u, "/"), "Authorization: private")
		awaitHits(t, chat, "/red/paused", 1)
		assert.NotContains(t, fmt.Sprint(chat.Hits("/red/paused")[0].Header), "private")
		assert.Equal(t, group, first.Await("group is paused", 1)[0].Get("group").Str)
		first.Stop()

		p := start(t, storeAt(at, ""), site)
		p.enqueue("/", body, to(u, "/"))
		p.await(p.enqueue("/", `{"who":"other"}`, to(chat, "/other")), "state", "delivered")
		assert.Len(t, u.Hits("/"), 1)
		assert.InDelta(t, 1, p.Metric("caddy_retry_queue_groups_paused", `name="q"`), 0)
		run := func(args ...string) string { return caddytest.Run(t, "", append(args, "--address", p.Admin)...).Stdout }
		assert.Contains(t, run("retry-status"), "groups paused: 1")
		assert.Regexp(t, `a&b \\x1b\[2J +paused +2 +0 +20`, run("retry-queue", "groups", "q"))
		assert.Contains(t, run("retry-queue", "resume", "q", "--group", group), "running")
		p.await(id, "state", "delivered")
		awaitHits(t, u, "/", 3)
	})
}

func TestAMistakeInPausingAGroupPausesNothing(t *testing.T) {
	t.Parallel()
	p := start(t, "", outbox("group_by {header.Customer}")+lines("retry_queue /plain plain {; deliver {; respond ok; }; }"))
	for _, path := range []string{"q/pause?grup=a", "q/pause?group=a;b", "q/pause?group=%zz", "q/pause?group=a&group=b", "plain/pause?group=a", "q/redeliver?grup=a"} {
		assert.Equal(t, http.StatusBadRequest, p.admin("POST", "/retry/queues/"+path).Status, path)
	}
	assert.Equal(t, http.StatusOK, p.admin("POST", "/retry/queues/q/pause?group=").Status)
	assert.Equal(t, `[false,false]`, gjson.Get(p.Ask("/retry/queues"), "#.paused").Raw)
	assert.Equal(t, p.Ask("/retry/queues/q/groups"), p.Ask("/retry/queues/q/groups?after=-1"))
	assert.Equal(t, http.StatusOK, p.admin("GET", "/retry/queues/q/deliveries?after=-1").Status)
	assert.Equal(t, `[["",true]]`, gjson.Get(p.Ask("/retry/queues/q/groups"), "groups.#.[group,paused]").Raw)
}

func TestACallersCallbackIsGuardedAndMayBeLeftOut(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, ok)
	p := start(t, "", queueTo(u.Addr, "notify delivered {; send_to {retry.json.callback}; }"))
	assert.Equal(t, "400 invalid_url", summary(p.post("/", `{"callback":"nonsense"}`)))
	p.await(p.enqueue("/", `{}`), "state", "delivered")
	p.enqueue("/", `{"callback":"http://`+u.Addr+`/callback"}`)
	assert.Equal(t, `["q.notify","forbidden_address"]`, p.Await("delivery is dead", 1)[0].Get("[name,reason]").Raw)
	assert.InDelta(t, 1, p.Metric("caddy_retry_queue_accepted_total", `name="q.notify"`), 0)
	assert.Empty(t, u.Hits("/callback"))
}
