// Package gate is the mechanism that the load controls have in common: a queue of requests in order
// of arrival, in front of a [Rule] that says when the next may go. It needs one timer, however many wait.
package gate

import (
	"math"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/streak"
)

// Never is a wait whose end no clock can tell, since it takes some event.
const Never = time.Duration(math.MaxInt64)

// Rule is one control's view of one upstream. Its gate calls it under a lock.
type Rule interface {
	// Advance makes the changes that time alone brings. It says when the next is due, or zero.
	Advance(now time.Time, waiting int) (state load.State, next time.Time)
	// Opens is how long until the next request may go: 0 for now, or Never.
	Opens(now time.Time, r Request) time.Duration
	// Turn is the least that a request will wait, with so many ahead of it.
	Turn(now time.Time, ahead int) time.Duration
	// Rank lets a request go before its turn if it is the lowest. Most rules give all requests 0.
	Rank(r Request) int

	// Take claims the place that Opens has shown. Send or Return follows.
	Take(now time.Time) (probe bool)
	Return(now time.Time, t Ticket)
	// Send numbers an attempt as it goes out.
	Send(now time.Time, t Ticket) (number uint64)
	Report(now time.Time, t Ticket, o Feedback) Effect
	// End says that an attempt is over. It may come before Report, or without one.
	End(now time.Time, t Ticket)

	// Idle reports that the rule could be forgotten.
	Idle(now time.Time) bool
}

// Request is what a rule may know of one that asks to go.
type Request struct {
	Arrived   time.Time
	Path      streak.Path
	Retry     bool // an attempt of it has reached an upstream
	Safe      bool // it can be repeated whatever becomes of this attempt
	Last      bool // it has no attempt after this
	Hurried   bool // it can wait for less than a second
	HasChoice bool // it has other upstreams to choose from
	Looking   bool // The gate sets this: the request only wants to know, so a place that is yet to be asked for counts as free.

	Limits   Limits
	Reserved int // The gate sets this: so many places look free, but are lent out and not for this request.
}

// Ticket lets one attempt through a gate.
type Ticket struct {
	Sent   time.Time
	Number uint64
	Path   streak.Path
	Retry  bool
	Probe  bool

	taken      bool   // from the rule; a calm gate gives tickets without asking it
	generation uint32 // the gate's, when it was taken
	lentFor    *Gate  // at which its request waits, while it is lent out
}

// Sign is what an attempt shows to a control.
type Sign int

// The signs.
const (
	Nothing Sign = iota
	Good
	Bad
)

// Feedback is what a rule is told of an attempt.
type Feedback struct {
	Sign      Sign
	Hint      time.Duration
	Outage    bool // the hint came with a 503, so it says nothing of a quota
	Unreached bool
	TimedOut  bool
	Last      bool // the request has no attempt left
}

// Effect is what bad feedback has changed in a rule.
type Effect struct {
	Covered bool // the rule now bounds the load of retries, so they cost no budget
	Longer  bool // the waits have grown, so some may no longer fit
}
