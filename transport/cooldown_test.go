package transport_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

func cooling(t *testing.T, base http.RoundTripper, config transport.CooldownConfig, settings ...string) *transport.Transport {
	t.Helper()
	return build(t, transport.Config{Base: base, Cooldown: transport.NewCooldown(config), Policies: tuned(t, settings...)})
}

func TestOneHintHoldsBackEveryRequestForThatQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := cooling(t, play(reply(429, "", "Retry-After: 5"), ok), transport.CooldownConfig{}, "max_attempts 1")
		via := func(upstream, key string) time.Duration {
			g := sendVia(tr, request(t.Context(), "POST", "http://"+host, nil), transport.Route{Upstream: upstream, Key: key})
			return g.took
		}
		via(host, "alice")
		assert.Zero(t, via(host, "bob"))
		assert.Zero(t, via("other:80", "alice"))
		assert.Equal(t, 5*time.Second, via(host, "alice"))
	})
}

func TestARequestThatCannotWaitIsRefusedAtOnceAndUnsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := play(reply(429, "", "Retry-After: 20"))
		tr := cooling(t, upstream, transport.CooldownConfig{MaxWait: time.Second}, "max_attempts 1")
		call(t, tr, "GET")

		g := call(t, tr, "POST")
		assert.Equal(t, policy.CoolingDown, g.Reason)
		assert.Equal(t, 429, g.status)
		assert.Equal(t, "20", g.header.Get("Retry-After"))
		assert.Zero(t, g.took)
		assert.Len(t, upstream.hits(), 1)
	})
}

func TestAPauseNeedsEvidence(t *testing.T) {
	long := reply(429, "", "Retry-After: 20")
	for name, c := range map[string]struct {
		answers []answer
		want    bool
	}{
		"one among successes":     {[]answer{ok, long}, false},
		"two in a row":            {[]answer{ok, long, long}, false},
		"three in a row":          {[]answer{ok, long, long, long}, true},
		"three with a gap":        {[]answer{ok, long, long, ok, long}, false},
		"three with a short hint": {append([]answer{ok}, slices.Repeat([]answer{reply(429, "", "Retry-After: 1")}, 3)...), false},
		"the only request":        {[]answer{long}, true},
	} {
		bubble(t, name, func(t *testing.T) {
			cooldown := transport.NewCooldown(transport.CooldownConfig{})
			tr := build(t, transport.Config{Base: play(c.answers...), Cooldown: cooldown, Policies: tuned(t, "max_attempts 1")})
			crowd(t, tr, 1, len(c.answers))
			assert.Equal(t, c.want, cooldown.Busy(host, ""))
		})
	}
}

func TestAWrongPauseUndoesItselfAndIsNotRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		long := reply(429, "", "Retry-After: 25")
		tr := cooling(t, play(ok, long, long, long, ok, long, long, long, long, long, long, long, ok), transport.CooldownConfig{}, "max_attempts 1")
		crowd(t, tr, 1, 4)
		assert.Equal(t, 2*time.Second, call(t, tr, "GET").took)

		began := time.Now()
		crowd(t, tr, 1, 8)
		assert.Less(t, time.Since(began), 8*time.Second)
	})
}

func TestARightPauseIsTestedAtGapsThatDouble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := limited(fixedWindow(0, time.Hour, 25*time.Second), time.Second)
		crowd(t, cooling(t, upstream, transport.CooldownConfig{}, "max_attempts 1"), 1, 4)
		assert.InDeltaSlice(t, []float64{0, 2, 6, 14}, inSeconds(upstream.hits()), 0.01)
	})
}

func TestARequestThatCannotWaitIsNotRefusedForAMomentsPacing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := cooling(t, limited(fixedWindow(100, time.Second, time.Second), time.Second), transport.CooldownConfig{MaxWait: transport.None}, "max_attempts 1")
		crowd(t, tr, 1, 120)
		time.Sleep(time.Second)
		assert.Equal(t, 20, crowd(t, tr, 20, 20))
	})
}

func TestAnAbsurdHintEndsInOneProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := play(reply(429, "", "Retry-After: 86400"), after(200*ms, ok))
		tr := cooling(t, upstream, transport.CooldownConfig{MaxDuration: 3 * time.Second})
		assert.Equal(t, policy.RetryAfterTooLong, call(t, tr, "GET").Reason)

		assert.Equal(t, 20, crowd(t, tr, 20, 20))
		hits := upstream.hits()
		assert.Equal(t, 3*time.Second, hits[1])
		assert.GreaterOrEqual(t, hits[2], 3200*ms, "the others wait for its answer")
	})
}

func TestPacingEndsOnceTheLimitHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := cooling(t, play(ok, ok, reply(429, "", "Retry-After: 1"), after(ms, ok)), transport.CooldownConfig{})
		crowd(t, tr, 10, 1000)
		began := time.Now()
		crowd(t, tr, 100, 100)
		assert.Equal(t, ms, time.Since(began))
	})
}

func TestAWaiterThatLeavesIsNeverSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cooldown, upstream := transport.NewCooldown(transport.CooldownConfig{}), play(ok)
		cooldown.Adopt(host, "", time.Now().Add(5*time.Second))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, func() {
			assert.Equal(t, 1, cooldown.Pauses()[0].Waiters)
			cancel()
		})
		g := send(build(t, transport.Config{Base: upstream, Cooldown: cooldown}), request(ctx, "POST", "http://"+host, nil))

		assert.Equal(t, policy.Canceled, g.Reason)
		assert.Empty(t, upstream.hits())
		require.Len(t, cooldown.Pauses(), 1)
		assert.Zero(t, cooldown.Pauses()[0].Waiters)
	})
}

func TestAHintOnASuccessStartsNoCooldown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := cooling(t, reply(202, "", "Retry-After: 10"), transport.CooldownConfig{})
		call(t, tr, "GET")
		assert.Zero(t, call(t, tr, "GET").took)
	})
}

func TestA429WithoutAHintIsARejectionUnlessADenyMatchesIt(t *testing.T) {
	deny := policy.Policy{Name: "spent", Deny: true, Rule: "input.response.header('x-spent') != ''"}
	for header, rejection := range map[string]bool{"X-Spent: 1": false, "X-Other: 1": true} {
		bubble(t, header, func(t *testing.T) {
			cooldown := transport.NewCooldown(transport.CooldownConfig{})
			set := policies(t, policy.Config{Policies: []policy.Policy{deny}}, "max_attempts 1")
			tr := build(t, transport.Config{Base: reply(429, "", header), Cooldown: cooldown, Policies: set})
			crowd(t, tr, 1, 20)
			assert.Equal(t, rejection, len(cooldown.Pauses()) > 0)
		})
	}
}

func TestTheBudgetStillHoldsInAnOutageDuringACooldown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := play(append(slices.Repeat([]answer{ok}, 5000), reply(429, "", "Retry-After: 5"), reply(502, ""))...)
		tr := cooling(t, upstream, transport.CooldownConfig{}, "max_attempts 6")
		crowd(t, tr, 1, 5001)
		crowd(t, tr, 200, 3000)
		assert.LessOrEqual(t, len(upstream.hits()), 5006+3150)
	})
}

func TestAPauseThatShowsNoLimitDoesNotSlowWhatFollows(t *testing.T) {
	for name, c := range map[string]struct{ before, status int }{"a quiet service": {1, 429}, "maintenance": {60, 503}} {
		bubble(t, name, func(t *testing.T) {
			upstream := play(append(slices.Repeat([]answer{ok}, c.before), reply(c.status, "", "Retry-After: 15"), after(ms, ok))...)
			tr := cooling(t, upstream, transport.CooldownConfig{}, "max_attempts 1")
			crowd(t, tr, 1, c.before+1)
			began := time.Now()
			assert.Equal(t, 100, crowd(t, tr, 100, 100))
			assert.Less(t, time.Since(began), 17*time.Second)
		})
	}
}

func TestAnUpstreamIsBusyWhileItsQueueIsLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cooldown := transport.NewCooldown(transport.CooldownConfig{})
		upstream := limited(fixedWindow(20, time.Second, time.Second), time.Second)
		tr := build(t, transport.Config{Base: upstream, Cooldown: cooldown, Policies: tuned(t, "max_attempts 6")})
		busy := func() bool { return !cooldown.Quiet() && cooldown.Busy(host, "") }
		time.AfterFunc(2*time.Second, func() {
			assert.True(t, busy())
			assert.InDelta(t, 20, cooldown.Pauses()[0].Rate, 4)
		})
		crowd(t, tr, 100, 200)
		assert.False(t, busy())
		time.Sleep(10 * time.Second)
		assert.True(t, cooldown.Quiet())
	})
}

func TestARefusalLeavesTheBodyUntouched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cooldown := transport.NewCooldown(transport.CooldownConfig{MaxWait: time.Second})
		cooldown.Adopt(host, "", time.Now().Add(time.Minute))
		route, body := transport.Route{Upstream: host, ReadAhead: func(*http.Request) bool { return true }}, strings.NewReader("payment")
		g := sendVia(build(t, transport.Config{Base: answer(echo), Cooldown: cooldown}), request(t.Context(), "POST", "http://"+host, body), route)
		synctest.Wait()
		assert.Equal(t, policy.CoolingDown, g.Reason)
		assert.Equal(t, len("payment"), body.Len())
	})
}

func TestWaitersAreBoundedInNumber(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cooldown := transport.NewCooldown(transport.CooldownConfig{MaxWait: time.Hour})
		cooldown.Adopt(host, "", time.Now().Add(time.Second))
		assert.Equal(t, 10_000, crowd(t, build(t, transport.Config{Base: ok, Cooldown: cooldown}), 10_003, 10_003))
	})
}

func TestARefusalNeverSaysThatNothingHappenedIfSomethingMayHave(t *testing.T) {
	for name, c := range map[string]struct {
		method string
		first  answer
		want   int
	}{
		"a POST that was reset":     {"POST", fail(errReset), 503},
		"a POST that was throttled": {"POST", reply(429, ""), 429},
		"a POST that never arrived": {"POST", fail(errRefused), 429},
		"a PUT that was reset":      {"PUT", fail(errReset), 429},
	} {
		bubble(t, name, func(t *testing.T) {
			cooldown := transport.NewCooldown(transport.CooldownConfig{MaxWait: time.Second})
			time.AfterFunc(50*ms, func() { cooldown.Adopt(host, "", time.Now().Add(time.Minute)) })
			set := policies(t, policy.Config{Policies: []policy.Policy{{Name: "any", Methods: []string{c.method}}}})
			g := call(t, build(t, transport.Config{Base: c.first, Cooldown: cooldown, Policies: set}), c.method)
			assert.Equal(t, policy.CoolingDown, g.Reason)
			assert.Equal(t, c.want, g.status)
		})
	}
}

func TestARetryThatACooldownWouldRefuseKeepsItsResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cooldown := transport.NewCooldown(transport.CooldownConfig{MaxWait: time.Second})
		time.AfterFunc(ms, func() { cooldown.Adopt(host, "", time.Now().Add(time.Minute)) })
		g := call(t, build(t, transport.Config{Base: after(2*ms, unavailable), Cooldown: cooldown}), "GET")
		assert.Equal(t, policy.CoolingDown, g.Reason)
		assert.Equal(t, "down", g.body)
		assert.Equal(t, 2*ms, g.took)
	})
}

// limiter takes a hit, and returns how long it should have waited: 0 if it is accepted.
type limiter func(now time.Time) time.Duration

func fixedWindow(quota int, window, first time.Duration) limiter {
	used, resets := 0, time.Now().Add(first)
	return func(now time.Time) time.Duration {
		for !now.Before(resets) {
			used, resets = 0, resets.Add(window)
		}
		if used++; used > quota {
			return resets.Sub(now)
		}
		return 0
	}
}

// limited is an upstream whose hints are rounded up to a unit.
func limited(take limiter, unit time.Duration) *script {
	var mu sync.Mutex
	return play(after(2*ms, func(req *http.Request) (*http.Response, error) {
		mu.Lock()
		defer mu.Unlock()
		if wait := take(time.Now()); wait > 0 {
			return reply(429, "", fmt.Sprint("Retry-After: ", math.Ceil(float64(wait)/float64(unit))*unit.Seconds()))(req)
		}
		return ok(req)
	}))
}
