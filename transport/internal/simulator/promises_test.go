package simulator_test

import (
	"cmp"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

// promise is what a control must achieve, beyond doing no harm. A bound of zero is none.
type promise struct {
	scenario
	setup setup
	rate  float64
	seeds uint64 // in place of the usual number, for a case that is rare or costly

	success, hits float64
	from          float64 // the second from which these hold:
	lateSuccess   float64
	p50, p95      float64
}

func perSecond(factor float64) func(world) model {
	return func(w world) model { return limited(w.fixedWindow(factor, second), stating(second), w.healthy()) }
}

var promises = []promise{
	{
		scenario: scenario{name: "strays hold nobody up", traffic: []phase{{1, 10}}, upstream: func(w world) model {
			return w.sometimes(0.02, throttle(second), w.healthy())
		}},
		setup: "cooldown", rate: 200, success: 99.9, from: 2, p95: 20,
	},
	{
		scenario: scenario{name: "a throttled path leaves the others", traffic: []phase{{1, 10}}, odd: 0.3, oddPath: "/export", upstream: func(w world) model {
			return forOdd(throttle(second), w.healthy())
		}},
		setup: "cooldown", rate: 100, success: 100, from: 5, p95: 20,
	},
	{
		scenario: scenario{name: "a backlog under a limit drains", traffic: []phase{{1, 3}, {1.6, 1}, {1, 26}}, upstream: perSecond(1.12)},
		setup:    "cooldown", rate: 100, success: 99.8, hits: 1.06, from: 22, p50: 150,
	},
	{
		scenario: scenario{name: "a limit is used to the full", traffic: []phase{{1, 10}}, upstream: perSecond(0.66)},
		setup:    untuned, rate: 120, success: 99.9, hits: 1.15, from: 9, p50: 6500, // the limit alone makes that 4,900
	},
	{
		scenario: scenario{name: "a batch gets through a limit", traffic: []phase{{100, 0.1}}, upstream: perSecond(1)},
		setup:    "cooldown", rate: 50, success: 99.5, hits: 2.1, p95: 12_000, // the first rejection comes after most have been sent
	},
	{
		scenario: scenario{name: "a limit that rises is followed", traffic: []phase{{1, 24}}, upstream: func(w world) model {
			return during(3, 8, perSecond(0.4)(w), perSecond(2.5)(w))
		}},
		setup: "eager cooldown", rate: 100, success: 99.9, hits: 1.15, from: 20, p50: 100,
	},
	{
		scenario: scenario{name: "a concurrency limit is no rate limit", traffic: []phase{{1, 30}}, upstream: func(w world) model {
			return w.atOnce(1.25, 100*ms, throttle(second))
		}},
		setup: "eager cooldown", rate: 80, success: 99.9, from: 10, p50: 400,
	},
	{
		scenario: scenario{name: "a short run of 429s is soon forgotten", traffic: []phase{{1, 12}}, upstream: func(w world) model {
			return during(3, 3.8, throttle(second), w.healthy())
		}},
		setup: "cooldown", rate: 200, success: 100, from: 9, p95: 50,
	},
	{
		scenario: scenario{name: "strays without a hint are all hidden", traffic: []phase{{1, 60}}, upstream: func(w world) model {
			return w.sometimes(0.2, throttle(0), w.healthy())
		}},
		setup: "patient", rate: 100, success: 99.95,
	},
	{
		scenario: scenario{name: "so are nearly all of many more", traffic: []phase{{1, 60}}, upstream: func(w world) model {
			return w.sometimes(0.3, throttle(second), w.healthy())
		}},
		rate: 100, success: 97, // three attempts allow 97.3
	},
	{
		scenario: scenario{name: "a limit that counts rejections and gives no hint is learnt", traffic: steady, upstream: strict(second, unhinted)},
		setup:    "cooldown", rate: 40, success: 99, hits: 1.05, from: 30, p50: 500,
	},
	{
		scenario: scenario{name: "also when retries come at once", traffic: steady, upstream: strict(second, unhinted)},
		setup:    untuned, rate: 40, success: 99, hits: 1.1, from: 30, p50: 500,
	},
	{
		scenario: scenario{name: "the queue drains at such a limit with a long window", traffic: briefRush, upstream: strict(10*second, stating(second))},
		setup:    "cooldown", rate: 40, success: 99.9, hits: 1.03, from: 120, p50: 20,
	},
	{
		scenario: scenario{name: "retries do not keep a small upstream down", traffic: []phase{{1, 2}, {1.8, 5}, {1, 25}}, timeout: 500 * ms, upstream: func(w world) model {
			return w.worker(1.5)
		}},
		rate: 14, from: 22, lateSuccess: 95,
	},
	{
		scenario: scenario{name: "a backlog does not keep one down either", traffic: rush, timeout: 500 * ms, upstream: func(w world) model {
			return w.worker(1.6)
		}},
		setup: "breaker", rate: 40, success: 99.5, hits: 1.15, from: 32, p50: 500,
	},
	{
		scenario: scenario{name: "an upstream that is only full is kept busy", traffic: []phase{{1, 2}, {2, 3}, {1, 10}}, upstream: func(w world) model {
			return w.atOnce(1.4, 100*ms, down)
		}},
		setup: "breaker", rate: 200, success: 93, from: 12, p50: 1000,
	},
	{
		scenario: scenario{name: "a blip is hidden", traffic: []phase{{1, 5}}, upstream: func(w world) model { return during(1, 3, down, w.healthy()) }},
		setup:    "breaker", rate: 2000, success: 100, hits: 1.01, from: 4, p95: 20,
	},
	{
		scenario: scenario{name: "a blip at a flaky upstream is hidden", traffic: []phase{{1, 12}}, upstream: func(w world) model {
			return during(4, 6, down, w.sometimes(0.3, down, w.healthy()))
		}},
		setup: untuned, rate: 150, success: 99.5, hits: 1.55, from: 9, p95: 50,
	},
	{
		scenario: scenario{name: "so is one at a slow and flaky upstream", traffic: []phase{{1, 20}}, upstream: func(w world) model {
			return during(5, 7, down, w.sometimes(0.3, down, w.serve(3*second)))
		}},
		setup: "eager breaker", rate: 200, success: 92, from: 15, p50: 3500, // the backlog's retries outrun the budget
	},
	{
		scenario: scenario{name: "and one beside a tenant that always fails", traffic: []phase{{1, 12}}, odd: 0.3, upstream: func(w world) model {
			return during(4, 6, down, forOdd(down, w.healthy()))
		}},
		setup: untuned, rate: 400, success: 98, from: 10, p95: 500,
	},
	{
		scenario: scenario{name: "a restart is hidden from light traffic", traffic: []phase{{1, 60}}, upstream: func(w world) model {
			return either(func(h hit) bool { return h.now%(20*second) > 13*second }, refused, w.healthy())
		}},
		setup: "breaker", rate: 1, success: 100, hits: 1,
	},
}

func seedsOfAPromise() uint64 {
	if *wide {
		return 20
	}
	return 5
}

func TestWhatTheControlsAchieve(t *testing.T) { keep(t, promises) }

func keep(t *testing.T, promises []promise) {
	t.Helper()
	for _, p := range promises {
		t.Run(fmt.Sprintf("%s/%v a second", p.name, p.rate), func(t *testing.T) {
			t.Parallel()
			all := pool(t, p.scenario, p.setup, p.rate, cmp.Or(p.seeds, seedsOfAPromise()))
			late := all.from(p.from)
			t.Logf("%v; from %v s: %v", all, p.from, late)
			assert.GreaterOrEqual(t, all.success(), p.success, "success")
			assert.LessOrEqual(t, all.hits, cmp.Or(p.hits, math.Inf(1))+1e-9, "hits")
			assert.GreaterOrEqual(t, late.success(), p.lateSuccess, "late success")
			assert.LessOrEqual(t, late.millis(50), cmp.Or(p.p50, math.Inf(1)), "p50")
			assert.LessOrEqual(t, late.millis(95), cmp.Or(p.p95, math.Inf(1)), "p95")
		})
	}
}

// The next two are upstreams at which a second attempt can only do harm.

func TestTheDefaultsStayNearOneAttemptAtALimitThatCountsRejections(t *testing.T) {
	for name, hint := range map[string]hinter{"a hint": stating(second), "no hint": unhinted} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := scenario{traffic: []phase{{1, 120}}, upstream: strict(second, hint)}
			plain, ours := pool(t, s, "plain", 40, seedsOfAPromise()), pool(t, s, "", 40, seedsOfAPromise())
			t.Logf("one attempt: %v; the defaults: %v", plain, ours)
			assert.GreaterOrEqual(t, ours.success(), plain.success()-5)
		})
	}
}

func TestHedgesDoNotSlowABusyWorker(t *testing.T) {
	t.Parallel()
	s := scenario{traffic: []phase{{1, 120}}, upstream: func(w world) model { return w.busyWorker(1 / 0.95) }}
	plain, ours := pool(t, s, "plain", 40, seedsOfAPromise()), pool(t, s, "hedge", 40, seedsOfAPromise())
	t.Logf("one attempt: %v; with hedges: %v", plain, ours)
	assert.LessOrEqual(t, ours.millis(50), 1.2*plain.millis(50))
}
