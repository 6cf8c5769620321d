package simulator_test

import "testing"

// Each rule of the pacer has a case that fails without it, here or in the other tests of this package.
// These bounds are close to what their seeds give, so each case keeps its number of seeds in a wide run.
var pacerPromises = []promise{
	// Rejections that no rate explains.
	{scenario: named("30% strays"), setup: "cooldown", rate: 6, seeds: 5, success: 97, p50: 50, p95: 3300},
	{scenario: named("60% strays"), setup: "eager cooldown", rate: 6, seeds: 5, success: 95.5, p50: 1500, p95: 7500},
	{scenario: named("a tenant over its limit"), setup: "eager cooldown", rate: 100, seeds: 5, success: 100, hits: 1.65, p95: 3500},
	{scenario: named("a tenant a little over its limit"), setup: "cooldown", rate: 100, seeds: 5, success: 100, p50: 1400},
	{scenario: named("a tenant a little over its limit"), setup: "cooldown", rate: 400, seeds: 2, success: 100, p50: 500},
	{scenario: named("a large throttled tenant"), setup: "cooldown", rate: 2, seeds: 30, success: 99.9},
	{scenario: named("a large throttled tenant"), setup: "cooldown", rate: 15, seeds: 20, success: 99},
	{scenario: named("a large throttled tenant"), setup: "cooldown", rate: 100, seeds: 5, success: 100, p95: 3500},
	{scenario: named("a throttled path"), setup: "cooldown", rate: 2000, seeds: 1, success: 100},

	// Limits that are hard to measure.
	{scenario: named("fixed window, slow answers"), setup: "cooldown", rate: 2000, seeds: 1, success: 100},
	{scenario: named("strict window, rush"), setup: "cooldown", rate: 2000, seeds: 1, success: 100},
	{scenario: named("strict window, no hint"), setup: "cooldown", rate: 6, seeds: 5, success: 96, hits: 1.25, p50: 3000},
	{scenario: named("strict window of 10 s"), setup: "cooldown", rate: 3, seeds: 5, success: 91, hits: 1.3},
	{scenario: named("strict window of 10 s"), setup: "cooldown", rate: 15, seeds: 5, success: 99.9, p50: 50},

	// What was learnt is forgotten.
	{
		scenario: scenario{name: "a second blip", traffic: []phase{{1, 42}}, upstream: func(w world) model {
			return during(3, 3.8, throttle(second), during(33, 33.8, throttle(second), w.healthy()))
		}},
		setup: "cooldown", rate: 50, seeds: 5, from: 39, p95: 50,
	},
	{
		scenario: scenario{name: "a limit after strays", traffic: []phase{{1, 60}, {1.4, 10}}, upstream: func(w world) model {
			return during(0, 10, w.sometimes(0.3, throttle(second), w.healthy()), limited(w.tokenBucket(1.15, 200*ms), inSeconds, w.healthy()))
		}},
		setup: "cooldown", rate: 50, seeds: 5, from: 60, lateSuccess: 99.5,
	},
}

func TestWhatThePacerAchieves(t *testing.T) { keep(t, pacerPromises) }
