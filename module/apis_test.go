package module_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

func TestFlagStopsAClientOnlyWhereItsRetryWouldMultiplyOurs(t *testing.T) {
	t.Parallel()
	hinting := func(seconds string) http.HandlerFunc { return caddytest.Answer(429, "", "Retry-After: "+seconds) }
	cases := []struct {
		name, method, options string
		steps                 []http.HandlerFunc
		want                  string // the status, X-Should-Retry and Retry-Exhausted
	}{
		{"exhausted", "GET", "", []http.HandlerFunc{caddytest.Answer(503, "", "X-Should-Retry: true")}, "503 false attempts_exhausted;attempts=3"},
		{"resets", "GET", "", []http.HandlerFunc{caddytest.Drop}, "502 false "},
		{"timeouts", "GET", "attempt_timeout 50ms", []http.HandlerFunc{caddytest.Hang}, "504 false "},
		{"denied", "GET", "deny d {; status 503; }", []http.HandlerFunc{down}, "503 false "},
		{"retried, and then another failure", "GET", "", []http.HandlerFunc{down, caddytest.Answer(500, "")}, "500 false "},
		{"hints that were waited out", "GET", "", []http.HandlerFunc{hinting("0.02")}, "429 false attempts_exhausted;attempts=3"},

		{"saved", "GET", "", []http.HandlerFunc{down, ok}, "200  "},
		{"not ours to retry", "POST", "", []http.HandlerFunc{caddytest.Drop}, "502  "},
		{"out of time before any retry", "POST", "total_timeout 50ms", []http.HandlerFunc{caddytest.Hang}, "504  "},
		{"no policy's", "GET", "", []http.HandlerFunc{caddytest.Answer(500, "")}, "500  "},
		{"a long hint", "GET", "", []http.HandlerFunc{down, hinting("31")}, "429  retry_after_too_long;attempts=2"},
		{"no time for the hint", "GET", "max_elapsed_time 20s", []http.HandlerFunc{hinting("25")}, "429  time_exhausted;attempts=1"},
		{"a hint at the last attempt", "GET", "", []http.HandlerFunc{down, down, hinting("25")}, "429  attempts_exhausted;attempts=3"},
		{"a cool-down", "GET", "cooldown {; max_wait 1s; }; max_attempts 1", []http.HandlerFunc{hinting("50")}, "429  attempts_exhausted;attempts=1"},
	}
	var site []string
	for i, c := range cases {
		site = append(site, under(fmt.Sprintf("/%d-", i), proxy(caddytest.StartUpstream(t, c.steps...).Addr, "on_exhausted flag; "+c.options)))
	}
	caddy := start(t, site...)
	for i, c := range cases {
		got := caddy.Call(c.method, fmt.Sprintf("/%d-", i))
		assert.Equal(t, c.want, fmt.Sprint(got.Status, " ", got.Header.Get("X-Should-Retry"), " ", got.Header.Get("Retry-Exhausted")), c.name)
		assert.Equal(t, got.Header["X-Should-Retry"], got.Header["Stripe-Should-Retry"], c.name)
	}
	own := caddy.Call("GET", fmt.Sprintf("/%d-", len(cases)-1))
	assert.Contains(t, own.Body, "cooling_down")
	assert.NotContains(t, own.Header, "X-Should-Retry")
}

func TestAStreamIsRetriedOverEachProtocol(t *testing.T) {
	t.Parallel()
	const hello = "data: {\"kind\":\"hello\"}\n\n"
	opening := func(then http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			caddytest.Answer(200, hello, "Content-Type: text/event-stream")(w, r)
			_ = http.NewResponseController(w).Flush()
			then(w, r)
		}
	}
	u := caddytest.StartUpstream(t, opening(caddytest.Drop), opening(caddytest.Hang), opening(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, "data: Hi\n\n")
		_ = http.NewResponseController(w).Flush()
		caddytest.Hang(w, r)
	}))
	options := "idle_timeout 1s; stream {; prelude input.response.json('kind') == 'hello'; }"
	overEachProtocol(t, u, options, nil, func(t *testing.T, client *http.Transport, url, _ string) {
		t.Parallel()
		got := caddytest.Send(t, client, "POST", url, strings.NewReader("{}"))
		assert.Equal(t, hello+"data: Hi\n\n", got.Body)
		assert.Equal(t, "3 success", got.Header.Get("Retry"))
		assert.Error(t, got.Err, "the silence after content is a break")
	})
}

func TestAHintThatNoPolicyReadPausesNobody(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, caddytest.Answer(404, "", "Retry-After: 50"), ok)
	c := start(t, proxy(u.Addr, "cooldown {; max_wait 0s; }"))
	c.Call("GET", "/")
	assert.Equal(t, "ok", c.Call("GET", "/").Body)
}

func TestARequestThatIsTooLargePausesNobody(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, caddytest.Answer(429, `{"error":{"message":"Request too large for gpt-4o"}}`, "Retry-After: 20"), ok)
	c := start(t, proxy(u.Addr, "preset openai; cooldown {; max_wait 0s; }"))
	assert.Equal(t, "1 denied", c.Call("POST", "/").Header.Get("Retry"))
	assert.Equal(t, "ok", c.Call("POST", "/").Body)
}

func TestAFirstEventTimeoutThatCannotEndIsWarnedOf(t *testing.T) {
	t.Parallel()
	c := start(t, under("/a", proxy(closedPort(t), "name a; stream {; first_event_timeout 45s; max_hold 1m; }")),
		under("/b", proxy(closedPort(t), "name b; stream {; first_event_timeout 45s; }")))
	warnings := c.Await("first_event_timeout has no effect", 1)
	assert.Len(t, warnings, 1)
	assert.Equal(t, "b", warnings[0].Get("name").Str)
}
