package simulator_test

import "testing"

// Each rule of the pacer has a case that fails without it, among these, the other promises and the crowds.
var pacerPromises = []promise{
	// Rejections that no rate explains.
	{scenario: named("30% strays"), setup: "cooldown", rate: 6},
	{scenario: named("30% strays"), setup: "cooldown", rate: 50},
	{scenario: named("60% strays"), setup: "eager cooldown", rate: 6},
	{scenario: named("a tenant over its limit"), setup: "eager cooldown", rate: 100},
	{scenario: named("a tenant a little over its limit"), setup: "cooldown", rate: 100},
	{scenario: named("a large throttled tenant"), setup: "cooldown", rate: 15},
	{scenario: named("a large throttled tenant"), setup: "cooldown", rate: 100},

	// Limits that are hard to measure.
	{scenario: named("fixed window, slow answers"), setup: "cooldown", rate: 100},
	{scenario: named("strict window, no hint"), setup: "cooldown", rate: 6},
	{scenario: named("strict window of 10 s"), setup: "cooldown", rate: 3},
	{scenario: named("strict window of 10 s"), setup: "cooldown", rate: 15},

	// What was learnt is forgotten.
	{
		scenario: scenario{name: "a second blip", traffic: []phase{{1, 42}}, upstream: func(w world) model {
			return during(3, 3.8, throttle(second), during(33, 33.8, throttle(second), w.healthy()))
		}},
		setup: "cooldown", rate: 50, from: 39,
	},
	{
		scenario: scenario{name: "a limit after strays", traffic: []phase{{1, 60}, {1.4, 10}}, upstream: func(w world) model {
			return during(0, 10, w.sometimes(0.3, throttle(second), w.healthy()), limited(w.tokenBucket(1.15, 200*ms), inSeconds, w.healthy()))
		}},
		setup: "cooldown", rate: 50, from: 60,
	},
}

func TestWhatThePacerAchieves(t *testing.T) { keep(t, pacerPromises) }
