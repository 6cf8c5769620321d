package upstream

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/streak"
)

// Account is what one request has paid, waited and been told at the controls. One goroutine at a time uses it.
type Account struct {
	controls *Controls
	arrived  time.Time // gives the request its place in any queue
	tokens   tokens
	session  session
	held     [maxSteps]time.Duration // how much of each control's max_wait it has used
	charges  [maxSteps]time.Duration // of the retry that was last reserved
	vacancy  []pass                  // of a probe for "no upstream" that has found one, and so ends with the attempt there

	// These are of the latest attempt.
	address string
	cover   cover
	spared  bool
	setback setback
}

// Open starts the account of a request.
func (c *Controls) Open(arrived time.Time, caller credential.Caller) Account {
	return Account{controls: c, arrived: arrived, tokens: tokens{budget: c.budget}, session: c.begin(caller)}
}

// Credential names that of the latest attempt, and counts the moves from one to another.
func (a *Account) Credential() (name string, moves int) { return a.session.credential, a.session.moves }

// IsMoving reports that the next attempt only repeats the latest with another credential.
func (a *Account) IsMoving() bool { return a.session.isMoving() }

// Forecast is what an attempt at one upstream would meet.
type Forecast struct {
	Wait     time.Duration // until it would get a permit; a guess if no clock can tell
	WaitsFor policy.Reason // the control that causes Wait
	Refusal  policy.Reason // empty if it may go
	Down     bool          // the upstream is in an outage

	charges [maxSteps]time.Duration // the most that the backoff takes from each max_wait
}

// Forecast changes nothing. It is for a retry that first sleeps for backoff, and may not start after latest, unless that is zero.
func (a *Account) Forecast(at Place, backoff time.Duration, latest time.Time) (f Forecast) {
	if a.session.staysAtUpstream() && at.Address != a.address {
		return Forecast{Refusal: policy.NoCredential}
	}
	now, outright := time.Now(), policy.Reason("")
	gates, limits := a.controls.gatesAt(at)
	for i, control := range a.controls.steps {
		g, spec := gates[i], control.spec()
		if g == nil {
			continue
		}
		o := g.Outlook(gate.Request{Arrived: a.arrived, Retry: true, Limits: limits, Hurried: hurried(now, a.deadline(i, now, latest))}, nil)
		t := control.treat(plannedRetry{backoff, spec.maxWait - a.held[i], at.Address == a.address, a.spared}, o)
		f.Down, f.charges[i] = f.Down || o.State == load.Open, t.charge
		if t.refuse {
			outright = spec.reason
		}
		if o.Free || t.noWait {
			continue
		}
		if wait := max(o.Turn, time.Duration(o.Ahead+1)*time.Millisecond); wait > f.Wait {
			f.Wait, f.WaitsFor = wait, spec.reason
		}
		deadline := a.deadline(i, now.Add(t.startsIn), latest)
		if o.Turn > 0 && now.Add(o.Turn).After(deadline) || o.State == load.Open && !deadline.After(now) {
			f.Refusal = spec.reason
		}
	}
	f.Refusal = cmp.Or(outright, f.Refusal, a.budgetRefusal(at.Address, f))
	return f
}

// budgetRefusal is empty if the budget allows a retry.
func (a *Account) budgetRefusal(address string, f Forecast) policy.Reason {
	switch stopped := a.controls.budget.stops(address, a.setback); {
	case a.IsMoving():
	case stopped && a.setback == throttled && !a.controls.coolsDown:
		return policy.Throttled
	case a.pays(address, f) && (!a.tokens.canPay(address) || stopped && a.setback == timedOut):
		return policy.BudgetExhausted
	}
	return ""
}

// pays reports whether a retry at this address takes a token.
func (a *Account) pays(address string, f Forecast) bool {
	covered := a.cover == coversOutage || a.cover == coversSameUpstream && address == a.address
	return !f.Down && !covered && !a.tokens.free() && !a.IsMoving()
}

// deadline is when a wait that starts now at a step must end.
func (a *Account) deadline(step int, now, latest time.Time) time.Time {
	if end := now.Add(a.controls.steps[step].spec().maxWait - a.held[step]); latest.IsZero() || end.Before(latest) {
		return end
	}
	return latest
}

func hurried(now, deadline time.Time) bool { return deadline.Sub(now) < time.Second }

// Reserve pays for a retry that was forecast. It fails if another request took the last token.
func (a *Account) Reserve(address string, f Forecast) bool {
	if a.pays(address, f) && !a.tokens.pay(address) {
		return false
	}
	a.charges = f.charges
	return true
}

// Sleep says how long the backoff of that retry has come out, with its jitter.
func (a *Account) Sleep(backoff time.Duration) {
	for i, charge := range a.charges {
		a.held[i] += min(charge, backoff)
	}
}

// Move charges the upstream that a retry has come to, in place of the one that was planned.
func (a *Account) Move(address string) { a.tokens.moveTo(address) }

// Want describes the attempt that a permit is for.
type Want struct {
	Place
	Path string
	Safe bool // the request can be repeated whatever becomes of this attempt
	Last bool // it has no attempt after this
}

func (a *Account) claim(w Want) claim {
	c := claim{controls: a.controls, session: &a.session, at: w.Place}
	if len(a.controls.steps) > 0 {
		c.request = gate.Request{Arrived: a.arrived, Path: streak.PathOf(w.Path), Retry: a.tokens.arrived, Safe: w.Safe, Last: w.Last}
	}
	return c
}

// TryAcquire gives a permit if that takes no wait.
func (a *Account) TryAcquire(w Want) (p Permit, ok bool) {
	c := a.claim(w)
	if c.advance() {
		return c.use(), true
	}
	c.giveBack()
	return p, false
}

// Denial is why a request gets no permit. The zero value is none.
type Denial struct {
	Reason     policy.Reason
	RetryAfter time.Duration
	Left       bool // the request ended the wait itself, to go elsewhere

	gate    *gate.Gate // that refused, if one did
	request gate.Request
}

// Hold describes what has refused, for those who would rather wait outside.
func (d Denial) Hold() outcome.Hold {
	if d.gate == nil {
		return outcome.Hold{ID: string(d.Reason)}
	}
	return outcome.Hold{ID: fmt.Sprint(d.gate.Subject()), Ready: func(wake chan<- struct{}) (bool, time.Duration) {
		o := d.gate.Outlook(d.request, wake)
		return o.Free, o.Turn
	}}
}

// Wait is the terms on which a request waits for a permit.
type Wait struct {
	Latest time.Time // for the attempt's start, or zero
	// NoWait says that the request will wait outside. It is refused at once, but is in no more of a hurry for that.
	NoWait bool
	// Queued is called once it is clear that the request will wait.
	Queued func()
	// Look, if set, is as in a [gate.Waiter]. It is also told whether the upstream is down.
	Look func(down bool, watcher chan<- struct{}) (leave bool, again time.Duration)
	// Gone is asked after a wait. It reports that the upstream is no longer the place for the request.
	Gone func() bool
}

// Acquire waits for a permit until ctx ends. It refuses as soon as that is known to take too long.
func (a *Account) Acquire(ctx context.Context, w Want, terms Wait) (Permit, Denial) {
	c := a.claim(w)
	defer c.giveBack()
	for !c.advance() {
		if denial := a.await(ctx, &c, terms); denial.Reason != "" {
			return Permit{}, denial
		}
		if reason := a.controls.steps[c.next-1].spec().reason; ctx.Err() != nil || terms.Gone() {
			if w.Vacant && ctx.Err() == nil {
				a.vacancy = c.use().passes
			}
			return Permit{}, Denial{Reason: reason, Left: true}
		}
		c.review()
	}
	return c.use(), Denial{}
}

// await waits at the step that holds a claim up, unless a later one is sure to refuse it.
func (a *Account) await(ctx context.Context, c *claim, terms Wait) Denial {
	if ticket, ok := c.gates[c.next].Ask(ctx, c.request, terms.Latest); ok {
		c.admit(ticket)
		return Denial{}
	}
	began, i := time.Now(), c.next
	spec, g := a.controls.steps[i].spec(), c.gates[i]
	deadline := a.deadline(i, began, terms.Latest)
	waiter := gate.Waiter{Request: c.request, Deadline: deadline, Queued: terms.Queued}
	waiter.Hurried = hurried(began, waiter.Deadline)
	if terms.NoWait {
		waiter.Deadline = began
	}
	if terms.Look != nil {
		waiter.Look = func(watcher chan<- struct{}) (bool, time.Duration) {
			return terms.Look(g.Outlook(waiter.Request, nil).State == load.Open, watcher)
		}
		if leave, _ := waiter.Look(nil); leave {
			return Denial{spec.reason, g.Outlook(waiter.Request, nil).Turn, true, g, waiter.Request}
		}
	}
	// Only a control that counts is sure of a request's turn, and all that follow one count too.
	for later := i + 1; spec.group.Counts && !terms.NoWait && later < len(a.controls.steps); later++ {
		if turn := c.gates[later].Outlook(c.request, nil).Turn; began.Add(turn).After(a.deadline(later, waiter.Deadline, terms.Latest)) {
			return Denial{a.controls.steps[later].spec().reason, turn, false, c.gates[later], c.request}
		}
	}
	c.lend()
	answer := g.Wait(ctx, waiter)
	a.held[i] += time.Since(began)
	waitsOutside := terms.NoWait && !began.Add(answer.Turn).After(deadline)
	switch {
	case answer.Admitted:
		a.controls.steps[i].waited(&a.tokens)
		c.admit(answer.Ticket)
	case spec.yields && !answer.Left && !waitsOutside:
		c.waive()
	default:
		return Denial{spec.reason, answer.Turn, answer.Left, g, waiter.Request}
	}
	return Denial{}
}

// Free reports whether an attempt could go at once and, if not, the least time until it could.
// Then watcher, unless nil, is nudged when what holds it up gives way.
func (a *Account) Free(at Place, watcher chan<- struct{}) (free bool, turn time.Duration) {
	o := a.controls.outlook(at, gate.Request{Arrived: a.arrived}, watcher)
	return o.Free, o.Turn
}

// Ruling is what the controls make of an attempt.
type Ruling struct {
	// Spared says that it does not count toward the request's limit. It reached nobody during an outage, or the request moves.
	Spared bool
	credential.Advice
}

// Report is called once for each attempt that came to an outcome.
func (a *Account) Report(p *Permit, r AttemptResult) Ruling {
	a.endVacancy()
	waited := &a.held[a.session.step]
	r.Credential.Waited = *waited
	advice := a.session.report(p.Credential, r.Credential)
	*waited += advice.Wait
	r.moved = a.IsMoving()
	if r.Credential.Fault != "" {
		r.Hint = advice.Hint
	}
	a.address, a.cover = p.address, coversNone
	if !r.moved { // To the budget, an attempt and its moves are one.
		a.charge(p, r)
	}
	for _, each := range p.passes {
		a.cover = max(a.cover, each.control.report(each, r))
	}
	a.spared = a.cover == coversOutage && r.Delivery == wire.Unreached
	return Ruling{a.spared || r.moved, advice}
}

func (a *Account) charge(p *Permit, r AttemptResult) {
	if !p.hedge {
		a.tokens.sent(r.Delivery)
	}
	p.strain.report(r, a.setback)
	a.setback = setbackOf(r)
}

func (a *Account) endVacancy() {
	for _, probe := range a.vacancy {
		probe.report(gate.Feedback{Sign: gate.Good})
	}
	a.vacancy = nil
}

// Close settles the account. If a download breaks later, Reopen follows.
func (a *Account) Close(address string, succeeded bool) {
	a.endVacancy()
	a.session.close()
	a.tokens.close(address, succeeded)
}

// Reopen goes on after a download broke. If that had made no progress, the budget takes back the credit for its success.
func (a *Account) Reopen(address string, now time.Time, progressed bool) {
	a.arrived, a.held, a.tokens.arrived = now, [maxSteps]time.Duration{}, true
	a.session.reopen()
	if !progressed {
		a.tokens.revoke(address)
	}
}
