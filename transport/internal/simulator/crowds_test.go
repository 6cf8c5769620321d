package simulator_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// Clients that each wait for their answer send as fast as they are let, so they meet any limit.

// roundedUp states the wait in whole units.
func roundedUp(unit time.Duration) hinter {
	return func(wait time.Duration) time.Duration { return (wait - 1).Truncate(unit) + unit }
}

var prompt = always(answer{status: 200, after: quick})

func TestACooldownGetsACrowdThroughARateLimitWithFewRejections(t *testing.T) {
	for _, c := range []struct {
		quota, clients            int
		window                    time.Duration
		hits, bucketHits, windows float64 // probing costs more at a low rate
	}{
		{100, 50, second, 1.15, 1.35, 13}, {100, 10, second, 1.1, 1.35, 13}, {20, 10, second, 1.4, 1.4, 14},
		{500, 200, second, 1.1, 1.55, 13}, {100, 50, 5 * second, 1.25, 1.4, 13}, {60, 20, 20 * second, 1.4, 2, 14},
	} {
		for _, kind := range []struct {
			name  string
			limit func(world) limiter
			hits  float64
		}{
			{"new window", func(w world) limiter { return w.windowFrom(c.window, 1, c.window) }, c.hits},
			{"half a window", func(w world) limiter { return w.windowFrom(c.window/2, 1, c.window) }, c.hits},
			{"old window", func(w world) limiter { return w.windowFrom(c.window/10, 1, c.window) }, c.hits},
			{"sliding window", func(w world) limiter { return w.slidingWindow(1, c.window) }, c.hits},
			{"token bucket", func(w world) limiter { return w.tokenBucket(1, c.window) }, c.bucketHits}, // its depth looks like a rate at first
		} {
			for _, unit := range []time.Duration{ms, second} {
				t.Run(fmt.Sprintf("%s/%d in %v/%d clients/hints in %v", kind.name, c.quota, c.window, c.clients, unit), func(t *testing.T) {
					t.Parallel()
					s := scenario{clients: c.clients, traffic: []phase{{1, 10 * c.window.Seconds()}}, upstream: func(w world) model {
						return limited(kind.limit(w), roundedUp(unit), prompt)
					}}
					r := pool(t, s, "patient long-cooldown", float64(c.quota)/c.window.Seconds(), seedsOfAPromise())
					t.Logf("%v in %.1f s", r, r.took.Seconds())
					assert.GreaterOrEqual(t, r.success(), 100-max(12_000/float64(c.quota*c.quota), 1))
					assert.LessOrEqual(t, r.hits, kind.hits)
					assert.LessOrEqual(t, r.took.Seconds(), c.windows*c.window.Seconds())
				})
			}
		}
	}
}

func TestPacingFollowsALimitThatChanges(t *testing.T) {
	for _, factor := range []float64{0.25, 0.5, 4} {
		t.Run(fmt.Sprint("by ", factor), func(t *testing.T) {
			t.Parallel()
			s := scenario{clients: 50, traffic: []phase{{1, 10}, {factor, 60}}, upstream: func(w world) model {
				return during(0, 10, limited(w.windowFrom(300*ms, 1, second), inSeconds, prompt), limited(w.windowFrom(300*ms, factor, second), inSeconds, prompt))
			}}
			r := pool(t, s, "patient cooldown", 100, seedsOfAPromise())
			t.Logf("%v in %.1f s", r, r.took.Seconds())
			assert.Zero(t, r.failures())
			assert.LessOrEqual(t, r.hits, 1.15)
			assert.LessOrEqual(t, r.took, 105*second)
		})
	}
}

func TestALimitThatLooksLikeNoneAtFirstIsLearntWhenItComesAgain(t *testing.T) {
	for name, c := range map[string]struct {
		quota, status int
		window        time.Duration
	}{"a 503": {100, 503, second}, "a trickle": {20, 429, 25 * second}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := scenario{clients: c.quota / 2, traffic: []phase{{1, 30 * c.window.Seconds()}}, upstream: func(w world) model {
				limit := limited(w.windowFrom(c.window, 1, c.window), inSeconds, prompt)
				return func(h hit) answer {
					a := limit(h)
					if a.hint > 0 {
						a.status = c.status
					}
					return a
				}
			}}
			r := pool(t, s, "patient endless-cooldown", float64(c.quota)/c.window.Seconds(), seedsOfAPromise())
			t.Logf("%v in %.1f s", r, r.took.Seconds())
			assert.GreaterOrEqual(t, r.success(), 100-400/float64(c.quota*c.quota))
			assert.LessOrEqual(t, r.hits, 1.3)
		})
	}
}
