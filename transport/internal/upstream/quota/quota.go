// Package quota is the rule of a stated limit: so many attempts in any period, and so many at once.
package quota

import (
	"time"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
)

// Size is a limit. Zero leaves out either part.
type Size struct {
	Rate        int
	Period      time.Duration
	Concurrency int
}

// settle is how long after its last waiter a limit is still said to be holding, so that the state does not flicker.
const settle = 5 * time.Second

// Quota is a limit at one upstream, for one key.
type Quota struct {
	Size

	sent       rateWindow
	taken      int // tickets that have not been used yet; they count as sent
	open       int // tickets and attempts that have not ended
	holdsUntil time.Time
	hadWaiters bool
}

// window is longer than the period, because attempts take unequal times to reach the upstream,
// which counts them as they arrive. The grain bounds the log whatever the rate.
func (s Size) window() (length, grain time.Duration) {
	grain = min(s.Period/100, time.Second)
	return s.Period + min(s.Period/25, time.Second), grain
}

// Use gives the share of the limit that so many attempts take up.
func (s Size) Use(inWindow, inFlight int) load.Use {
	return load.Use{
		InWindow: inWindow, InFlight: inFlight,
		Used: max(float64(inWindow)/float64(max(s.Rate, 1)), float64(inFlight)/float64(max(s.Concurrency, 1))),
	}
}

// Advance implements [gate.Rule].
func (q *Quota) Advance(now time.Time, waiting int) (load.State, time.Time) {
	q.sent.advance(now)
	if q.hadWaiters {
		q.holdsUntil = now.Add(settle)
	}
	q.hadWaiters = waiting > 0
	switch {
	case q.hadWaiters:
		return load.Holding, time.Time{}
	case now.Before(q.holdsUntil):
		return load.Holding, q.holdsUntil
	}
	return load.Calm, time.Time{}
}

// Used is what this instance takes up.
func (q *Quota) Used() load.Use { return q.Use(q.sent.count(), q.open) }

// Opens implements [gate.Rule].
func (q *Quota) Opens(now time.Time, r gate.Request) time.Duration {
	if q.Concurrency > 0 && q.open+r.Reserved >= q.Concurrency {
		return gate.Never
	}
	return q.Turn(now, r.Reserved)
}

// Turn implements [gate.Rule]. Only the rate tells anything: a slot may come free at any moment.
func (q *Quota) Turn(now time.Time, ahead int) time.Duration {
	return q.turnAt(now, ahead, q.Rate, new(rateWindow))
}

// turnAt is Turn if there are so many places, of which others take some up too.
func (q *Quota) turnAt(now time.Time, ahead, places int, others *rateWindow) time.Duration {
	if q.Rate == 0 {
		return 0
	}
	// Those before it fill so many whole windows, and a part of one more.
	windows, part := (q.taken+ahead)/places, (q.taken+ahead)%places
	length, _ := q.window()
	const century = 100 * 365 * 24 * time.Hour
	return q.sent.untilDownTo(now, places-1-part, others) + time.Duration(min(int64(windows), int64(century/length)))*length
}

// Rank implements [gate.Rule].
func (*Quota) Rank(gate.Request) int { return 0 }

// Take implements [gate.Rule].
func (q *Quota) Take(time.Time) (probe bool) {
	q.taken++
	if q.Concurrency > 0 {
		q.open++
	}
	return false
}

// Return implements [gate.Rule].
func (q *Quota) Return(now time.Time, t gate.Ticket) {
	q.taken--
	q.End(now, t)
}

// Send implements [gate.Rule].
func (q *Quota) Send(now time.Time, _ gate.Ticket) uint64 {
	q.taken--
	if length, grain := q.window(); q.Rate > 0 {
		q.sent.add(now.Add(length), grain)
	}
	return 0
}

// Report implements [gate.Rule]. An attempt that reached nobody gives up its place in the window.
func (q *Quota) Report(now time.Time, t gate.Ticket, o gate.Feedback) gate.Effect {
	length, _ := q.window()
	if leaves := t.Sent.Add(length); o.Unreached && q.Rate > 0 && now.Before(leaves) {
		q.sent.remove(leaves)
	}
	return gate.Effect{}
}

// End implements [gate.Rule].
func (q *Quota) End(time.Time, gate.Ticket) {
	if q.Concurrency > 0 {
		q.open--
	}
}

// Idle implements [gate.Rule].
func (q *Quota) Idle(time.Time) bool { return len(q.sent.log) == 0 && q.taken == 0 && q.open == 0 }
