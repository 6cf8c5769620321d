package fallback

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
)

// picker chooses the targets of one request, and knows how long it may still wait for one.
// A transport asks it questions from other goroutines.
type picker struct {
	h        *Handler
	outer    outcome.Terms // of the handlers around this one
	patience outcome.Patience
	turn     uint64 // numbers the request under the strategy rotate, and is 0 otherwise

	throttled  bool          // a target has asked this very request to slow down
	waited     time.Duration // for a target to come free
	lastReturn time.Time     // after this it goes back to no target; zero until it first has

	mu     sync.Mutex
	visits []targetVisit // by target
}

// step is what a request does next.
type step struct {
	action action
	*target
	admission admission // to send

	// A wait ends at recheck, or when probeEnded is closed.
	recheck    time.Time
	probeEnded <-chan struct{}
}

type action int

const (
	giveUp action = iota
	send
	wait // for the step's target, or for any that comes free before it
)

func (p *picker) begin(ctx context.Context, h *Handler) {
	p.h, p.visits, p.outer = h, make([]targetVisit, len(h.targets)), outcome.From(ctx).Terms()
	p.patience.Set(h.values.MaxWait, p.outer.Patience)
	if h.values.Rotate {
		p.turn = h.turn.Add(1) - 1
	}
}

// start is the target at which the strategy starts the request.
func (p *picker) start() *target { return p.h.targets[p.turn%uint64(len(p.h.targets))] }

// next prefers a target that has not seen the request. outsideIsFree reports that a handler around this one would take it on now.
func (p *picker) next(outsideIsFree func() bool) step {
	if s, ok := p.sendToUnvisited(); ok {
		return s
	}
	if outsideIsFree() {
		return step{}
	}
	probeEnded := probes.wait() // before the outlooks, so that no end is missed
	all := p.outlooks()
	if s, ok := p.sendToDue(all); ok {
		return s
	}
	if len(all) == 0 || p.outer.NoWait {
		return step{}
	}

	sleep := slices.MinFunc(all, bySureWait).sureWait
	if i := slices.IndexFunc(all, targetOutlook.isUnvisited); i >= 0 && !p.throttled {
		if p.waited+all[0].wait >= credential.LongestWaitForOthers {
			return p.sendTo(all[i].target, all[i].health.admitEarly())
		}
		sleep = min(sleep, credential.LongestWaitForOthers-p.waited)
	}
	left := p.patience.Left()
	if left == 0 || all[0].wait > left {
		return step{}
	}
	return step{action: wait, target: all[0].target, recheck: time.Now().Add(min(sleep, left)), probeEnded: probeEnded}
}

func (p *picker) sendToUnvisited() (s step, ok bool) {
	if t := p.start(); p.visitTo(t).state == unvisited {
		s, ok = p.offer(t)
		if ok {
			return s, true
		}
	}
	free := slices.DeleteFunc(p.outlooks(), func(o targetOutlook) bool { return !o.isOpen() })
	// Those that share a start have consecutive rounds, so they spread evenly over the other targets.
	round := p.turn / uint64(len(p.h.targets))
	for n := range uint64(len(free)) {
		s, ok = p.offer(free[(round+n)%uint64(len(free))].target)
		if ok {
			return s, true
		}
	}
	return step{}, false
}

// sendToDue goes back to a target whose time has come. If the first to come is one that was passed over,
// the request goes there now, since only the transport's own queue can keep its place.
func (p *picker) sendToDue(all []targetOutlook) (s step, ok bool) {
	for i, o := range all {
		if o.wait == 0 || i == 0 && o.state == passedOver {
			s, ok = p.offer(o.target)
			if ok {
				return s, true
			}
		}
	}
	return step{}, false
}

func (p *picker) offer(t *target) (s step, ok bool) {
	admission, ok := t.health.admit(p.h.values.Bench)
	if !ok {
		return step{}, false
	}
	return p.sendTo(t, admission), true
}

func (p *picker) sendTo(t *target, a admission) step {
	p.mu.Lock()
	defer p.mu.Unlock()
	v := &p.visits[t.index]
	if v.count > 0 && p.lastReturn.IsZero() {
		// Targets that are slow to refuse could otherwise pass a request round for ever, with no wait between.
		p.lastReturn = time.Now().Add(p.patience.Left())
	}
	v.state, v.count = closed, v.count+1
	return step{action: send, target: t, admission: a}
}

func (p *picker) visitTo(t *target) targetVisit {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.visits[t.index]
}

// exclude keeps the request away from t.
func (p *picker) exclude(t *target) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.visits[t.index].state = closed
}

// note lets the request go to t again, if the failure there allows that.
func (p *picker) note(t *target, f failure) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.throttled = p.throttled || f.throttled
	p.visits[t.index].note(f)
}

// outlooks lists the targets to which the request may still go, from the first to come free.
func (p *picker) outlooks() (all []targetOutlook) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for i, v := range p.visits {
		o := v.outlookAt(p.h.targets[i], now)
		tooLate := v.count > 0 && !p.lastReturn.IsZero() && now.Add(o.wait).After(p.lastReturn)
		if v.state != closed && !tooLate {
			all = append(all, o)
		}
	}
	slices.SortStableFunc(all, byWait)
	return all
}

// hasOpenTarget reports that a target which has not seen the request would take it now.
func (p *picker) hasOpenTarget() bool {
	return slices.ContainsFunc(p.outlooks(), targetOutlook.isOpen)
}

// sleep carries out a step that is a wait. It fails if the client leaves or Caddy stops.
func (p *picker) sleep(ctx context.Context, s step) (ok bool) {
	p.h.counts.waiting.Add(1)
	defer p.h.counts.waiting.Add(-1)
	began := time.Now()
	select {
	case <-time.After(s.recheck.Sub(began)):
	case <-s.probeEnded:
	case <-ctx.Done():
		return false
	case <-lifecycle.Stopping().Done():
		return false
	}
	slept := time.Since(began)
	p.waited += slept
	p.patience.Spend(slept)
	return true
}
