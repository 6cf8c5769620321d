package fallback_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

func TestWhichRequestsMoveOn(t *testing.T) {
	t.Parallel()
	const events = "Content-Type: text/event-stream"
	up := func(steps ...http.HandlerFunc) *caddytest.Upstream { return caddytest.StartUpstream(t, steps...) }
	opening := caddytest.Answer(200, "data: {\"type\":\"message_start\"}\n\n", events, "Content-Length: 999")
	overloaded := caddytest.Answer(200, "data: {\"type\":\"message_start\"}\n\ndata: {\"error\":{\"type\":\"overloaded_error\"}}\n\n", events)
	const stream = "preset anthropic; stream; max_attempts 2"
	noCapacity := caddytest.Answer(200, `{"error":"no_capacity"}`)
	const mine = "policy mine {; status 200; rule input.response.json('error') != ''; }"
	cases := []struct {
		name, options, first string
		reason               string // of a GET's move
		postMoves            bool
	}{
		{"a 429", "", plain(up(limited)), "refused", true},
		{"no connection", "", plain(nowhere(t)), "unreached", true},
		{"no connection for a transport", "", retrying(nowhere(t), ""), "unreached", true},
		{"a 503", "", plain(up(down)), "status", false},
		{"a reset", "", plain(up(caddytest.Drop)), "error", false},
		{"a reset under status none", "status none", retrying(up(caddytest.Drop), ""), "error", false},
		{"a timeout", "", retrying(up(caddytest.Hang), "attempt_timeout 1s; max_attempts 1"), "error", false},
		{"a 404", "", plain(up(caddytest.Answer(404, ""))), "", false},
		{"a handler's own error", "", "error 401", "", false},
		{"a handler's own answer", "", "respond 429", "refused", true},
		{"a listed refusal", "refusals 401 503", retrying(up(down), "max_attempts 1"), "refused", true},
		{"a listed refusal, twice", "refusals 503", retrying(up(down), "assume_idempotent POST; max_attempts 2"), "refused", true},
		{"a reset that looks like one", "refusals 502", plain(up(caddytest.Drop)), "error", false},
		{"a 429 that is no refusal", "refusals none; status 429", plain(up(limited)), "status", false},
		{"a POST declared safe", "assume_idempotent post", plain(up(down)), "status", true},
		{"a preset's throttle", "", retrying(up(caddytest.Answer(400, `{"__type":"Throttling"}`)), "preset aws"), "refused", true},
		{"a spent quota", "refusals none", retrying(up(caddytest.Answer(429, `{"error":{"code":"insufficient_quota"}}`)), "preset openai"), "refused", true},
		{"exhaustion as an error", "", retrying(up(caddytest.Answer(529, "")), "preset anthropic; on_exhausted error"), "refused", true},
		{"a 429 after a reset", "", retrying(up(caddytest.Drop, limited), ""), "refused", false},
		{"an error before content", "", retrying(up(overloaded), stream), "stream", true},
		{"a break before content", "", retrying(up(opening), stream), "stream", true},
		{"that after a reset", "", retrying(up(caddytest.Drop, overloaded), stream), "stream", false},
		{"a 429 after that", "", retrying(up(overloaded, limited), stream), "refused", true},
		{"an error inside a 200", "", retrying(up(noCapacity), mine), "policy", false},
		{"that for a POST declared safe", "assume_idempotent POST", retrying(up(noCapacity), mine), "policy", true},
		{"a 404 that a policy retries", "", retrying(up(caddytest.Answer(404, "")), "policy mine {; status 404; }"), "policy", false},
		{"a 503 that the options leave out", "status 502", retrying(up(down), ""), "", false},
		{"a failure that the routes have answered", "", plain(up(down)) + " {; transport retry; @down status 503; replace_status @down 200; }", "", false},
	}
	second := up(ok)
	var site []string
	for i, c := range cases {
		site = append(site, route(fmt.Sprintf("%d-", i), c.options, c.first, plain(second)))
	}
	caddy := start(t, site...)
	for i, c := range cases {
		path := fmt.Sprintf("/%d-", i)
		assert.Equal(t, c.reason != "", caddy.Call("GET", path+"get").Body == "ok", c.name)
		if c.reason != "" {
			assert.InDelta(t, 1, caddy.Metric("caddy_retry_fallback_moves_total", `name="`+path[1:], `target="a"`, `reason="`+c.reason), 0, c.name)
		}
		post(t, caddy, path+"post", "an order", "Idempotency-Key: k")
		assert.Equal(t, c.postMoves, len(second.Hits(path+"post")) == 1, c.name)
	}
}

func TestA429AfterAPartHasRunDoesNotMoveAPost(t *testing.T) {
	t.Parallel()
	first := caddytest.StartUpstream(t, caddytest.Answer(429, `{"data":{"a":1}}`))
	assert.Equal(t, 429, post(t, start(t, fallback("", retrying(first, "preset graphql"), "respond ok")), "/", "mutation").Status)
}

func TestTheLastTargetsAnswerIsHandedOnWhole(t *testing.T) {
	t.Parallel()
	first := caddytest.StartUpstream(t, caddytest.Answer(500, "first", "X-First: 1", "Set-Cookie: a=1"))
	second := caddytest.StartUpstream(t, caddytest.Answer(503, "second", "X-Second: 1"))
	c := start(t, "header X-Before 1; header >X-Target {http.retry_fallback.target}/{rp.status_code}; ", fallback("", plain(first), plain(second)))
	got := c.Call("GET", "/")
	assert.Equal(t, "503 second", fmt.Sprint(got.Status, " ", got.Body))
	assert.Equal(t, []string{"1", "1", "b/503"}, []string{got.Header.Get("X-Before"), got.Header.Get("X-Second"), got.Header.Get("X-Target")})
	assert.NotContains(t, got.Header, "X-First")
	assert.NotContains(t, got.Header, "Set-Cookie")
}

func TestNothingOfAFailedTargetReachesTheNext(t *testing.T) {
	t.Parallel()
	first, second := caddytest.StartUpstream(t, limited), caddytest.StartUpstream(t, ok)
	c := start(t, "vars outer kept; header >X-Vars {vars.key}/{vars.own}; ", fallback("",
		"vars key secret; vars outer changed; map {host} {mapped} {; default secret; }; @all path_regexp found (.*); "+
			"request_header @all Authorization secret; request_header -X-Client; method PUT; rewrite /a?key=secret; header X-Key secret; "+
			plain(first)+" {; header_up X-Id {http.request.uuid}; }",
		`vars own mine; rewrite /b{uri}; request_header X-Seen "{vars.key}|{vars.outer}|{mapped}|{re.found.1}|{rp.status_code}|{method} {uri}"; `+
			plain(second)+" {; header_up X-Id {http.request.uuid}; }"))

	got := post(t, c, "/chat?q=1", "{}", "X-Client: 1")
	assert.Equal(t, "ok", got.Body)
	assert.Equal(t, "/mine", got.Header.Get("X-Vars"))
	assert.NotContains(t, got.Header, "X-Key")
	seen := second.Hits("/b/chat")[0].Header
	assert.Equal(t, "|kept|{mapped}|{http.regexp.found.1}|{http.reverse_proxy.status_code}|POST /b/chat?q=1", seen.Get("X-Seen"))
	assert.Equal(t, "1", seen.Get("X-Client"))
	assert.NotContains(t, seen, "Authorization")
	assert.Equal(t, first.Hits("/a")[0].Header.Get("X-Id"), seen.Get("X-Id"))
}

func TestTargetsMayShareTheHandlerThatFollows(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, limited, ok)
	c := start(t, plain(u)+"; ", fallback("", "request_header Authorization a", "request_header Authorization b"))
	assert.Equal(t, "ok", post(t, c, "/", "{}").Body)
	assert.Equal(t, []string{"b"}, u.Hits("/")[1].Header["Authorization"])
}

func TestATargetThatFallsThroughEntersNoOtherHandleBlock(t *testing.T) {
	t.Parallel()
	u, other := caddytest.StartUpstream(t, limited, ok), caddytest.StartUpstream(t, ok)
	keyed := func(key string) string {
		return "handle /api/own {; request_header X-Key " + key + "; }; handle {; request_header X-Key wrong; }"
	}
	c := start(t, route("api", "", keyed("a"), keyed("b")), "handle {; "+plain(other)+"; }; ", plain(u))
	assert.Equal(t, "ok", post(t, c, "/api/own", "{}").Body)
	assert.Empty(t, other.Hits("/api/own"))
	var keys []string
	for _, hit := range u.Hits("/api/own") {
		keys = append(keys, hit.Header.Get("X-Key"))
	}
	assert.Equal(t, []string{"a", "b"}, keys, "each target's own blocks still exclude each other")
}

func TestRotateStartsEachRequestAtTheNextTarget(t *testing.T) {
	t.Parallel()
	c := start(t, fallback("strategy Rotate", "respond a", "respond b", "respond 503"))
	var order string
	for range 6 {
		order += c.Call("GET", "/").Body
	}
	assert.Equal(t, "abaabb", order)
}

func TestAnErrorRouteGetsTheLastErrorAndOnlyABodyThatIsSafe(t *testing.T) {
	t.Parallel()
	rescue := caddytest.StartUpstream(t, caddytest.Echo)
	c := start(t, route("unsent", "", plain(caddytest.StartUpstream(t, limited)), "rewrite /b; "+plain(nowhere(t))),
		route("reset", "", plain(caddytest.StartUpstream(t, caddytest.Drop)), "respond ok"),
		"handle_errors {; "+plain(rescue)+" {; header_down X-Error {err.status_code}/{http.retry_fallback.target}; }; }")
	got := caddytest.Send(t, caddytest.HTTP1, "POST", c.URL+"/unsent", chunked("an order"))
	assert.Equal(t, "an order", got.Body)
	assert.Equal(t, "502/b", got.Header.Get("X-Error"))
	assert.Equal(t, 502, caddytest.Send(t, caddytest.HTTP1, "POST", c.URL+"/reset", chunked("an order")).Status)
}

func TestPlaceholdersFollowTheTargetsRequest(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, caddytest.Echo)
	c := start(t, fallback("", "route {; vars before {method}; method PUT; request_header X-Seen {vars.before}/{method}/{http.request.body}; "+plain(u)+"; }",
		"respond b"))
	assert.Equal(t, "text", post(t, c, "/", "text").Body)
	assert.Equal(t, "POST/PUT/text", u.Hits("/")[0].Header.Get("X-Seen"))
}

func TestATemplateInATargetCannotReadFilesThroughPlaceholders(t *testing.T) {
	t.Parallel()
	page := "templates; header Content-Type text/plain; respond `{{placeholder \"file.Caddyfile\"}}|{{placeholder \"http.retry_fallback.target\"}}`"
	assert.Equal(t, "|a", start(t, fallback("", page, "respond b")).Call("GET", "/").Body)
}
