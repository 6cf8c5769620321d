package queue

import (
	"cmp"
	"time"
)

const (
	// shortestHold and longestHold bound the wait for something that can only be tried again. After the
	// longest, anything is tried again, since a delivery might take another way by then.
	shortestHold = 250 * time.Millisecond
	longestHold  = time.Minute
)

// hold is something that has kept deliveries from being sent, such as the breaker of one upstream. They wait as one,
// and their rows are left alone. When it seems to give way, one is claimed as a probe, and more for each that passes.
type hold struct {
	ready     func(wake chan<- struct{}) (free bool, turn time.Duration) // nil if it cannot be asked
	notBefore time.Time
	tried     time.Time

	window int // how many probes there may be at once
	probes int // claimed, and not yet let through or held again
	misses int // lone probes in a row that were held again, though ready had said yes
}

// opensIn is how long it is not worth a probe.
func (h *hold) opensIn(now time.Time, wake chan<- struct{}) time.Duration {
	if now.Before(h.notBefore) {
		return h.notBefore.Sub(now)
	}
	if h.ready == nil || now.Sub(h.tried) >= longestHold {
		return 0
	}
	free, turn := h.ready(wake)
	if free {
		return 0
	}
	h.window = 1
	return min(cmp.Or(turn, time.Second), time.Second)
}

// passed ends a probe that this hold did not keep back.
func (h *hold) passed(most int) {
	h.probes--
	h.window, h.misses = min(h.window+1, most), 0
}

// missed ends a probe that was held again. If that keeps happening, others are quicker to take each permit.
func (h *hold) missed(alone bool, now time.Time) {
	h.probes--
	if alone {
		h.misses++
		h.notBefore = now.Add(min(time.Millisecond<<min(h.misses, 10), time.Second))
	}
}

// closed notes that a delivery has just been held back.
func (h *hold) closed(o Outcome, now time.Time) {
	h.ready, h.tried, h.window = o.Hold.Ready, now, 1
	if h.ready == nil {
		h.notBefore = now.Add(min(max(o.Hint, shortestHold), longestHold))
	}
}
