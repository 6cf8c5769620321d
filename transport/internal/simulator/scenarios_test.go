package simulator_test

import (
	"slices"
	"time"
)

const second = time.Second

var (
	steady = []phase{{1, 40}}
	spike  = []phase{{1, 5}, {1.6, 2}, {1, 33}}
	rush   = []phase{{1, 3}, {2, 5}, {1, 32}}
	long   = []phase{{1, 30}, {2, 10}, {1, 140}}

	briefRush = []phase{{1, 15}, {2, 3}, {1, 162}}
)

// strict is an upstream that counts rejected hits against its limit, of which the usual traffic is 85%.
func strict(window time.Duration, hint hinter) func(world) model {
	return func(w world) model { return limited(w.strictWindow(1/0.851, window), hint, w.healthy()) }
}

var (
	// A limit is for an upstream that has one.
	statedLimit = []comparison{{"", "limit"}}
	// A budget is meant to give up retries when many requests fail at once, so it is not compared there.
	budget = []comparison{{"unbudgeted", ""}}
)

func named(name string) scenario {
	all := slices.Concat(scenarios, keyScenarios)
	return all[slices.IndexFunc(all, func(s scenario) bool { return s.name == name })]
}

var scenarios = []scenario{
	{name: "healthy", also: budget, traffic: rush, upstream: func(w world) model { return w.healthy() }},
	{name: "slow tail", traffic: steady, upstream: func(w world) model { return w.sometimes(0.03, w.serve(second), w.healthy()) }},

	{name: "fixed window", traffic: spike, upstream: func(w world) model {
		return limited(w.fixedWindow(1.15, second), inSeconds, w.healthy())
	}},
	{name: "fixed window, rush", also: statedLimit, traffic: rush, upstream: func(w world) model {
		return limited(w.fixedWindow(1.4, second), exactly, w.healthy())
	}},
	{name: "fixed window, slow answers", also: statedLimit, traffic: rush, upstream: func(w world) model {
		return limited(w.fixedWindow(1.4, second), inSeconds, w.serve(3*second))
	}},
	{name: "fixed window, overstated hint", traffic: rush, upstream: func(w world) model {
		return limited(w.fixedWindow(1.4, second), stating(10*second), w.healthy())
	}},
	{name: "fixed window of 20 s", traffic: long, rates: [2]float64{1, 300}, upstream: func(w world) model {
		return limited(w.fixedWindow(1.25, 20*second), inSeconds, w.healthy())
	}},
	{name: "sliding window", also: statedLimit, traffic: rush, upstream: func(w world) model {
		return limited(w.slidingWindow(1.4, second), inSeconds, w.healthy())
	}},
	{name: "sliding window of 20 s", traffic: long, rates: [2]float64{1, 300}, upstream: func(w world) model {
		return limited(w.slidingWindow(1.25, 20*second), inSeconds, w.healthy())
	}},
	{name: "token bucket", also: statedLimit, traffic: rush, upstream: func(w world) model {
		return limited(w.tokenBucket(1.4, second), inSeconds, w.healthy())
	}},
	{name: "shallow token bucket", traffic: rush, upstream: func(w world) model {
		return limited(w.tokenBucket(1.4, 100*ms), exactly, w.healthy())
	}},
	{name: "fixed window of a minute", traffic: []phase{{1, 70}, {2, 20}, {1, 210}}, rates: [2]float64{1, 100}, upstream: func(w world) model {
		return limited(w.fixedWindow(1.25, time.Minute), inSeconds, w.healthy())
	}},
	{name: "fixed window, no hint", traffic: rush, upstream: func(w world) model {
		return limited(w.fixedWindow(1.4, second), unhinted, w.healthy())
	}},
	{name: "fixed window, far away", traffic: rush, upstream: func(w world) model {
		return far(limited(w.fixedWindow(1.4, second), inSeconds, w.healthy()))
	}},
	{name: "strict window", traffic: steady, upstream: strict(second, stating(second))},
	{name: "strict window, no hint", traffic: steady, upstream: strict(second, unhinted)},
	{name: "strict window, rush", traffic: rush, upstream: func(w world) model {
		return far(limited(w.strictWindow(1.4, second), inSeconds, w.healthy()))
	}},
	// At 1 a second the cool-down does harm here, as the docs say: a quota of 12 is too small to learn.
	{name: "strict window of 10 s", traffic: briefRush, rates: [2]float64{2, 300}, upstream: strict(10*second, stating(second))},
	{name: "a limit by cost", traffic: rush, upstream: func(w world) model { return w.byCost(1.4, second, w.healthy()) }},
	{name: "a limit by cost, deep", traffic: long, rates: [2]float64{1, 300}, upstream: func(w world) model { return w.byCost(1.25, 5*second, w.serve(second)) }},
	{name: "a limit that dips", traffic: steady, upstream: func(w world) model {
		return during(3, 8, limited(w.fixedWindow(0.4, second), inSeconds, w.healthy()), limited(w.fixedWindow(2.5, second), inSeconds, w.healthy()))
	}},
	{name: "a limit and strays", traffic: rush, upstream: func(w world) model {
		return w.sometimes(0.05, throttle(second), limited(w.fixedWindow(1.4, second), inSeconds, w.healthy()))
	}},
	{name: "concurrency limit", traffic: steady, upstream: func(w world) model { return w.atOnce(1.25, 100*ms, throttle(second)) }},
	{name: "concurrency limit, slow", traffic: rush, rates: [2]float64{1, 300}, upstream: func(w world) model { return w.atOnce(1.4, 2*second, throttle(second)) }},
	{name: "concurrency limit, 503", traffic: rush, upstream: func(w world) model { return w.atOnce(1.4, 100*ms, down) }},

	{name: "1% strays", also: budget, traffic: steady, upstream: func(w world) model { return w.sometimes(0.01, throttle(second), w.healthy()) }},
	{name: "12% strays", traffic: steady, upstream: func(w world) model { return w.sometimes(0.12, throttle(second), w.healthy()) }},
	{name: "20% strays, no hint", traffic: steady, upstream: func(w world) model { return w.sometimes(0.2, throttle(0), w.healthy()) }},
	{name: "30% strays", traffic: steady, upstream: func(w world) model { return w.sometimes(0.3, throttle(second), w.healthy()) }},
	{name: "60% strays", traffic: steady, upstream: func(w world) model { return w.sometimes(0.6, throttle(second), w.healthy()) }},
	{name: "strays with long hints", traffic: steady, upstream: func(w world) model { return w.sometimes(0.05, throttle(20*second), w.healthy()) }},
	{name: "a blip of 429s", traffic: steady, upstream: func(w world) model { return during(5, 5.7, throttle(second), w.healthy()) }},
	{name: "a throttled path", traffic: steady, odd: 0.2, oddPath: "/export", upstream: func(w world) model {
		return forOdd(throttle(10*second), w.healthy())
	}},
	{name: "a throttled tenant", traffic: steady, odd: 0.05, upstream: func(w world) model { return forOdd(throttle(second), w.healthy()) }},
	{name: "a large throttled tenant", traffic: steady, odd: 0.6, upstream: func(w world) model {
		return during(5, 40, forOdd(throttle(second), w.healthy()), w.healthy())
	}},
	// At 2,000 a second the others wait for a second at the median, and the queue can overflow. The cure is a key.
	{name: "a tenant a little over its limit", traffic: steady, rates: [2]float64{1, 400}, odd: 0.4, upstream: func(w world) model {
		return forOdd(limited(w.fixedWindow(0.27, second), inSeconds, w.healthy()), w.healthy())
	}},
	{name: "a tenant over its limit", traffic: steady, odd: 0.4, upstream: func(w world) model {
		return forOdd(limited(w.fixedWindow(0.1, second), inSeconds, w.healthy()), w.healthy())
	}},

	{name: "30% failures", also: budget, traffic: steady, upstream: func(w world) model { return w.sometimes(0.3, down, w.healthy()) }},
	{name: "quick failures, slow answers", traffic: steady, upstream: func(w world) model { return w.sometimes(0.3, down, w.serve(3*second)) }},
	{name: "10% hang", also: budget, traffic: steady, timeout: 300 * ms, upstream: func(w world) model { return w.sometimes(0.1, silent, w.healthy()) }},
	{name: "a dead path", also: budget, traffic: steady, odd: 0.4, oddPath: "/dead", upstream: func(w world) model { return forOdd(down, w.healthy()) }},
	{name: "a dead tenant", traffic: steady, odd: 0.3, upstream: func(w world) model { return forOdd(down, w.healthy()) }},
	{name: "a blip", traffic: steady, upstream: func(w world) model { return during(5, 7, down, w.healthy()) }},
	{name: "a blip beside a dead tenant", traffic: steady, odd: 0.3, upstream: func(w world) model { return during(5, 7, down, forOdd(down, w.healthy())) }},
	{name: "a blip beside a small dead tenant", traffic: steady, odd: 0.06, upstream: func(w world) model { return during(5, 7, down, forOdd(down, w.healthy())) }},
	{name: "a blip among 45% failures", traffic: steady, upstream: func(w world) model { return during(5, 7, down, w.sometimes(0.45, down, w.healthy())) }},
	{name: "a blip, slow answers", traffic: steady, upstream: func(w world) model { return during(5, 7, down, w.serve(8*second)) }},
	{name: "a restart", also: budget, traffic: steady, upstream: func(w world) model { return during(5, 9, refused, w.healthy()) }},
	{name: "a silence", traffic: steady, timeout: 300 * ms, upstream: func(w world) model { return during(5, 8, silent, w.healthy()) }},
	{name: "maintenance", traffic: steady, upstream: func(w world) model { return during(5, 9, always(answer{503, quick, 2 * second}), w.healthy()) }},
	{name: "an outage", traffic: []phase{{1, 60}}, upstream: func(w world) model { return during(5, 25, down, w.healthy()) }},
	{name: "a brown-out", traffic: steady, timeout: 2 * second, upstream: func(w world) model { return w.brownOut(5, 20, 2*second, down) }},
	{name: "a brown-out with 429s", traffic: steady, upstream: func(w world) model { return w.brownOut(5, 20, 2*second, throttle(second)) }},
	{name: "a busy worker", traffic: steady, upstream: func(w world) model { return w.busyWorker(1 / 0.95) }},
	{name: "a small worker", also: budget, traffic: rush, timeout: 500 * ms, rates: [2]float64{10, 2000}, upstream: func(w world) model { return w.worker(1.45) }},
}
