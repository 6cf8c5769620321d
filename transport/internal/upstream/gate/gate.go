package gate

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/load"
)

// Gate is one control at one upstream. It is safe for concurrent use.
type Gate struct {
	group   *Group
	subject load.Subject
	bypass  atomic.Bool // set while any request may go without asking the rule

	mu           sync.Mutex
	rule         Rule
	remote       Remote // the same, if it is one
	queue        queue
	loans        loans
	lastAdmitted Limits
	state        load.State
	since        time.Time
	generation   uint32 // counts the changes of state
	changes      []load.Change
	watchers     map[watcher]struct{}
	timer        *time.Timer
	alarm        time.Time
}

// New returns a calm gate.
func New(group *Group, subject load.Subject, rule Rule) *Gate {
	g := &Gate{group: group, subject: subject, rule: rule}
	g.bypass.Store(!group.Counts)
	if remote, ok := rule.(Remote); ok {
		g.remote = remote
		remote.Attach(g)
	}
	return g
}

// Subject says which control this is, and for what.
func (g *Gate) Subject() load.Subject { return g.subject }

func (g *Gate) lock() (now time.Time) {
	g.mu.Lock()
	now = time.Now()
	g.advance(now)
	return now
}

// unlock first admits the waiters that may go now, sets the timer, and reports any change of state.
func (g *Gate) unlock(now time.Time) {
	g.advance(now)
	opens := g.serve(now)
	next := g.advance(now)
	if opens != Never && (next.IsZero() || now.Add(opens).Before(next)) {
		next = now.Add(opens)
	}
	g.wakeAt(now, next)
	if open := !g.group.Counts && g.state == load.Calm && len(g.queue.waiters) == 0; open != g.bypass.Load() {
		g.bypass.Store(open)
	}
	changes := g.changes
	g.changes = nil
	g.mu.Unlock()
	for _, change := range changes {
		g.group.Listener().ControlChanged(change)
	}
}

func (g *Gate) advance(now time.Time) (next time.Time) {
	if g.remote != nil {
		g.remote.Lent(g.loans.total())
	}
	state, next := g.rule.Advance(now, len(g.queue.waiters))
	if state == g.state {
		return next
	}
	change := load.Change{Subject: g.subject, From: g.state, To: state, Waiting: len(g.queue.waiters)}
	if g.state == load.Calm {
		g.group.troubled.Add(1)
	} else {
		change.After = now.Sub(g.since)
	}
	if state == load.Calm {
		g.group.troubled.Add(-1)
	}
	g.state, g.since, g.changes = state, now, append(g.changes, change)
	g.generation++
	return next
}

// serve admits the waiters whose turn has come, and returns the time until the next turn.
func (g *Gate) serve(now time.Time) time.Duration {
	w, opens := g.nextWaiter(now)
	for ; w != nil; w, opens = g.nextWaiter(now) {
		g.queue.remove(w)
		w.answer <- Answer{Admitted: true, Ticket: g.take(now, w.Request)}
	}
	g.nudgeWatchers(now)
	return opens
}

// nextWaiter returns the one that may go now, or else how long it is until one may.
func (g *Gate) nextWaiter(now time.Time) (w *waiting, opens time.Duration) {
	switch {
	case len(g.queue.waiters) == 0:
		return nil, Never
	case len(g.loans) == 0:
		opens = g.opens(now, g.queue.waiters[0].Request)
		if opens > 0 {
			return nil, opens
		}
		return g.queue.best(g.rule.Rank), 0
	}
	opens = Never
	for later := range g.queue.byLater {
		opens = min(opens, g.opens(now, Request{Limits: later}))
	}
	if opens > 0 {
		return nil, opens
	}
	return g.queue.waiters[slices.IndexFunc(g.queue.waiters, func(w *waiting) bool { return g.opens(now, w.Request) == 0 })], 0
}

func (g *Gate) opens(now time.Time, r Request) time.Duration {
	r.Reserved = g.loans.reservedFor(&r.Limits)
	return g.rule.Opens(now, r)
}

// turn is the least that r will wait.
func (g *Gate) turn(now time.Time, r Request) time.Duration {
	return g.rule.Turn(now, g.queue.ahead(r)+g.loans.reservedFor(&r.Limits))
}

func (g *Gate) take(now time.Time, r Request) Ticket {
	g.lastAdmitted = r.Limits
	return Ticket{Path: r.Path, Retry: r.Retry, Probe: g.rule.Take(now), taken: true, generation: g.generation}
}

// wakeAt leaves alone a timer that is due sooner, since waking early does no harm.
func (g *Gate) wakeAt(now, at time.Time) {
	if at.IsZero() || g.alarm.After(now) && !g.alarm.After(at) {
		return
	}
	g.alarm = at
	if g.timer != nil {
		g.timer.Reset(at.Sub(now))
		return
	}
	g.timer = time.AfterFunc(at.Sub(now), func() { g.unlock(g.lock()) })
}

// Try gives a ticket if that takes no wait.
func (g *Gate) Try(r Request) (t Ticket, ok bool) {
	if g.bypass.Load() {
		return Ticket{Path: r.Path, Retry: r.Retry}, true
	}
	now := g.lock()
	defer g.unlock(now)
	if !g.free(now, r) {
		return t, false
	}
	return g.take(now, r), true
}

func (g *Gate) free(now time.Time, r Request) bool {
	return g.opens(now, r) == 0 && (len(g.queue.waiters) == 0 || g.queue.inTheWayOf(r) == 0)
}

// Honours reports whether a ticket is still good, after its request has waited at another gate.
func (g *Gate) Honours(t Ticket) bool {
	if g.group.Counts {
		return true
	}
	defer g.unlock(g.lock())
	return g.state == load.Calm || t.taken && t.generation == g.generation
}

// SeesTrouble reports that the rule has concluded that something is wrong at the upstream. One that only counts never does.
func (g *Gate) SeesTrouble() bool {
	return !g.group.Counts && g.Outlook(Request{}, nil).State != load.Calm
}

// Return gives back a ticket that was not used.
func (g *Gate) Return(t Ticket) {
	if !t.taken {
		return
	}
	now := g.lock()
	defer g.unlock(now)
	g.giveBack(now, t)
}

// Send uses a ticket for an attempt that goes out now.
func (g *Gate) Send(t Ticket) Ticket {
	t.Sent = g.lock()
	defer g.unlock(t.Sent)
	t.Number = g.rule.Send(t.Sent, t)
	return t
}

// Report passes on what became of an attempt.
func (g *Gate) Report(t Ticket, o Feedback) Effect {
	now := g.lock()
	defer g.unlock(now)
	v := g.rule.Report(now, t, o)
	if v.Longer {
		g.refuseLate(now)
	}
	return v
}

// End says that an attempt is over.
func (g *Gate) End(t Ticket) {
	now := g.lock()
	defer g.unlock(now)
	g.rule.End(now, t)
}

// With runs f where it may read or change the rule. Afterwards, waits that no longer fit are refused if it says so.
func (g *Gate) With(f func(now time.Time, state load.State, waiting int) (longer bool)) {
	now := g.lock()
	defer g.unlock(now)
	if f(now, g.state, len(g.queue.waiters)) {
		g.refuseLate(now)
	}
}

// Idle reports that the gate could be forgotten.
func (g *Gate) Idle() bool {
	now := g.lock()
	defer g.unlock(now)
	return g.state == load.Calm && len(g.queue.waiters) == 0 && len(g.loans) == 0 && g.rule.Idle(now)
}

// Wait blocks until the request may go, or will not. It refuses as soon as the wait is known not to fit.
func (g *Gate) Wait(ctx context.Context, w Waiter) Answer {
	defer g.group.waiting.Add(-1)
	room := g.group.waiting.Add(1) <= MaxWaiters

	now := g.lock()
	if g.free(now, w.Request) {
		defer g.unlock(now)
		return Answer{Admitted: true, Ticket: g.take(now, w.Request)}
	}
	if turn := g.turn(now, w.Request); !room || !w.fits(now, turn) {
		defer g.unlock(now)
		g.noteRefusal(now)
		return Answer{Turn: turn}
	}
	queued := g.queue.add(w, w.Limits.after(g))
	g.unlock(now)

	answer, answered := queued.await(ctx)
	if answered {
		return answer
	}
	now = g.lock()
	defer g.unlock(now)
	if !g.queue.remove(queued) {
		return <-queued.answer
	}
	answer.Turn = g.turn(now, w.Request)
	return answer
}

func (g *Gate) refuseLate(now time.Time) {
	g.queue.refuse(now, func(ahead int) time.Duration { return g.rule.Turn(now, ahead) })
}
