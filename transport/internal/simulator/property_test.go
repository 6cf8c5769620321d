package simulator_test

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var wide = flag.Bool("wide", false, "simulate every rate with many seeds, which takes some minutes")

const mostSeeds = 50

// comparison is a configuration without a control, and with it.
type comparison struct{ without, with setup }

var everywhere = []comparison{{"", "cooldown"}, {"", "breaker"}, {"eager hedge", untuned}}

// The margins by which a control may fall behind.
const (
	successMargin = 0.5 // points, beyond two standard deviations of chance
	medianMargin  = 500 // milliseconds
	// Light traffic gives little evidence, so a wrong guess takes longer to undo. It may cost a usual hint of a second.
	lightTraffic, lightMedianMargin = 10, 1100
	// To save requests, a control has to queue them. Where it saves this many points, the median is not compared.
	worthAWait = 1
)

func TestNoControlLeavesUsersWorseOff(t *testing.T) {
	rates, requests := []float64{2, 20}, 20.0 // a second, over all seeds
	if *wide {
		rates, requests = []float64{1, 2, 5, 15, 50, 200, 2000}, 400
	}
	compareAll(t, scenarios, everywhere, rates, requests)
}

// compareAll gives each rate enough seeds for so many requests a second in all.
func compareAll(t *testing.T, scenarios []scenario, comparisons []comparison, rates []float64, requests float64) {
	t.Helper()
	for _, s := range scenarios {
		for _, rate := range rates {
			if s.rates[1] > 0 && (rate < s.rates[0] || rate > s.rates[1]) {
				continue
			}
			seeds := uint64(min(math.Ceil(requests/rate), mostSeeds))
			t.Run(fmt.Sprintf("%s/%v a second", s.name, rate), func(t *testing.T) {
				t.Parallel()
				results := map[setup]result{}
				pooled := func(c setup) result {
					if _, done := results[c]; !done {
						results[c] = pool(t, s, c, rate, seeds)
					}
					return results[c]
				}
				for _, c := range slices.Concat(comparisons, s.also) {
					compare(t, c, rate, pooled(c.without), pooled(c.with))
				}
			})
		}
	}
}

func pool(t *testing.T, s scenario, c setup, rate float64, seeds uint64) (all result) {
	t.Helper()
	for seed := range seeds {
		r := simulate(t, s, c, rate, seed)
		all.trips, all.hits = append(all.trips, r.trips...), all.hits+r.hits/float64(seeds)
		all.took, all.answers = all.took+r.took/time.Duration(seeds), r.answers
	}
	return all
}

func compare(t *testing.T, c comparison, rate float64, without, with result) {
	t.Helper()
	figures := fmt.Sprintf("%q: %v; %q: %v", c.without, without, c.with, with)
	t.Log(figures)
	chance := 2 * math.Sqrt(float64(without.failures()+with.failures())) * 100 / float64(len(with.trips))
	assert.GreaterOrEqual(t, with.success(), without.success()-successMargin-chance, "success of "+figures)
	margin := float64(medianMargin)
	if rate < lightTraffic {
		margin = lightMedianMargin
	}
	if with.success() < without.success()+worthAWait {
		assert.LessOrEqual(t, with.millis(50), without.millis(50)+margin, "median of "+figures)
	}
}
