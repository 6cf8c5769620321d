package durable_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

// listed returns the ids of the queue q that a filter selects.
func (p proxy) listed(filter string) (ids []string) {
	p.t.Helper()
	for _, id := range gjson.Get(p.Ask("/retry/queues/q/deliveries?"+filter), "deliveries.#.id").Array() {
		ids = append(ids, id.Str)
	}
	return ids
}

func (p proxy) content(id string) gjson.Result {
	p.t.Helper()
	return gjson.Parse(p.Ask("/retry/queues/q/deliveries/" + id + "/content"))
}

func (p proxy) retryKeys(args ...string) caddytest.Output {
	return caddytest.Run(p.t, "", append([]string{"retry-keys", "--address", p.Admin}, args...)...)
}

func (p proxy) put(path, body string) caddytest.Reply {
	return caddytest.Send(p.t, client, http.MethodPut, "http://"+p.Admin+path, strings.NewReader(body))
}

func TestACustomersEventsAreFoundReplayedAndDeleted(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		u := caddytest.StartUpstream(t, answer(400, ""), ok)
		p := start(t, storeAt(at, "secret s"), queueTo(u.Addr, "label customer {retry.json.customer}; label Type {header.Type}; group_by {header.Shop}"))
		send := func(path, customer string, header ...string) string {
			return p.await(p.enqueue(path, fmt.Sprintf(`{"customer":%q}`, customer), header...), "state", "dead").Get("id").Str
		}
		early := send("/1", "ann", "Shop: north", "Type: paid")
		endedAt := gjson.Get(p.Ask("/retry/queues/q/deliveries/"+early), "ended_at").Time()
		late, bob := send("/2", "ann"), send("/3", "bob\t<b>", "Shop: north")

		after := endedAt.Add(time.Millisecond).In(time.FixedZone("", 7200)).Format(time.RFC3339Nano)
		for filter, want := range map[string][]string{
			"label=customer:ann": {early, late}, "label=customer:ann&label=type:paid": {early}, "label=customer:Ann": nil,
			"group=north": {early, bob}, "group=": {late}, "state=DEAD&since=1H": {early, late, bob}, "state=delivered": nil, "until=1d": nil,
			"since=" + after: {late, bob}, "until=" + endedAt.Format(time.RFC3339Nano): {early}, "state=&after=": {early, late, bob},
		} {
			assert.Equal(t, want, p.listed(filter), filter)
		}
		assert.JSONEq(t, `[["north",{"Type":"paid","customer":"ann"}],["",{"customer":"ann"}]]`,
			gjson.Get(p.Ask("/retry/queues/q/deliveries?label=customer:ann"), "deliveries.#.[group,labels]").Raw)
		assert.NotContains(t, p.status(early).Raw, "ann", "its sender sees no labels")
		assert.Regexp(t, bob+` +dead .* north +customer:bob\\t<b>\n$`, p.retryQueue("list", "q", "--group", "north", "--since", after).Stdout)

		assert.Equal(t, "Would redeliver: 2\n", p.retryQueue("redeliver", "q", "--label", "customer:ann", "--dry-run").Stdout)
		assert.JSONEq(t, `{"count":1,"redelivered":1}`, p.admin("POST", "/retry/queues/q/redeliver?label=customer:ann&since="+url.QueryEscape(after)).Body)
		p.await(late, "state", "delivered")
		assert.Equal(t, "Canceled: 1\n", p.retryQueue("cancel", "q", "--label", "customer:ann").Stdout)
		assert.JSONEq(t, `{"count":2,"dry_run":true}`, p.admin("POST", "/retry/queues/q/purge?label=customer:ann&dry_run=TRUE").Body)
		assert.Equal(t, "Purged: 2\n", p.retryQueue("purge", "q", "--label", "customer:ann").Stdout)
		assert.Equal(t, []string{bob}, p.listed(""))
		assert.Len(t, u.Hits("/1"), 1)

		assert.Equal(t, `["purge","q","label=customer%3Aann",2]`, p.Await("an operator has acted", 3)[2].Get("[action,name,filter,count]").Raw)
		assert.InDelta(t, 1, p.Metric("caddy_retry_operator_actions_total", `action="purge"`), 0)
	})
}

func TestAFilterWithAMistakeChangesNothing(t *testing.T) {
	t.Parallel()
	p := start(t, "", queueTo(caddytest.StartUpstream(t, answer(400, "")).Addr, ""))
	id := p.enqueue("/", "")
	p.await(id, "state", "dead")
	for query, want := range map[string]string{
		"from=1h": `\"from\" is not known`, "state=": "want pending, delivering, delivered, dead or canceled", "label=": "a colon", "label=customer": "a colon",
		"label=customer:": "a colon", "since=": "a duration before now", "until=yesterday": "a duration before now", "since=-1h": "a duration before now",
		"since=2026-03-01T09:00:00": "a time with its zone", "since=1h&until=2h": "later than until", "state=dead&state=pending": "given twice",
		"state=dead;group=a": "cannot be read", "state=dead&label=%zz": "cannot be read", "state=dead&dry_run=": "dry_run", "state=dead&dry_run=yes": "dry_run",
		"state=dead" + strings.Repeat("&label=a:b", 10): "there are 10",
	} {
		for _, route := range []string{"GET deliveries", "POST redeliver", "POST cancel", "POST purge"} {
			method, verb, _ := strings.Cut(route, " ")
			reply := p.admin(method, "/retry/queues/q/"+verb+"?"+query)
			assert.Equal(t, http.StatusBadRequest, reply.Status, route, query)
			assert.Contains(t, reply.Body, want, route, query)
		}
	}
	for _, path := range []string{"purge", "cancel?dry_run=false", "purge?state=dead&after=1", "deliveries/" + id + "/cancel?dry_run=true"} {
		assert.Equal(t, http.StatusBadRequest, p.admin("POST", "/retry/queues/q/"+path).Status, path)
	}
	assert.Contains(t, caddytest.Send(t, client, "POST", "http://"+p.Admin+"/retry/queues/q/redeliver", strings.NewReader("group=a")).Body, "put the filter in the query")
	assertSays(t, p.retryQueue("purge", "q"), "a filter is one or more of")
	assertSays(t, p.retryQueue("purge", "q", "--state", "dead", "--label", ""), "a colon")
	assertSays(t, p.retryQueue("cancel", "q", id, "--dry-run"), "goes with a filter")
	assertSays(t, p.retryQueue("cancel", "q", id, "--state", "dead"), "want <name> <id>|<filter>")
	assert.Equal(t, `["dead",1]`, p.status(id).Get("[state,attempts]").Raw)
}

func TestContentShowsTheRequestAndTheLatestAnswerAndNoCredential(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		var zipped bytes.Buffer
		zipper := gzip.NewWriter(&zipped)
		fmt.Fprint(zipper, "bad key hunter2-bearer \x1b[2J", strings.Repeat("é", 3000))
		require.NoError(t, zipper.Close())
		u := caddytest.StartUpstream(t, answer(503, "first"), answer(503, zipped.String(), "Content-Encoding: gzip"), caddytest.Drop, caddytest.Hang)
		site := func(options string) string {
			return lines("retry_queue q {; send_to {header.Url} {; allow 127.0.0.1; headers Passed-On; }; sign {retry.json.secret}; initial_delay 10ms; %s; }", options)
		}
		const secret = "whsec_aHVudGVyMg=="
		p := start(t, storeAt(at, "secret s"), site("show_content"))
		id := p.enqueue("/hook?token=hunter2", `{"secret":"`+secret+`","note":"<b>"}`,
			"Url: http://"+u.Addr+"/hunter2", "Authorization: Bearer hunter2-bearer", "Passed-On: hunter2", "Event: paid")
		awaitHits(t, u, "/hunter2", 4)

		c := p.content(id)
		assert.Equal(t, []string{"POST", "/hook?token=[masked]", "paid", "[masked]", `{"secret":"[masked]","note":"<b>"}`, "503", "true"}, []string{
			c.Get("method").Str, c.Get("path").Str, c.Get("headers.Event.0").Str, c.Get("headers.Url.0").Str, c.Get("body").Str,
			c.Get("answer.status").Raw, c.Get("answer.truncated").Raw,
		})
		assert.Equal(t, "bad key [masked] \x1b[2J"+strings.Repeat("é", (4096-27)/2), c.Get("answer.body").Str)
		printed := p.retryQueue("show", "q", id, "--content").Stdout
		assert.Contains(t, printed, `"note":"<b>"}`+"\n\nThe latest answer: 503\n\n"+`bad key [masked] \x1b[2J`)
		assert.NotContains(t, c.Raw+printed+p.Log(), "hunter2")
		assert.Equal(t, id, p.Await("an operator has acted", 1)[0].Get("id").Str)

		p.load(storeAt(at, "secret s"), site(""))
		assert.Equal(t, http.StatusForbidden, p.admin("GET", "/retry/queues/q/deliveries/"+id+"/content").Status)
	})
}

func TestContentNeverShowsAnEarlierAnswerAsTheLatest(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, answer(503, "first"), answer(502, "second"), answer(400, "third"))
	site := func(options string) string {
		return queueTo(u.Addr, "initial_delay 1h; verify hmac s {; header Proof; }; "+options)
	}
	p := start(t, "", site("show_content"))
	id := p.enqueue("/", "\xff", fmt.Sprintf("Proof: %x", mac("s", "\xff")))
	p.await(id, "last_status", "503")
	assert.Equal(t, `["/w==",1,["[masked]"],{"status":503,"body":"first"}]`, p.content(id).Get("[body_base64,size,headers.Proof,answer]").Raw)

	for _, want := range []string{`{"status":502}`, `{"status":400,"body":"third"}`} {
		p.load("", site(""))
		p.admin("POST", "/retry/queues/q/deliveries/"+id+"/redeliver")
		p.await(id, "last_status", gjson.Get(want, "status").Raw)
		p.load("", site("show_content"))
		assert.JSONEq(t, want, p.content(id).Get("answer").Raw)
	}
}

func TestAnUnknownPaymentIsTracedAndSettledAfterACrash(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		u := caddytest.StartUpstream(t, caddytest.Drop, ok)
		site := dedupeTo(u.Addr, "name pay; label order {retry.json.order}; ttl 1h; keep_unknown 30d")
		p := start(t, storeAt(at, "secret s"), site)
		pay := func(order string) caddytest.Reply {
			return p.post("/"+order, `{"order":"`+order+`"}`, "Idempotency-Key: "+order)
		}
		pay("made")
		pay("lost")
		eventually(t, "both are unknown", func() bool { return gjson.Get(p.Ask("/retry/keys"), "0.unknown").Int() == 2 })
		p.Kill()
		p = start(t, storeAt(at, "secret s"), site)
		assert.Regexp(t, `pay +0 +0 +2 with an unknown outcome`, caddytest.Run(t, "", "retry-status", "--address", p.Admin).Stdout)

		page := gjson.Parse(p.Ask("/retry/keys/pay?state=unknown&label=order:made&after="))
		assert.Equal(t, `[1,"unknown","no answer came",{"order":"made"},""]`, page.Get("[keys.#,keys.0.state,keys.0.cause,keys.0.labels,next]").Raw)
		assert.WithinDuration(t, page.Get("keys.0.at").Time().Add(30*24*time.Hour), page.Get("keys.0.expires_at").Time(), time.Minute)
		made, lost := page.Get("keys.0.id").Str, pay("lost").Header.Get("Retry-Key-Id")
		assert.Regexp(t, `(?s)^ID .*\n`+made+` +unknown .*order:made\n`+lost+` .*order:lost\n$`, p.retryKeys("list", "pay").Stdout)

		file := filepath.Join(t.TempDir(), "answer.json")
		body := `{"charge": "` + strings.Repeat("7", 200<<10) + `"}` + "\r\n"
		require.NoError(t, os.WriteFile(file, []byte("\ufeff"+body), 0o600))
		assert.Contains(t, p.retryKeys("settle", "pay", made, "--status", "201", "--header", "location: /charges/7", "--body-file", file).Stdout, "Its repeats get 201")
		again := pay("made")
		assert.Equal(t, []string{"201", "/charges/7", "application/json", "true"},
			[]string{fmt.Sprint(again.Status), again.Header.Get("Location"), again.Header.Get("Content-Type"), again.Header.Get("Idempotent-Replayed")})
		assert.True(t, again.Body == body)
		assert.Equal(t, http.StatusConflict, p.put("/retry/keys/pay/"+made, `{"status":500}`).Status)

		assert.Contains(t, p.retryKeys("free", "pay", lost).Stdout, "which was unknown")
		assert.Equal(t, "200 ok", summary(pay("lost")))
		assert.JSONEq(t, `{"keys":[],"next":""}`, p.Ask("/retry/keys/pay"))
		assert.Equal(t, `["answered","answered"]`, gjson.Get(p.Ask("/retry/keys/pay?state=all"), "keys.#.state").Raw)
		assert.Len(t, u.Hits("/made"), 1)
	})
}

func TestAMistakenSettlementLeavesTheKeyAsItIs(t *testing.T) {
	t.Parallel()
	at := storetest.SQLite(t)
	p := start(t, storeAt(at, "secret s"), dedupeTo(caddytest.StartUpstream(t, caddytest.Drop).Addr, ""))
	p.post("/", "", key)
	path := "/retry/keys/default/" + p.post("/", "", key).Header.Get("Retry-Key-Id")
	for body, want := range map[string]string{
		``: "want an object", `{}`: "from 200 to 599", `{"status":101}`: "from 200 to 599", `{"status":200,"bdy":""}`: "unknown field",
		`{"status":200,"body":{}}`: "want an object", `{"status":200} {}`: "something follows", `{"status":204,"body":"a"}`: "has none",
		`{"status":200,"headers":{"a b":""}}`: "a header name", `{"status":200,"headers":{"A":"hunter2\r\nB: 1"}}`: "a line end",
		`{"status":200,"headers":{"content-length":"1"}}`: "leave it out", `{"status":200,"headers":{"A":1}}`: "a list of texts",
		`{"status":200,"body":"` + strings.Repeat("a", 1<<20+1) + `"}`: "larger than 1 MiB",
	} {
		reply := p.put(path, body)
		assert.Contains(t, []int{http.StatusBadRequest, http.StatusRequestEntityTooLarge}, reply.Status, want)
		assert.Contains(t, reply.Body, want)
		assert.NotContains(t, reply.Body, "hunter2")
	}
	assert.Equal(t, http.StatusNotFound, p.put("/retry/keys/default/abc", `{"status":200}`).Status)
	assert.Contains(t, p.admin("GET", "/retry/keys/typo").Body, "there are: default")
	for _, query := range []string{"state=lost", "label=", "after=1", "since=1h"} {
		assert.Equal(t, http.StatusBadRequest, p.admin("GET", "/retry/keys/default?"+query).Status, query)
	}
	p.Stop()
	p = start(t, storeAt(at, "secret s"), "respond ok")
	assert.Contains(t, p.put(path, `{"status":200}`).Body, "no handler of this instance uses the store")
	assert.Equal(t, `[["default",1]]`, gjson.Get(p.Ask("/retry/keys"), "#.[name,unknown]").Raw)
}
