package simulator_test

import "time"

// limiter takes a hit, and returns how long it should have waited: 0 if it is accepted.
type limiter func(now time.Duration) time.Duration

// hinter turns the true wait into the one that the upstream states.
type hinter func(time.Duration) time.Duration

func exactly(wait time.Duration) time.Duration { return wait.Truncate(ms) + ms }
func inSeconds(wait time.Duration) time.Duration {
	return (wait - 1).Truncate(time.Second) + time.Second
}
func unhinted(time.Duration) time.Duration { return 0 }
func stating(hint time.Duration) hinter    { return func(time.Duration) time.Duration { return hint } }

func limited(take limiter, hint hinter, then model) model {
	return func(h hit) answer {
		if wait := take(h.now); wait > 0 {
			return answer{429, quick, hint(wait)}
		}
		return then(h)
	}
}

func (w world) fixedWindow(factor float64, window time.Duration) limiter {
	return w.windowFrom(time.Duration(w.random.Float64()*float64(window)), factor, window)
}

// windowFrom is a fixed window that first resets at a given time.
func (w world) windowFrom(resets time.Duration, factor float64, window time.Duration) limiter {
	used := 0
	return func(now time.Duration) time.Duration {
		for now >= resets {
			used, resets = 0, resets+window
		}
		if used++; used > w.quota(factor, window) {
			return resets - now
		}
		return 0
	}
}

func (w world) slidingWindow(factor float64, window time.Duration) limiter {
	var accepted []time.Duration
	return func(now time.Duration) time.Duration {
		if oldest := len(accepted) - w.quota(factor, window); oldest >= 0 && now-accepted[oldest] < window {
			return accepted[oldest] + window - now
		}
		accepted = append(accepted, now)
		return 0
	}
}

// strictWindow is a sliding one that counts the hits which it rejects as well.
func (w world) strictWindow(factor float64, window time.Duration) limiter {
	var all []time.Duration
	return func(now time.Duration) time.Duration {
		all = append(all, now)
		if oldest := len(all) - 1 - w.quota(factor, window); oldest >= 0 && now-all[oldest] < window {
			return all[oldest+1] + window - now
		}
		return 0
	}
}

func (w world) tokenBucket(factor float64, depth time.Duration) limiter {
	var full time.Duration
	each := seconds(1 / (w.rate * factor))
	return func(now time.Duration) time.Duration {
		full = max(full, now)
		if wait := full + each - max(depth, each) - now; wait > 0 {
			return wait
		}
		full += each
		return 0
	}
}

// byCost is a bucket of tokens, of which a tenth of the requests take ten times as many as the others.
func (w world) byCost(factor float64, depth time.Duration, then model) model {
	const large, mean = 10, 0.9 + 0.1*10
	var full time.Duration
	return func(h hit) answer {
		cost := seconds(1 / (w.rate * factor * mean))
		if h.lot < 0.1 {
			cost *= large
		}
		full = max(full, h.now)
		if wait := full + cost - max(depth, cost) - h.now; wait > 0 {
			return answer{429, quick, inSeconds(wait)}
		}
		full += cost
		return then(h)
	}
}
