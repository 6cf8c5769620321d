package simulator_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// world is what a model is built from.
type world struct {
	rate   float64
	random *rand.Rand
}

// quota is a multiple of the rate, over a window.
func (w world) quota(factor float64, window time.Duration) int {
	return int(math.Ceil(w.rate*factor*window.Seconds() - 1e-6))
}

// model answers a hit.
type model func(hit) answer

// hit is an attempt as it arrives, at a time since the start.
type hit struct {
	now time.Duration
	key string // the API key, if the transport has a pool
	*trip
}

type answer struct {
	status int // 0 refuses the connection
	after  time.Duration
	hint   time.Duration
}

const (
	ms    = time.Millisecond
	quick = 2 * ms
)

func always(a answer) model { return func(hit) answer { return a } }

var (
	down    = always(answer{status: 503, after: quick})
	refused = always(answer{after: quick})
	silent  = always(answer{status: 200, after: time.Hour})
)

func throttle(hint time.Duration) model { return always(answer{429, quick, hint}) }

// serve takes from half to one and a half times as long.
func (w world) serve(mean time.Duration) model {
	return func(hit) answer {
		return answer{status: 200, after: time.Duration(float64(mean) * (0.5 + w.random.Float64()))}
	}
}

func (w world) healthy() model { return w.serve(10 * ms) }

func either(first func(hit) bool, a, b model) model {
	return func(h hit) answer {
		if first(h) {
			return a(h)
		}
		return b(h)
	}
}

func (w world) sometimes(share float64, rare, usual model) model {
	return either(func(hit) bool { return w.random.Float64() < share }, rare, usual)
}

func during(from, to float64, then, otherwise model) model {
	return either(func(h hit) bool { return h.now >= seconds(from) && h.now < seconds(to) }, then, otherwise)
}

func forOdd(theirs, others model) model {
	return either(func(h hit) bool { return h.odd }, theirs, others)
}

// atOnce has slots for a multiple of the rate.
func (w world) atOnce(factor float64, each time.Duration, full model) model {
	var ends []time.Duration
	return func(h hit) answer {
		ends = slices.DeleteFunc(ends, func(end time.Duration) bool { return end <= h.now })
		if len(ends) >= w.quota(factor, each) {
			return full(h)
		}
		took := time.Duration(float64(each) * (0.9 + 0.2*w.random.Float64()))
		ends = append(ends, h.now+took)
		return answer{status: 200, after: took}
	}
}

// worker serves a multiple of the rate in turn, and also does the work that was given up.
func (w world) worker(factor float64) model {
	var free time.Duration
	return func(h hit) answer {
		free = max(free, h.now) + seconds(1/(w.rate*factor))
		return answer{status: 200, after: free - h.now}
	}
}

// busyWorker is a worker whose jobs differ in length as those of a real one do.
func (w world) busyWorker(factor float64) model {
	var free time.Duration
	return func(h hit) answer {
		free = max(free, h.now) + seconds((0.5+w.random.Float64())/(w.rate*factor))
		return answer{status: 200, after: free - h.now}
	}
}

// brownOut gets ever slower, up to the worst time, and sheds up to a fifth of its hits. Then it is well again at once.
func (w world) brownOut(from, to float64, worst time.Duration, shed model) model {
	return during(from, to, func(h hit) answer {
		depth := (h.now.Seconds() - from) / (to - from)
		return w.sometimes(depth/5, shed, w.serve(10*ms+time.Duration(depth*float64(worst))))(h)
	}, w.healthy())
}

// far puts an upstream on another continent.
func far(m model) model {
	return func(h hit) answer {
		a := m(h)
		a.after += 80 * ms
		return a
	}
}
