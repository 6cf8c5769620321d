package fallback

import (
	"context"
	"sync"
	"time"

	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
)

// picker is one request's way through the targets: whom it has tried in this round, and how long it may still wait.
// A transport asks it questions from other goroutines.
type picker struct {
	h     *Handler
	start int

	mu       sync.Mutex
	visits   []targetVisit // by target
	rounds   int
	patience time.Duration
}

type targetVisit struct {
	tried     bool
	notBefore time.Time // from a hint to this request
	cause     reason
}

func (t *picker) begin(h *Handler) {
	t.h, t.visits, t.patience = h, make([]targetVisit, len(h.targets)), h.values.MaxWait
	if h.values.Rotate {
		t.start = int((h.turn.Add(1) - 1) % uint64(len(h.targets)))
	}
}

// choice is a target that has admitted the request.
type choice struct {
	*target
	index     int
	admission admission
}

// next takes the first target that is free and has not been tried in this round.
func (t *picker) next() (s choice, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for n := range t.visits {
		i := (t.start + n) % len(t.visits)
		if v := &t.visits[i]; !v.tried && (v.notBefore.IsZero() || !time.Now().Before(v.notBefore)) {
			if admission, ok := t.h.targets[i].health.admit(t.h.values.Bench); ok {
				*v = targetVisit{tried: true}
				return choice{t.h.targets[i], i, admission}, true
			}
		}
	}
	return choice{}, false
}

func (t *picker) note(s choice, why reason, hint time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if hint > 0 {
		t.visits[s.index].notBefore, t.visits[s.index].cause = time.Now().Add(min(hint, longestBench)), why
	}
}

// overview sums up the targets, as this request sees them.
type overview struct {
	free    bool          // one that has not been tried in this round would take the request now
	failed  bool          // one has failed it in this round, and neither named a time nor was benched
	soonest time.Duration // until the first may come free
	recheck time.Duration // until the first is sure to, unless the end of a probe comes sooner
	limited bool          // the one that may come free first has refused, and not failed
}

// overview leaves out the target with this index.
func (t *picker) overview(except int) overview {
	t.mu.Lock()
	defer t.mu.Unlock()
	p, now := overview{soonest: longestWait, recheck: longestWait}, time.Now()
	for i, v := range t.visits {
		if i == except {
			continue
		}
		o := t.h.targets[i].health.availability()
		if v.notBefore.After(o.until) {
			o.until, o.cause = v.notBefore, v.cause
		}
		wait := max(0, o.until.Sub(now))
		sure := max(wait, o.lease.Sub(now))
		p.free = p.free || !v.tried && sure == 0
		p.failed = p.failed || v.tried && o.until.IsZero()
		if p.recheck = min(p.recheck, sure); wait < p.soonest {
			p.soonest, p.limited = wait, o.cause == refused
		}
	}
	return p
}

const (
	nobody      = -1
	longestWait = time.Duration(1<<63 - 1)
)

// mayWait reports whether every target has named a time or is benched, and the first comes free soon enough.
func (t *picker) mayWait() bool {
	p := t.overview(nobody)
	return !p.failed && max(p.soonest, t.pause()) <= t.patience
}

// pause is the least wait before the next round. It keeps a target that hints at a millisecond
// each time from being asked thousands of times.
func (t *picker) pause() time.Duration {
	return min(10*time.Millisecond<<min(t.rounds, 7), time.Second)
}

// await waits for a target to come free, and begins a new round with it.
func (t *picker) await(ctx context.Context) (s choice, ok bool) {
	t.h.counts.waiting.Add(1)
	defer t.h.counts.waiting.Add(-1)
	least := t.pause()
	t.mu.Lock()
	t.rounds++
	for i := range t.visits {
		t.visits[i].tried = false
	}
	t.mu.Unlock()

	for ok = t.sleep(ctx, least, nil); ok; {
		probeEnded := probes.wait()
		if s, ok = t.next(); ok {
			return s, true
		}
		p := t.overview(nobody)
		ok = t.patience > 0 && p.soonest <= t.patience && t.sleep(ctx, p.recheck, probeEnded)
	}
	return choice{}, false
}

func (t *picker) sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) (goOn bool) {
	began := time.Now()
	defer func() { t.patience -= time.Since(began) }()
	select {
	case <-time.After(min(d, t.patience)):
	case <-wake:
	case <-ctx.Done():
		return false
	case <-lifecycle.Stopping().Done():
		return false
	}
	return true
}
