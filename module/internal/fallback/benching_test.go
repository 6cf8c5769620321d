package fallback_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

func TestAHintBenchesATargetThroughAReload(t *testing.T) {
	t.Parallel()
	first, second := caddytest.StartUpstream(t, hinting("20")), caddytest.StartUpstream(t, ok)
	c := start(t, "log; ", fallback("name llm", "request_header Authorization secret; "+retrying(first, "preset openai"), plain(second)))
	assert.Equal(t, "ok", post(t, c, "/", "{}", "Connection: close").Body) // a reload closes idle connections
	c.Reload()
	assert.Equal(t, "ok", post(t, c, "/", "{}").Body)
	assert.Len(t, first.Hits("/"), 1, "the transport must not sleep, and the bench must last")

	assert.JSONEq(t, `[["benched","refused",1,{"refused":1},0],["ready",0,{},2]]`,
		status(c, "targets.#.[state,bench_reason,benches,moves,answered]").Raw)
	assert.InDelta(t, 1, c.Metric("caddy_retry_fallback_benched", `name="llm"`, `target="a"`), 0)
	assert.JSONEq(t, `["llm","a","refused",429,"b"]`, c.Await("leaving target", 1)[0].Get("[name,target,reason,status,next]").Raw)
	assert.JSONEq(t, `["a",20,true]`, c.Await("target benched", 1)[0].Get("[target,for,hinted]").Raw)
	assert.JSONEq(t, `{"target":"b","moves":1}`, c.Await("handled request", 1)[0].Get("retry_fallback").Raw)
	assert.NotContains(t, c.Log()+c.Ask("/retry/fallbacks")+c.Ask("/metrics"), "secret")
}

func TestHandlersWithTheSameNamesDoNotShareABench(t *testing.T) {
	t.Parallel()
	c := start(t, "handle /x {; "+fallback("", plain(caddytest.StartUpstream(t, hinting("60"))), "respond b")+"}; ",
		"handle /y {; "+fallback("", "respond a", "respond b")+"}")
	assert.Equal(t, "ba", c.Call("GET", "/x").Body+c.Call("GET", "/y").Body)
}

func TestAfterThreeFailuresOneRequestProbes(t *testing.T) {
	t.Parallel()
	probe := newGate()
	first := caddytest.StartUpstream(t, down, down, caddytest.Answer(200, "a"), down, down, down, probe.then(caddytest.Answer(200, "a")))
	c := start(t, fallback("bench 3s", plain(first), "respond b"))
	var answers string
	for range 6 {
		answers += c.Call("GET", "/").Body
	}
	require.Equal(t, "bbabbb", answers, "a success starts the count again")
	c.Await("target benched", 1)

	require.Eventually(t, func() bool { return status(c, "targets.0.state").Str == "probing" }, caddytest.Patience, 50*time.Millisecond)
	probed := later(func() caddytest.Reply { return c.Call("GET", "/") })
	<-probe.reached
	assert.Equal(t, "b", c.Call("GET", "/").Body)
	close(probe.open)
	assert.Equal(t, "aa", (<-probed).Body+c.Call("GET", "/").Body)
	c.Await("target is back", 1)
}

func TestWhenAllHaveHintedTheRequestWaitsForTheFirst(t *testing.T) {
	t.Parallel()
	first, second := caddytest.StartUpstream(t, hinting("0.3"), caddytest.Echo), caddytest.StartUpstream(t, hinting("29"))
	c := start(t, fallback("", "handle /a {; "+plain(first)+"; }; handle {; respond other; }", retrying(second, "preset openai")))
	assert.Equal(t, "a prompt", post(t, c, "/a", "a prompt").Body)
	hits := first.Hits("/a")
	assert.GreaterOrEqual(t, hits[1].At.Sub(hits[0].At), 300*time.Millisecond)
	assert.Len(t, second.Hits("/a"), 1, "its transport must not sleep on the longer hint")
}

func TestATransportKeepsAHintThatTheHandlerCannotUse(t *testing.T) {
	t.Parallel()
	first := caddytest.StartUpstream(t, caddytest.Answer(503, "", "Retry-After: 0.1"), caddytest.Echo)
	c := start(t, fallback("", retrying(first, ""), "respond b"))
	assert.Equal(t, "an order", post(t, c, "/", "an order", "Idempotency-Key: k").Body, "the key makes it safe only at the same target")
}

func TestAWaitPastMaxWaitIsNotBegun(t *testing.T) {
	t.Parallel()
	hints, fails := caddytest.StartUpstream(t, hinting("1.9")), caddytest.StartUpstream(t, down)
	c := start(t, route("limited", "max_wait 0s", plain(hints), plain(hints)), route("down", "max_wait 0s; bench 1900ms", plain(fails), plain(fails)))
	assert.Equal(t, "limited", c.Call("GET", "/limited").Body)
	own := c.Call("GET", "/limited")
	assert.Equal(t, 429, own.Status)
	assert.Equal(t, "no_target_available", gjson.Get(own.Body, "error.type").Str)
	assert.Contains(t, []string{"1", "2"}, own.Header.Get("Retry-After"))
	assert.Len(t, hints.Hits("/limited"), 2)

	for range 3 {
		assert.Equal(t, "down", c.Call("GET", "/down").Body)
	}
	own = c.Call("GET", "/down")
	assert.Equal(t, 503, own.Status)
	assert.Contains(t, own.Body, "no_target_available")
	assert.InDelta(t, 2, c.Metric("caddy_retry_fallback_refusals_total"), 0)
}

func TestAHintBenchesForTenMinutesAtMost(t *testing.T) {
	t.Parallel()
	c := start(t, fallback("", plain(caddytest.StartUpstream(t, hinting("86400"))), "respond b"))
	c.Call("GET", "/")
	assert.InDelta(t, 600, status(c, "targets.0.bench_seconds").Float(), 60)
}

func TestTinyHintsDoNotMakeAStorm(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, hinting("0.001"))
	assert.Equal(t, 429, start(t, fallback("max_wait 1s", plain(u), plain(u))).Call("GET", "/").Status)
	assert.LessOrEqual(t, len(u.Hits("/")), 16)
}

func TestAClientThatLeavesIsSentNoFurther(t *testing.T) {
	t.Parallel()
	hang, hints, second := newGate(), caddytest.StartUpstream(t, hinting("25")), caddytest.StartUpstream(t, ok)
	c := start(t, "log; ", route("sending", "", plain(caddytest.StartUpstream(t, hang.then(ok))), plain(second)),
		route("waiting", "", plain(hints), plain(hints)))
	leave := func(path string, when func()) {
		ctx, cancel := context.WithCancel(t.Context())
		req := caddytest.Request(t, http.MethodPut, c.URL+path, strings.NewReader("body")).WithContext(ctx)
		reply := later(func() caddytest.Reply { return caddytest.Do(caddytest.HTTP1, req) })
		when()
		cancel()
		<-reply
	}
	for range 3 {
		leave("/sending", func() { <-hang.reached })
	}
	for range 2 { // the second is never sent, so only reading ahead notices it
		c.Await("handled request", 3)
		waiting := func(n float64) func() bool {
			return func() bool { return c.Metric("caddy_retry_fallback_waiting") == n }
		}
		leave("/waiting", func() { require.Eventually(t, waiting(1), caddytest.Patience, 10*time.Millisecond) })
		require.Eventually(t, waiting(0), 20*time.Second, 10*time.Millisecond)
	}
	for _, entry := range c.Await("handled request", 5) {
		assert.EqualValues(t, 499, entry.Get("status").Int())
	}
	assert.Empty(t, second.Hits("/sending"))
	assert.Zero(t, c.Metric("caddy_retry_fallback_benched", `name="sending"`), "it is no fault of the target")
}

func TestAReloadInMidRequest(t *testing.T) {
	t.Parallel()
	slow := newGate()
	c := start(t, fallback("", plain(caddytest.StartUpstream(t, slow.then(hinting("60")))), retrying(caddytest.StartUpstream(t, caddytest.Echo), "")))
	reply := later(func() caddytest.Reply { return post(t, c, "/", "a prompt") })
	<-slow.reached
	c.Reload()
	close(slow.open)
	assert.Equal(t, "a prompt", (<-reply).Body)
	assert.Equal(t, "benched", status(c, "targets.0.state").Str)
}

func TestAStopEndsTheWait(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, hinting("120"))
	site := config(fallback("max_wait 5m", plain(u), plain(u)))
	site.Global = "grace_period 2s"
	c := caddytest.Start(t, site)
	reply := later(func() caddytest.Reply { return c.Call("GET", "/") })
	c.Await("leaving target", 2)
	c.Stop()
	assert.Equal(t, 429, (<-reply).Status)
}

func TestARefusalFreesAnIdempotencyKey(t *testing.T) {
	t.Parallel()
	site := config("retry_dedupe; ", fallback("bench 1900ms; max_wait 0s", "respond 503", "respond 503"))
	c := caddytest.Start(t, site)
	for range 3 {
		c.Call("GET", "/")
	}
	for range 2 {
		assert.Contains(t, post(t, c, "/", "an order", "Idempotency-Key: k").Body, "no_target_available")
	}
	assert.InDelta(t, 2, c.Metric("caddy_retry_fallback_refusals_total"), 0, "a stored answer would have been replayed")
}

func TestATransportWaitsForNoPermitWhileAnotherTargetIsFree(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, hinting("25"))
	paused := retrying(u, "cooldown; max_attempts 1")
	c := start(t, "handle /direct {; "+paused+"; }; ", route("pool", "", paused, "respond b"))
	c.Call("GET", "/direct")
	assert.Equal(t, "b", post(t, c, "/pool", "{}").Body)
	assert.Empty(t, u.Hits("/pool"))
	assert.JSONEq(t, `["ready",{"held_back":1}]`, status(c, "targets.0.[state,moves]").Raw)
}
