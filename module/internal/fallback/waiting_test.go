package fallback_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

func TestARequestGoesAgainOnlyToATargetThatGaveItAHint(t *testing.T) {
	t.Parallel()
	hints, refuses := caddytest.StartUpstream(t, hinting("0.1"), hinting("0.1"), ok), caddytest.StartUpstream(t, limited)
	assert.Equal(t, "ok", post(t, start(t, fallback("", plain(hints), plain(refuses))), "/", "{}").Body)
	assert.Len(t, refuses.Hits("/"), 1)
}

func TestASpareThatFailsSpoilsNoWait(t *testing.T) {
	t.Parallel()
	for name, spare := range map[string]*caddytest.Upstream{"down": nowhere(t), "revoked": caddytest.StartUpstream(t, revoked)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			busy, busyAgain := newGate(), newGate()
			const oneSlot = "limit {; concurrency 1; }"
			c := start(t,
				route("hint", "refusals 429 401", retrying(caddytest.StartUpstream(t, hinting("0.1"), ok), ""), plain(spare)),
				route("slot", "refusals 429 401", retrying(caddytest.StartUpstream(t, busy.then(ok), ok), oneSlot), plain(spare)),
				route("rate", "refusals 429 401", retrying(caddytest.StartUpstream(t, busyAgain.then(limited), ok), "limit {; rate 1/s; }; preset ratelimited"), plain(spare)))
			assert.Equal(t, "ok", post(t, c, "/hint", "{}").Body)

			first := later(func() caddytest.Reply { return post(t, c, "/slot", "{}") })
			<-busy.reached
			second := later(func() caddytest.Reply { return post(t, c, "/slot", "{}") })
			c.Await("leaving target", 4)
			close(busy.open)
			assert.Equal(t, "okok", (<-first).Body+(<-second).Body)

			close(busyAgain.open)
			assert.Equal(t, "ok", post(t, c, "/rate", "{}").Body, "a retry that had to wait for a permit")
		})
	}
}

func TestARequestThatCannotMoveWaitsForItsPermit(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, down, ok)
	c := start(t, fallback("", retrying(u, "limit {; rate 1/s; }"), "respond b"))
	assert.Equal(t, "ok", post(t, c, "/", "an order", "Idempotency-Key: k").Body)
}

func TestMaxWaitBoundsTheTargetsOwnWaits(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, down)
	backingOff := plain(u) + " {; transport retry {; max_attempts 9; initial_delay 400ms; backoff_strategy constant; random_jitter 0; }; }"
	inner := fallback("name inner; max_wait 1h", backingOff, backingOff, backingOff)
	c := start(t, route("flat", "max_wait 1150ms", backingOff, backingOff, backingOff), route("nested", "max_wait 1150ms", inner, "respond b"),
		route("permit", "max_wait 1s", retrying(u, "max_attempts 1; limit {; rate 1/m; max_wait 1h; }"), "respond 429"))
	assert.Equal(t, "down", c.Call("GET", "/flat").Body)
	assert.Len(t, u.Hits("/flat"), 5, "one at each target, and two backoffs")
	assert.Equal(t, "b", c.Call("GET", "/nested").Body)
	assert.Len(t, u.Hits("/nested"), 5)
	c.Call("GET", "/permit")
	assert.Contains(t, c.Call("GET", "/permit").Body, `"limited"`)
}

func TestTargetsThatAreSlowToRefuseDoNotPassARequestRoundForEver(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(300 * time.Millisecond)
		hinting("0.001")(w, r)
	})
	assert.Equal(t, "limited", start(t, fallback("max_wait 500ms", plain(u), plain(u))).Call("GET", "/").Body)
	assert.LessOrEqual(t, len(u.Hits("/")), 4)
}

func TestAPoolInsideAFallbackWaitsOnlyWhileNoOtherProviderIsFree(t *testing.T) {
	t.Parallel()
	pool := func(name, key string) string { return fallback("max_wait 1h; name pool-"+name, key, key) }
	hints, shortHints, once := caddytest.StartUpstream(t, hinting("600")), caddytest.StartUpstream(t, hinting("0.2"), hinting("0.2"), ok), caddytest.StartUpstream(t, ok)
	c := start(t,
		route("hint", "max_wait 1h", pool("hint", retrying(hints, "max_retry_after 1h")), "respond b"),
		route("limit", "max_wait 1h", pool("limit", retrying(once, "limit {; rate 1/10m; max_wait 1h; }")), "respond b"),
		route("back", "", pool("back", plain(shortHints)), "respond 503"))
	assert.Equal(t, "b", c.Call("GET", "/hint").Body)
	assert.Equal(t, "okb", c.Call("GET", "/limit").Body+c.Call("GET", "/limit").Body)
	assert.Equal(t, "ok", c.Call("GET", "/back").Body)
}

func TestTheSwitchStopsMovesOfWhatMayHaveRun(t *testing.T) {
	t.Parallel()
	broken := caddytest.Answer(200, "data: {\"error\":{\"type\":\"overloaded_error\"}}\n\n", "Content-Type: text/event-stream")
	first := "respond /refused 429; respond /failed 503; " + retrying(caddytest.StartUpstream(t, broken), "preset anthropic; stream; max_attempts 1")
	c := start(t, fallback("name chat", first, "respond b"))
	moved := func() string {
		return fmt.Sprint(c.Call("GET", "/refused").Body == "b", c.Call("GET", "/failed").Body == "b", c.Call("GET", "/stream").Body == "b")
	}
	flip := func(body string) {
		assert.Equal(t, 200, caddytest.Send(t, caddytest.HTTP1, "POST", "http://"+c.Admin+"/retry/switch", chunked(body)).Status)
	}
	flip(`{"state":"off","name":"chat"}`)
	assert.Equal(t, "true false false", moved())
	assert.True(t, status(c, "switch.off").Bool())
	assert.InDelta(t, 1, c.Metric("caddy_retry_fallback_switched_off", `name="chat"`), 0)
	flip(`{"state":"on"}`)
	assert.Equal(t, "true true true", moved())
}
