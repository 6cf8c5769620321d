package upstream

import (
	"context"
	"fmt"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/streak"
)

// Want describes the attempt that a permit is for.
type Want struct {
	Place
	Path string
	Safe bool // the request can be repeated whatever becomes of this attempt
	Last bool // it has no attempt after this
}

func (a *Account) claim(w Want) permitClaim {
	c := permitClaim{controls: a.controls, session: &a.session, at: w.Place}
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
func (a *Account) await(ctx context.Context, c *permitClaim, terms Wait) Denial {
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
