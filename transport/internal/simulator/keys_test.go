package simulator_test

import (
	"strings"
	"testing"
	"time"
)

var (
	keyNames = []string{"a", "b", "c", "d"}
	revoked  = always(answer{status: 401, after: quick})
)

// eachKey gives every key a model of its own. A request without one has the last key, which is the best in all scenarios.
func eachKey(build func(number int) model) model {
	models := map[string]model{}
	for i, name := range keyNames {
		models[name] = build(i)
		models[""] = models[name]
	}
	return func(h hit) answer { return models[h.key](h) }
}

// unequal gives the keys one, two, three and four tenths of a limit.
func unequal(factor float64, limit func(factor float64) model) model {
	return eachKey(func(i int) model { return limit(factor * float64(i+1) / 10) })
}

func (w world) unequalWindows(factor float64, window time.Duration, hint hinter) model {
	return unequal(factor, func(own float64) model { return limited(w.fixedWindow(own, window), hint, w.healthy()) })
}

// dying revokes the keys with these names after five seconds.
func dying(names string, usual model) model {
	return either(func(h hit) bool { return h.now > 5*second && h.key != "" && strings.Contains(names, h.key) }, revoked, usual)
}

// A pool of keys that share one limit gains nothing, and its moves use that limit up. The docs say so.
// In light traffic, or without hints, it does worse under a cool-down than one key.
var notLight = [2]float64{50, 2000}

var keyScenarios = []scenario{
	{name: "unequal limits", traffic: steady, upstream: func(w world) model { return w.unequalWindows(1.5, second, inSeconds) }},
	{name: "unequal limits, no hint", traffic: steady, upstream: func(w world) model { return w.unequalWindows(1.5, second, unhinted) }},
	{name: "unequal limits of 20 s", traffic: long, upstream: func(w world) model { return w.unequalWindows(1.5, 20*second, inSeconds) }},
	{name: "unequal limits of 20 s, no hint", traffic: long, upstream: func(w world) model { return w.unequalWindows(1.5, 20*second, unhinted) }},
	{name: "unequal buckets", traffic: rush, upstream: func(w world) model {
		return unequal(1.4, func(own float64) model { return limited(w.tokenBucket(own, second), exactly, w.healthy()) })
	}},
	{name: "unequal limits that count rejections", traffic: steady, upstream: func(w world) model {
		return unequal(1.5, func(own float64) model { return limited(w.strictWindow(own, second), stating(second), w.healthy()) })
	}},
	{name: "twice what all keys allow", traffic: steady, upstream: func(w world) model { return w.unequalWindows(0.5, second, inSeconds) }},
	{name: "one limit for all keys", traffic: rush, rates: notLight, upstream: perSecond(1.4)},
	{name: "one limit for all keys that counts rejections", traffic: steady, rates: notLight, upstream: strict(second, stating(second))},
	{name: "strays at any key", traffic: steady, upstream: func(w world) model { return w.sometimes(0.05, throttle(second), w.healthy()) }},
	{name: "strays at any key, no hint", traffic: steady, upstream: func(w world) model { return w.sometimes(0.2, throttle(0), w.healthy()) }},

	{name: "a key dies", traffic: steady, upstream: func(w world) model { return dying("b", w.healthy()) }},
	{name: "a key dies beside limits", traffic: steady, upstream: func(w world) model { return dying("b", w.unequalWindows(1.5, second, inSeconds)) }},
	{name: "all keys but one die", traffic: steady, upstream: func(w world) model { return dying("abc", w.healthy()) }},

	{name: "a neighbour with 401s", traffic: steady, odd: 0.4, upstream: func(w world) model { return forOdd(revoked, w.healthy()) }},
	{name: "a neighbour with 429s", traffic: steady, odd: 0.4, upstream: func(w world) model { return forOdd(throttle(0), w.healthy()) }},
	{name: "a neighbour with short hints", traffic: steady, odd: 0.2, upstream: func(w world) model { return forOdd(throttle(second), w.healthy()) }},
	{name: "a neighbour with long hints", traffic: steady, odd: 0.2, upstream: func(w world) model { return forOdd(throttle(time.Minute), w.healthy()) }},
	{name: "a neighbour with long hints beside limits", traffic: steady, odd: 0.02, upstream: func(w world) model {
		return forOdd(throttle(time.Minute), w.unequalWindows(1.5, second, inSeconds))
	}},
}

func TestAPoolIsNeverWorseThanItsBestKey(t *testing.T) {
	rates, requests := []float64{20}, 20.0
	if *wide {
		rates, requests = []float64{5, 50}, 400
	}
	compareAll(t, keyScenarios, []comparison{{"", "keys"}, {"cooldown", "cooldown keys"}}, rates, requests)
}

func TestWhatAPoolAchieves(t *testing.T) {
	var all []promise
	for name, p := range map[string]promise{
		"unequal limits":                                {success: 100, hits: 1.03, p95: 20},
		"unequal limits, no hint":                       {success: 100, hits: 1.03, p95: 20},
		"unequal limits of 20 s":                        {success: 100, hits: 1.01, p95: 20},
		"twice what all keys allow":                     {success: 50, hits: 1.1},
		"one limit for all keys that counts rejections": {success: 99, hits: 1.2},
		"a key dies":                                    {success: 100, hits: 1.01, p95: 20},
		"all keys but one die":                          {success: 100, hits: 1.02, p95: 20},
		"a neighbour with 401s":                         {success: 100, hits: 1.85, p95: 20},
		"a neighbour with 429s":                         {success: 100, hits: 1.85, p95: 20},
		"a neighbour with short hints":                  {success: 100, p95: 1000},
		"a neighbour with long hints":                   {success: 100, p95: 20},
		"a neighbour with long hints beside limits":     {success: 99.8, hits: 1.15, p95: 20},
	} {
		p.scenario, p.setup, p.rate, p.seeds = named(name), "keys", 50, 2
		all = append(all, p)
	}
	keep(t, all)
}
