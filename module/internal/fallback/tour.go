package fallback

import (
	"context"
	"sync"
	"time"

	"github.com/caddy-retry/caddy-retry/module/internal/failover"
)

// tour is one request's way through the targets: whom it has tried in this round, and how long it may still wait.
// A transport asks it questions from other goroutines.
type tour struct {
	h     *Handler
	start int

	mu       sync.Mutex
	visits   []visit // by target
	rounds   int
	patience time.Duration
}

type visit struct {
	tried     bool
	notBefore time.Time // from a hint to this request
	cause     reason
}

func (t *tour) begin(h *Handler) {
	t.h, t.visits, t.patience = h, make([]visit, len(h.targets)), h.values.MaxWait
	if h.values.Rotate {
		t.start = int((h.turn.Add(1) - 1) % uint64(len(h.targets)))
	}
}

// stop is a target that has admitted the request.
type stop struct {
	*target
	index  int
	ticket ticket
}

// next takes the first target that is free and has not been tried in this round.
func (t *tour) next() (s stop, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for n := range t.visits {
		i := (t.start + n) % len(t.visits)
		if v := &t.visits[i]; !v.tried && (v.notBefore.IsZero() || !time.Now().Before(v.notBefore)) {
			if ticket, ok := t.h.targets[i].seat.take(t.h.values.Bench); ok {
				*v = visit{tried: true}
				return stop{t.h.targets[i], i, ticket}, true
			}
		}
	}
	return stop{}, false
}

func (t *tour) note(s stop, why reason, hint time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if hint > 0 {
		t.visits[s.index].notBefore, t.visits[s.index].cause = time.Now().Add(min(hint, longestBench)), why
	}
}

// prospect sums up the targets, as this request sees them.
type prospect struct {
	free    bool          // one that has not been tried in this round would take the request now
	failed  bool          // one has failed it in this round, and neither named a time nor was benched
	soonest time.Duration // until the first may come free
	recheck time.Duration // until the first is sure to, unless the end of a probe comes sooner
	limited bool          // the one that may come free first has refused, and not failed
}

// prospect leaves out the target with this index.
func (t *tour) prospect(except int) prospect {
	t.mu.Lock()
	defer t.mu.Unlock()
	p, now := prospect{soonest: longestWait, recheck: longestWait}, time.Now()
	for i, v := range t.visits {
		if i == except {
			continue
		}
		o := t.h.targets[i].seat.outlook()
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
func (t *tour) mayWait() bool {
	p := t.prospect(nobody)
	return !p.failed && max(p.soonest, t.pause()) <= t.patience
}

// pause is the least wait before the next round. It keeps a target that hints at a millisecond
// each time from being asked thousands of times.
func (t *tour) pause() time.Duration { return min(10*time.Millisecond<<min(t.rounds, 7), time.Second) }

// await waits for a target to come free, and begins a new round with it.
func (t *tour) await(ctx context.Context) (s stop, ok bool) {
	t.h.roster.waiting.Add(1)
	defer t.h.roster.waiting.Add(-1)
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
		p := t.prospect(nobody)
		ok = t.patience > 0 && p.soonest <= t.patience && t.sleep(ctx, p.recheck, probeEnded)
	}
	return stop{}, false
}

func (t *tour) sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) (goOn bool) {
	began := time.Now()
	defer func() { t.patience -= time.Since(began) }()
	select {
	case <-time.After(min(d, t.patience)):
	case <-wake:
	case <-ctx.Done():
		return false
	case <-failover.Stopping().Done():
		return false
	}
	return true
}
