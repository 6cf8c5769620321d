package module_test

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

func TestTheStatusPutsTheWorstFirstAndSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	cut := func(w http.ResponseWriter, r *http.Request) { caddytest.Answer(200, "a stream")(&cutWriter{w, 3}, r) }
	var site []string
	for name, answer := range map[string]http.HandlerFunc{
		"fine": caddytest.Answer(404, ""), "hung": caddytest.Hang, "torn": cut, "worn": caddytest.Answer(429, "", "Retry-After: 50"),
	} {
		site = append(site, under("/"+name, proxy(caddytest.StartUpstream(t, answer).Addr, "cooldown; name "+name)))
	}
	c := start(t, site...)
	go caddytest.Do(caddytest.HTTP1, caddytest.Request(t, "GET", c.URL+"/hung", nil))
	for _, path := range []string{"/fine", "/torn", "/worn", "/worn"} {
		c.Call("GET", path)
	}
	require.Eventually(t, func() bool { return c.Metric("caddy_retry_unanswered_seconds") > 1 }, caddytest.Patience, 50*time.Millisecond)

	rows := gjson.Get(caddytest.Run(t, "", "retry-status", "--json", "--address", c.Admin).Stdout, "upstreams")
	assert.JSONEq(t, `[[0, 0, 0, {"no_match": 1}], [1, 0, 0, {}], [0, 1, 0, {"success": 1}], [0, 0, 1, {"retry_after_too_long": 1, "cooling_down": 1}]]`,
		rows.Get("#.[in_flight,broken,refused,reasons]").Raw)
	assert.Greater(t, rows.Get("1.oldest_seconds").Float(), 1.0)
	assert.InDelta(t, 1, c.Metric("caddy_retry_broken_total"), 0)
	assert.InDelta(t, 1, c.Metric("caddy_retry_in_flight"), 0)
	assert.Regexp(t, `^NAME.*\nworn .*1 ended as cooling_down.*\ntorn .*1 broke off midway\nhung .*no answer for .*\nfine .* -\n`,
		caddytest.Run(t, "", "retry-status", "--address", c.Admin).Stdout)
}

func TestTheStatusShowsALockoutButNotOneWrongToken(t *testing.T) {
	t.Parallel()
	rejected := caddytest.Answer(401, `{"error":{"type":"invalid_request_error"}}`)
	c := start(t,
		under("/fine", proxy(caddytest.StartUpstream(t, ok, rejected).Addr, "name fine; preset openai")),
		under("/locked", proxy(caddytest.StartUpstream(t, rejected).Addr, "name locked")))
	for range 12 {
		c.Call("GET", "/fine")
		c.Call("GET", "/locked")
	}
	c.Call("GET", "/fine/another")

	assert.JSONEq(t, `[[11, null], [0, 12]]`, gjson.Get(c.Ask("/retry/upstreams"), "[[0.denied_credentials,0.lockout],[1.denied_credentials,1.lockout.answers]]").Raw)
	assert.Regexp(t, `^NAME.*\nlocked .*only 401 or 403 for .*, 12 in a row\nfine .* -\n`, caddytest.Run(t, "", "retry-status", "--address", c.Admin).Stdout)
}

// lateReader has its end after a delay.
type lateReader time.Duration

func (delay lateReader) Read([]byte) (int, error) {
	time.Sleep(time.Duration(delay))
	return 0, io.EOF
}

func TestTheStatusShowsASlowdownOnlyIfTheUpstreamsHeaderIsLate(t *testing.T) {
	t.Parallel()
	const delay, usualAnswers, lateAnswers = time.Second, 20, 12
	u := caddytest.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.RawQuery {
		case "body":
			_ = http.NewResponseController(w).Flush()
			time.Sleep(delay)
		case "header":
			time.Sleep(delay)
		}
		ok(w, r)
	})
	options := map[string]string{"body": "", "header": "", "upload": "", "waiting": "; limit {; concurrency 1; }"}
	var site []string
	for name, more := range options {
		site = append(site, under("/"+name, proxy(u.Addr, "name "+name+more)))
	}
	c := start(t, site...)
	for name := range options {
		for range usualAnswers {
			c.Call("GET", "/"+name)
		}
	}

	var calls sync.WaitGroup
	calls.Go(func() { c.Call("GET", "/waiting?body") })
	require.Eventually(t, func() bool { return len(u.Hits("/waiting")) > usualAnswers }, caddytest.Patience, time.Millisecond)
	for range lateAnswers {
		for _, path := range []string{"/body?body", "/header?header", "/waiting"} {
			calls.Go(func() { assert.Equal(t, 200, c.Call("GET", path).Status) })
		}
		calls.Go(func() {
			caddytest.Send(t, caddytest.HTTP1, "POST", c.URL+"/upload", io.MultiReader(strings.NewReader("a"), lateReader(delay)))
		})
	}
	calls.Wait()
	time.Sleep(time.Second) // Every round is over by then.

	slow := gjson.Get(c.Ask("/retry/upstreams"), "#(slowdown.median_seconds>0.9)#.name")
	assert.JSONEq(t, `["header"]`, slow.Raw)
	assert.Regexp(t, `^NAME.*\nheader .*slow for .*, answers take 1.*s, usually \d+ms\nbody .* -\nupload .* -\nwaiting .* -\n`,
		caddytest.Run(t, "", "retry-status", "--address", c.Admin).Stdout)
}

func TestTheSwitchStopsRetriesByNameAndOutlastsAReload(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, down)
	c := start(t, under("/a", proxy(u.Addr, "name a")), under("/b", proxy(u.Addr, "name b")))
	move := func(words string) caddytest.Output {
		return caddytest.Run(t, "", append(strings.Fields("retry-switch "+words), "--address", c.Admin)...)
	}
	outcomes := func() string {
		return c.Call("GET", "/a").Header.Get("Retry") + ", " + c.Call("GET", "/b").Header.Get("Retry")
	}

	assert.Equal(t, "a: retries are off\nb: retries are on\n", move("OFF --name a").Stdout)
	c.Reload()
	assert.Equal(t, "1 disabled, 3 attempts_exhausted", outcomes())
	assert.InDelta(t, 1, c.Metric("caddy_retry_switched_off", `name="a"`), 0)
	assert.Equal(t, "a", c.Await("retries switched off", 1)[0].Get("name").Str)
	assert.Regexp(t, `(?m)^a .*retries are off`, caddytest.Run(t, "", "retry-status", "--address", c.Admin).Stdout)

	for words, want := range map[string]string{
		"of": "want off or on", "on --name c": "no transport or fallback is called", "off --for soon": "want a duration", "on --for 1m": "only with off",
	} {
		out := move(words)
		assert.NotZero(t, out.Exit, words)
		assert.Contains(t, out.Stderr, want)
	}
	assert.Equal(t, "1 disabled, 3 attempts_exhausted", outcomes())

	move("off --for 100ms")
	assert.True(t, c.Await("retries switched on", 1)[0].Get("lapsed").Bool())
	assert.Equal(t, "3 attempts_exhausted, 3 attempts_exhausted", outcomes())
}

func TestTheStatusCoversFallbacksQueuesAndKeysAndCanBeWatched(t *testing.T) {
	t.Parallel()
	upstream := func(answer http.HandlerFunc) string {
		return "reverse_proxy " + caddytest.StartUpstream(t, answer).Addr
	}
	c := start(t,
		under("/f", lines("retry_fallback {; target good {; "+upstream(ok)+"; }; target spent {; "+
			upstream(caddytest.Answer(429, "", "Retry-After: 300"))+"; }; strategy rotate; }")),
		under("/q", lines("retry_queue hooks {; wait 20s; deliver {; "+upstream(caddytest.Answer(400, ""))+"; }; }")),
		under("/k", lines("retry_dedupe; "+upstream(caddytest.Drop))))
	for _, path := range []string{"/f", "/f", "/q", "/k"} {
		caddytest.Send(t, caddytest.HTTP1, "POST", c.URL+path, strings.NewReader("{}"), "Idempotency-Key: k")
	}
	assert.Regexp(t, `(?s)FALLBACK[^\n]*\ndefault +spent [^\n]*benched for .*\nhooks [^\n]*1 dead\n.*\ndefault [^\n]*1 with an unknown outcome\n`,
		caddytest.Run(t, "", "retry-status", "--address", c.Admin).Stdout)

	for _, line := range caddytest.FirstLines(t, 2, "retry-status", "--watch", "--json", "--address", c.Admin) {
		assert.JSONEq(t, `[0, "default", 1, 1]`, gjson.Get(line, "[upstreams.#,fallbacks.0.name,queues.0.dead,keys.0.unknown]").Raw)
	}
}
