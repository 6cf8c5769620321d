// Package quota is the rule of a stated limit: so many attempts in any period, and so many at once.
package quota

import (
	"sort"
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

	log           []batch // the attempts that are still in the window, oldest first
	sent, expired int     // in all
	taken         int     // tickets that have not been used yet; they count as sent
	open          int     // tickets and attempts that have not ended
	holdsUntil    time.Time
	hadWaiters    bool
}

// batch is attempts that went close together, and leave the window as one.
type batch struct {
	leaves time.Time
	sent   int // in all, up to its last
}

// window is longer than the period, because attempts take unequal times to reach the upstream,
// which counts them as they arrive. The grain bounds the log whatever the rate.
func (q *Quota) window() (length, grain time.Duration) {
	grain = min(q.Period/100, time.Second)
	return q.Period + min(q.Period/25, time.Second), grain
}

// Advance implements [gate.Rule].
func (q *Quota) Advance(now time.Time, waiting int) (load.State, time.Time) {
	for len(q.log) > 0 && !now.Before(q.log[0].leaves) {
		q.expired, q.log = q.log[0].sent, q.log[1:]
	}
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

// Used is the attempts in the window, those under way, and the larger as a share of its limit.
func (q *Quota) Used() (inWindow, open int, share float64) {
	inWindow = q.sent - q.expired
	return inWindow, q.open, max(float64(inWindow)/float64(max(q.Rate, 1)), float64(q.open)/float64(max(q.Concurrency, 1)))
}

// Opens implements [gate.Rule].
func (q *Quota) Opens(now time.Time, r gate.Request) time.Duration {
	if q.Concurrency > 0 && q.open+r.Reserved >= q.Concurrency {
		return gate.Never
	}
	return q.Turn(now, r.Reserved)
}

// Turn implements [gate.Rule]. Only the rate tells anything: a slot may come free at any moment.
func (q *Quota) Turn(now time.Time, ahead int) time.Duration {
	over := q.sent - q.expired + q.taken + ahead - q.Rate
	if q.Rate == 0 || over < 0 {
		return 0
	}
	length, _ := q.window()
	// Its place is the one that this attempt leaves, so many windows later.
	attempt, windows := q.expired+over%q.Rate+1, over/q.Rate
	leaves := length
	if i := sort.Search(len(q.log), func(i int) bool { return q.log[i].sent >= attempt }); i < len(q.log) {
		leaves = q.log[i].leaves.Sub(now)
	}
	const century = 100 * 365 * 24 * time.Hour
	return leaves + time.Duration(min(windows, int(century/length)))*length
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
	if q.Rate == 0 {
		return 0
	}
	length, grain := q.window()
	if len(q.log) == 0 || q.log[len(q.log)-1].leaves.Before(now.Add(length)) {
		q.log = append(q.log, batch{leaves: now.Add(length + grain)})
	}
	q.sent++
	q.log[len(q.log)-1].sent = q.sent
	return 0
}

// Report implements [gate.Rule]. An attempt that reached nobody gives up its place in the window.
func (q *Quota) Report(now time.Time, t gate.Ticket, o gate.Feedback) gate.Effect {
	length, _ := q.window()
	if leaves := t.Sent.Add(length); o.Unreached && q.Rate > 0 && now.Before(leaves) {
		q.sent--
		for i := len(q.log) - 1; i >= 0 && !q.log[i].leaves.Before(leaves); i-- { // its own batch, and the later ones
			q.log[i].sent--
		}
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
func (q *Quota) Idle(time.Time) bool { return len(q.log) == 0 && q.taken == 0 && q.open == 0 }
