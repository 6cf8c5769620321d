package fallback_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

var revoked = caddytest.Answer(401, "revoked")

// onPath is an upstream that gives one answer to the paths that end so, and serves the others.
func onPath(t *testing.T, end string, answer http.HandlerFunc) *caddytest.Upstream {
	t.Helper()
	return caddytest.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, end) {
			answer(w, r)
		} else {
			ok(w, r)
		}
	})
}

func benches(c *caddytest.Caddy) string { return status(c, "targets.#.benches").Raw }

func TestARequestThatEveryTargetRefusesBenchesNone(t *testing.T) {
	t.Parallel()
	u := onPath(t, "/bad", revoked)
	c := start(t, fallback("refusals 401", plain(u), plain(u), plain(u)))
	for range 5 {
		assert.Equal(t, "revoked", post(t, c, "/bad", "{}").Body)
	}
	assert.Len(t, u.Hits("/bad"), 15)
	assert.JSONEq(t, "[0,0,0]", benches(c))
}

func TestARefusalCountsWhenAnotherTargetServesTheRequest(t *testing.T) {
	t.Parallel()
	dead := caddytest.StartUpstream(t, revoked)
	c := start(t, fallback("refusals 401", plain(dead), plain(onPath(t, "/forbidden", caddytest.Answer(403, "")))))
	for range 5 {
		assert.Equal(t, 403, post(t, c, "/forbidden", "{}").Status)
	}
	assert.JSONEq(t, "[0,0]", benches(c), "a 403 is no proof that the request was good")
	for range 5 {
		assert.Equal(t, "ok", post(t, c, "/", "{}").Body)
	}
	assert.Len(t, dead.Hits("/"), 3)
}

func TestARefusalDoesNotCountIfTheTargetHasServedAnotherSince(t *testing.T) {
	t.Parallel()
	slow := newGate()
	c := start(t, fallback("refusals 401", plain(onPath(t, "/rare", revoked)), plain(caddytest.StartUpstream(t, slow.then(ok)))))
	var replies []<-chan caddytest.Reply
	for range 3 {
		replies = append(replies, later(func() caddytest.Reply { return c.Call("GET", "/rare") }))
		<-slow.reached
	}
	c.Call("GET", "/")
	close(slow.open)
	for _, reply := range replies {
		assert.Equal(t, "ok", (<-reply).Body)
	}
	assert.JSONEq(t, "[0,0]", benches(c))
}

func TestAProbeThatEveryTargetRefusesMakesWayForTheNext(t *testing.T) {
	t.Parallel()
	first := caddytest.StartUpstream(t, hinting("0.1"), ok)
	c := start(t, fallback("bench 1h; refusals 429 401", "handle /bad {; respond 401; }; "+plain(first), "respond /bad 401; respond b"))
	awaitProbeDue(t, c)
	assert.Equal(t, 401, c.Call("GET", "/bad").Status)
	assert.Equal(t, "ok", c.Call("GET", "/").Body)
}

func TestAHintForOneModelTurnsNoOtherAway(t *testing.T) {
	t.Parallel()
	first, second := onPath(t, "/large", hinting("90")), onPath(t, "/large", hinting("60"))
	c := start(t, fallback("", plain(first), plain(second)))
	for range 2 {
		assert.Equal(t, "limited", c.Call("GET", "/large").Body)
	}
	assert.Len(t, first.Hits("/large"), 1, "a request that has got a hint itself heeds the benches")
	assert.Len(t, second.Hits("/large"), 2)

	for range 2 {
		assert.Equal(t, "ok", c.Call("GET", "/small").Body)
	}
	assert.Len(t, second.Hits("/small"), 2)
	assert.JSONEq(t, `[["benched",0],["ready",2]]`, status(c, "targets.#.[state,sent_early]").Raw)
	assert.InDelta(t, 2, c.Metric("caddy_retry_fallback_sent_early_total", `target="b"`), 0)
}

func TestWhichRequestsGoToABenchedTarget(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spare http.HandlerFunc
		want  string
	}{
		"one that a dead key has refused":    {revoked, "ok"},
		"one that a spent key has refused":   {caddytest.Answer(429, `{"error":{"code":"insufficient_quota"}}`), "ok"},
		"one that has met an outage":         {down, "ok"},
		"not one that has been rate-limited": {limited, "limited"},
	} {
		spare := retrying(caddytest.StartUpstream(t, c.spare), "preset openai; max_attempts 1")
		caddy := start(t, fallback("refusals 429 401", plain(onPath(t, "/large", hinting("60"))), spare))
		caddy.Call("GET", "/large")
		assert.Equal(t, c.want, caddy.Call("GET", "/small").Body, name)
	}
}

func TestAnEarlyRequestThatIsNoSuccessEndsNoBench(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, hinting("60"), hinting("90"), caddytest.Answer(400, "malformed"))
	c := start(t, fallback("", plain(u), plain(u)))
	c.Call("GET", "/")
	assert.Equal(t, "malformed", c.Call("GET", "/").Body)
	assert.JSONEq(t, `["benched","benched"]`, status(c, "targets.#.state").Raw)
}

func TestASlowProbeHoldsOthersUpForTwoSecondsAtMost(t *testing.T) {
	t.Parallel()
	probe := newGate()
	u := caddytest.StartUpstream(t, hinting("0.1"), probe.then(ok), ok)
	c := start(t, fallback("bench 1h; max_wait 1h", plain(u), plain(caddytest.StartUpstream(t, hinting("600")))))
	probed := later(func() caddytest.Reply { return c.Call("GET", "/") })
	<-probe.reached
	assert.Equal(t, "ok", c.Call("GET", "/").Body)
	hits := u.Hits("/")
	assert.GreaterOrEqual(t, hits[2].At.Sub(hits[1].At), 2*time.Second)
	close(probe.open)
	<-probed
}

func TestRotateSpreadsTheShareOfABenchedTarget(t *testing.T) {
	t.Parallel()
	c := start(t, fallback("strategy rotate", plain(caddytest.StartUpstream(t, hinting("60"))), "respond b", "respond c", "respond d"))
	for range 36 {
		c.Call("GET", "/")
	}
	assert.JSONEq(t, "[0,12,12,12]", status(c, "targets.#.answered").Raw)
}

func TestATargetThatCannotChangeTheBodyIsSkipped(t *testing.T) {
	t.Parallel()
	unseen := caddytest.StartUpstream(t, ok)
	editing := "json_set model small; " + plain(unseen)
	c := start(t,
		route("third", "", "respond 429", editing, plain(caddytest.StartUpstream(t, caddytest.Echo))),
		route("last", "", "respond first 429", editing),
		route("wait", "", retrying(caddytest.StartUpstream(t, hinting("0.1"), caddytest.Echo), ""), editing),
		route("benched", "", plain(onPath(t, "/large", hinting("60"))), editing),
		route("spent", "replay {; max_size 1KiB; }", plain(onPath(t, "/large", hinting("60"))), editing))
	const form = "--boundary"
	assert.Equal(t, form, post(t, c, "/third", form).Body)
	assert.Equal(t, "first", post(t, c, "/last", form).Body)
	assert.Equal(t, form, post(t, c, "/wait", form).Body)
	c.Call("GET", "/benched/large")
	assert.Equal(t, "ok", post(t, c, "/benched", form).Body)
	c.Call("GET", "/spent/large")
	assert.Equal(t, 413, caddytest.Send(t, caddytest.HTTP1, "POST", c.URL+"/spent", io.MultiReader(strings.NewReader(document(2000)))).Status)
	for _, path := range []string{"/third", "/last", "/wait", "/benched", "/spent"} {
		assert.Empty(t, unseen.Hits(path), path)
	}
	assert.JSONEq(t, `["third","b","invalid_json"]`, c.Await("skipping target", 1)[0].Get("[name,target,cause]").Raw)
	require.InDelta(t, 1, c.Metric("caddy_retry_fallback_moves_total", `name="last"`, `target="b"`, `reason="body"`), 0)
}
