package observe

import (
	"math"
	"time"
)

// The buckets go from 1 ms to 17 minutes. Each is 9% wider than the one before.
const (
	bucketsPerDoubling = 8
	timeDoublings      = 20
	timeBuckets        = timeDoublings*bucketsPerDoubling + 1
	longestTime        = time.Millisecond << timeDoublings
)

// timeHistogram holds a weight for each length of time. A time outside its range counts at the nearer end.
type timeHistogram [timeBuckets]float64

func bucketOf(d time.Duration) int {
	doublings := math.Log2(max(1, float64(d)/float64(time.Millisecond)))
	return min(int(math.Round(doublings*bucketsPerDoubling)), timeBuckets-1)
}

func middleOf(bucket int) time.Duration {
	return time.Duration(math.Exp2(float64(bucket)/bucketsPerDoubling) * float64(time.Millisecond))
}

func (h *timeHistogram) add(d time.Duration) { h[bucketOf(d)]++ }

func (h *timeHistogram) total() (sum float64) {
	for _, weight := range h {
		sum += weight
	}
	return sum
}

// quantile returns the time that the given share of the weight does not exceed.
func (h *timeHistogram) quantile(share float64) time.Duration {
	left := share * h.total()
	for bucket, weight := range h {
		left -= weight
		if left <= 0 {
			return middleOf(bucket)
		}
	}
	return longestTime
}

// blend multiplies the weights by keep, and adds those of other so that they come to 1 in all.
func (h *timeHistogram) blend(keep float64, other *timeHistogram) {
	total := other.total()
	for bucket := range h {
		h[bucket] = h[bucket]*keep + other[bucket]/total
	}
}
