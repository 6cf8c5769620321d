package simulator_test

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// result leaves the odd requests out of its trips.
type result struct {
	trips   []trip
	hits    float64       // for each request
	took    time.Duration // until the last answer
	answers []served      // of the latest seed
}

// from keeps the requests that were sent after so many seconds.
func (r result) from(second float64) result {
	r.trips = slices.DeleteFunc(slices.Clone(r.trips), func(t trip) bool { return t.sent < seconds(second) })
	return r
}

func (r result) failures() (n int) {
	for _, t := range r.trips {
		if !t.ok {
			n++
		}
	}
	return n
}

// success is a percentage.
func (r result) success() float64 { return 100 - 100*float64(r.failures())/float64(len(r.trips)) }

// millis is a percentile of the times. A request that failed never got its answer, so failing fast gains nothing.
func (r result) millis(percentile int) float64 {
	times := make([]float64, len(r.trips))
	for i, t := range r.trips {
		times[i] = t.took.Seconds() * 1000
		if !t.ok {
			times[i] = math.Inf(1)
		}
	}
	slices.Sort(times)
	return times[min(len(times)*percentile/100, len(times)-1)]
}

func (r result) String() string {
	return fmt.Sprintf("%6.2f%% p50 %5.0f p95 %5.0f hits %.2f", r.success(), r.millis(50), r.millis(95), r.hits)
}
