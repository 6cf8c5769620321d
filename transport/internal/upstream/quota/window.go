package quota

import (
	"sort"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/fleet"
)

// rateWindow is the attempts that still count toward a rate.
type rateWindow struct {
	log           []batch // the oldest first
	sent, expired int     // in all
}

// batch is attempts that went close together, and leave the window as one.
type batch struct {
	leaves time.Time
	sent   int // in all, up to its last
}

// rateWindowOf counts the departures from a moment.
func rateWindowOf(from time.Time, departures []fleet.Departure) (w rateWindow) {
	for _, d := range departures {
		w.sent += d.N
		w.log = append(w.log, batch{from.Add(d.After), w.sent})
	}
	return w
}

func (w *rateWindow) count() int { return w.sent - w.expired }

func (w *rateWindow) advance(now time.Time) {
	for len(w.log) > 0 && !now.Before(w.log[0].leaves) {
		w.expired, w.log = w.log[0].sent, w.log[1:]
	}
}

// countAt is how many of them will be left at a later moment.
func (w *rateWindow) countAt(t time.Time) int {
	if gone := sort.Search(len(w.log), func(i int) bool { return w.log[i].leaves.After(t) }); gone > 0 {
		return w.sent - w.log[gone-1].sent
	}
	return w.count()
}

// add takes in an attempt that leaves no sooner than this, and up to a grain later.
func (w *rateWindow) add(leaves time.Time, grain time.Duration) {
	if len(w.log) == 0 || w.log[len(w.log)-1].leaves.Before(leaves) {
		w.log = append(w.log, batch{leaves: leaves.Add(grain)})
	}
	w.sent++
	w.log[len(w.log)-1].sent = w.sent
}

// remove undoes add.
func (w *rateWindow) remove(leaves time.Time) {
	w.sent--
	for i := len(w.log) - 1; i >= 0 && !w.log[i].leaves.Before(leaves); i-- { // its own batch, and the later ones
		w.log[i].sent--
	}
}

// untilDownTo is how long it takes until at most so many are left, in this window and another together.
func (w *rateWindow) untilDownTo(now time.Time, most int, other *rateWindow) time.Duration {
	fits := func(t time.Time) bool { return w.countAt(t)+other.countAt(t) <= most }
	if fits(now) {
		return 0
	}
	var soonest time.Time
	for _, log := range [][]batch{w.log, other.log} {
		i := sort.Search(len(log), func(i int) bool { return fits(log[i].leaves) })
		if i < len(log) && (soonest.IsZero() || log[i].leaves.Before(soonest)) {
			soonest = log[i].leaves
		}
	}
	return soonest.Sub(now)
}

// departures sums the log up in steps, each with the time of its last batch. No step reaches across the end of a grant that
// is asked for now, because the ledger must know which places may be used again before that.
func (w *rateWindow) departures(now time.Time, step time.Duration) (all []fleet.Departure) {
	counted := w.expired
	for rest := w.log; len(rest) > 0; {
		first := rest[0].leaves.Sub(now)
		end := first + step
		if first <= fleet.Validity {
			end = min(end, fleet.Validity)
		}
		n := sort.Search(len(rest), func(i int) bool { return rest[i].leaves.Sub(now) > end })
		last := rest[n-1]
		all = append(all, fleet.Departure{After: last.leaves.Sub(now), N: last.sent - counted})
		counted, rest = last.sent, rest[n:]
	}
	return all
}
