package fallback

import (
	"context"
	"sync"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
)

// picker chooses the targets of one request. It knows which have been tried in this round, and how long the request may still wait.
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

func (p *picker) begin(ctx context.Context, h *Handler) {
	p.h, p.visits, p.patience = h, make([]targetVisit, len(h.targets)), h.values.MaxWait
	if outcome.From(ctx).Terms().NoWait {
		p.patience = 0
	}
	if h.values.Rotate {
		p.start = int((h.turn.Add(1) - 1) % uint64(len(h.targets)))
	}
}

// choice is a target that has admitted the request.
type choice struct {
	*target
	index     int
	admission admission
}

// next takes the first target that is free and has not been tried in this round.
func (p *picker) next() (c choice, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for n := range p.visits {
		i := (p.start + n) % len(p.visits)
		if v := &p.visits[i]; !v.tried && (v.notBefore.IsZero() || !time.Now().Before(v.notBefore)) {
			if admission, ok := p.h.targets[i].health.admit(p.h.values.Bench); ok {
				*v = targetVisit{tried: true}
				return choice{p.h.targets[i], i, admission}, true
			}
		}
	}
	return choice{}, false
}

func (p *picker) note(c choice, why reason, hint time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if hint > 0 {
		p.visits[c.index].notBefore, p.visits[c.index].cause = time.Now().Add(min(hint, longestBench)), why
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
func (p *picker) overview(except int) overview {
	p.mu.Lock()
	defer p.mu.Unlock()
	all, now := overview{soonest: longestWait, recheck: longestWait}, time.Now()
	for i, v := range p.visits {
		if i == except {
			continue
		}
		o := p.h.targets[i].health.availability()
		if v.notBefore.After(o.until) {
			o.until, o.cause = v.notBefore, v.cause
		}
		wait := max(0, o.until.Sub(now))
		sure := max(wait, o.lease.Sub(now))
		all.free = all.free || !v.tried && sure == 0
		all.failed = all.failed || v.tried && o.until.IsZero()
		all.recheck = min(all.recheck, sure)
		if wait < all.soonest {
			all.soonest, all.limited = wait, o.cause == refused
		}
	}
	return all
}

const (
	nobody      = -1
	longestWait = time.Duration(1<<63 - 1)
)

// mayWait reports whether every target has named a time or is benched, and the first comes free soon enough.
func (p *picker) mayWait() bool {
	all := p.overview(nobody)
	return !all.failed && max(all.soonest, p.pause()) <= p.patience
}

// pause is the least wait before the next round. It keeps a target that hints at a millisecond
// each time from being asked thousands of times.
func (p *picker) pause() time.Duration {
	return min(10*time.Millisecond<<min(p.rounds, 7), time.Second)
}

// await waits for a target to come free, and begins a new round with it.
func (p *picker) await(ctx context.Context) (c choice, ok bool) {
	p.h.counts.waiting.Add(1)
	defer p.h.counts.waiting.Add(-1)
	least := p.pause()
	p.mu.Lock()
	p.rounds++
	for i := range p.visits {
		p.visits[i].tried = false
	}
	p.mu.Unlock()

	goOn := p.sleep(ctx, least, nil)
	for goOn {
		probeEnded := probes.wait()
		if c, ok = p.next(); ok {
			return c, true
		}
		all := p.overview(nobody)
		goOn = p.patience > 0 && all.soonest <= p.patience && p.sleep(ctx, all.recheck, probeEnded)
	}
	return choice{}, false
}

func (p *picker) sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) (goOn bool) {
	began := time.Now()
	defer func() { p.patience -= time.Since(began) }()
	select {
	case <-time.After(min(d, p.patience)):
	case <-wake:
	case <-ctx.Done():
		return false
	case <-lifecycle.Stopping().Done():
		return false
	}
	return true
}
