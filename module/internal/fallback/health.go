package fallback

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	strikesToBench = 3
	longestBench   = 10 * time.Minute // on a hint
)

// targetHealth is what all requests know about one target.
type targetHealth struct {
	handler, name string

	troubled  atomic.Bool  // set while there are strikes or a bench, so that healthy requests take no lock
	answered  atomic.Int64 // requests whose client got its outcome
	successes atomic.Int64 // those of them that it did not fail
	sentEarly atomic.Int64

	mu      sync.Mutex
	strikes int
	until   time.Time // zero unless it is benched; once this has passed, a probe is due
	cause   reason    // of the latest bench
	benches int64
	probe   int64     // numbers the latest probe
	lease   time.Time // until then that probe is awaited
	moves   map[reason]int64
}

// admission allows one request to go to a target. It ends with one call of succeed, fail or abandon.
type admission struct {
	health *targetHealth
	probe  int64 // 0 unless the request is a probe
	early  bool  // the request goes in spite of a bench
}

// availability is when a target takes a request, as things stand. A time that has passed means now.
type availability struct {
	until time.Time // the end of its bench
	lease time.Time // the latest end of the probe that is under way
	cause reason
}

func (h *targetHealth) availability() availability {
	if !h.troubled.Load() {
		return availability{}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return availability{h.until, h.lease, h.cause}
}

// admit takes in a request unless the target is benched. A probe that is silent for patience makes way for another.
func (h *targetHealth) admit(patience time.Duration) (a admission, ok bool) {
	if !h.troubled.Load() {
		return admission{health: h}, true
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	switch {
	case h.until.IsZero():
		return admission{health: h}, true
	case now.Before(h.until) || now.Before(h.lease):
		return admission{}, false
	}
	h.probe, h.lease = h.probe+1, now.Add(patience)
	return admission{health: h, probe: h.probe}, true
}

// admitEarly takes in a request although the target is benched, or is being probed.
func (h *targetHealth) admitEarly() admission { return admission{health: h, early: true} }

// succeed reports whether this ends a bench. Only a probe or an early request does: any other began before the bench.
func (a admission) succeed() (restored bool) {
	h := a.health
	h.successes.Add(1)
	if !h.troubled.Load() {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	restored = !h.until.IsZero() && (a.early || a.probe != 0 && !time.Now().Before(h.until))
	if restored {
		h.until, h.lease = time.Time{}, time.Time{}
		probes.fire()
	}
	a.endProbe()
	h.strikes = 0
	h.troubled.Store(!h.until.IsZero())
	return restored
}

// fail notes a failure. If that starts a bench, it returns how long the bench lasts.
func (a admission) fail(why reason, hint, bench time.Duration) (benched time.Duration) {
	h := a.health
	h.mu.Lock()
	defer h.mu.Unlock()
	h.troubled.Store(true)
	h.strikes++
	a.endProbe()
	now := time.Now()
	switch {
	case hint > 0:
		bench = min(hint, longestBench)
	case a.probe == 0 && (h.strikes < strikesToBench || !h.until.IsZero()):
		return 0
	}
	if !now.Before(h.until) {
		benched = bench
		h.benches++
	}
	if until := now.Add(bench); until.After(h.until) {
		h.until, h.cause = until, why
	}
	return benched
}

// abandon is for a request that has shown nothing about the target.
func (a admission) abandon() {
	if a.probe != 0 {
		a.health.mu.Lock()
		defer a.health.mu.Unlock()
		a.endProbe()
	}
}

func (a admission) endProbe() {
	if a.probe != 0 && a.probe == a.health.probe {
		a.health.lease = time.Time{}
		probes.fire()
	}
}

func (h *targetHealth) countMove(why reason) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.moves[why]++
}

// probes tells waiting requests that some probe or bench has ended. Those are rare, so one signal serves all handlers.
var probes signal

type signal struct {
	mu   sync.Mutex
	next chan struct{} // nil while nobody waits
}

func (h *signal) wait() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.next == nil {
		h.next = make(chan struct{})
	}
	return h.next
}

func (h *signal) fire() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.next != nil {
		close(h.next)
		h.next = nil
	}
}
