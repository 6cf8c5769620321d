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
	overruled bool // the latest probe went only because so long had passed

	window int // how many probes there may be at once
	probes int // claimed, and not yet let through or held again
	misses int // lone probes in a row that were held again, though ready had said yes
}

// opensIn is how long it is not worth a probe.
func (h *hold) opensIn(now time.Time, wake chan<- struct{}) time.Duration {
	if now.Before(h.notBefore) {
		return h.notBefore.Sub(now)
	}
	if h.ready == nil {
		return 0
	}
	free, turn := h.ready(wake)
	if free || now.Sub(h.tried) >= longestHold {
		h.overruled = !free
		return 0
	}
	h.window = 1
	return min(cmp.Or(turn, time.Second), time.Second)
}

// passed ends a probe that this hold did not keep back. If that was sent though the hold had said no, it asks the wrong control.
func (h *hold) passed(most int) {
	h.probes--
	if h.overruled {
		h.ready, h.overruled = nil, false
	}
	h.window, h.misses = min(h.window+1, most), 0
}

// forget makes the next look a probe. What was known is of a control that a reload may have replaced.
func (h *hold) forget() { h.ready, h.notBefore = nil, time.Time{} }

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
