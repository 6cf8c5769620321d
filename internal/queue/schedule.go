package queue

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	forever = time.Duration(math.MaxInt64)
	never   = int64(math.MaxInt64) // as a due time
)

// lane is the pending deliveries that can go, or must wait, for the same reasons. They go in the order of their due times.
type lane struct {
	Queue, Group string
	Hold         string // empty unless something has held them back
}

// schedule is what the dispatcher knows of one queue. Its lock guards it.
type schedule struct {
	due    *dueLanes
	holds  map[string]*hold
	groups map[string]*groupLoad

	inFlight        int // workers that are taken, by an attempt or by a claim that is under way
	failingInFlight int // those of them that were given to failing groups

	claiming  bool
	notBefore time.Time // after a claim that came to nothing
}

func newSchedule() *schedule {
	s := &schedule{holds: map[string]*hold{}, groups: map[string]*groupLoad{}}
	s.due = newDueLanes(func(l lane) rank { return rank{l.Hold, l.Hold == "" && s.group(l.Group).failing} })
	return s
}

func (s *schedule) hold(id string) *hold {
	if s.holds[id] == nil {
		s.holds[id] = &hold{window: 1}
	}
	return s.holds[id]
}

// share is the workers that one lane gets in a claim.
type share struct {
	lane
	from    int64 // nothing in it is due earlier
	workers int
	hold    *hold // nil for a lane that has none
	alone   bool  // it is the only probe of that hold
	failing bool  // its group was known to be failing when it was planned
}

// plan shares the free workers out among the lanes that can go. The one whose turn was longest ago comes first.
// If there is nothing to claim, it says how soon there may be. wake is nudged if a hold gives way before that.
func (s *schedule) plan(q *Queue, now time.Time, wake chan<- struct{}) (shares []share, again time.Duration) {
	again = s.due.advance(now) // Lanes line up also while no worker is free, or they would lose their places to those that come back.
	if s.claiming || s.inFlight >= q.Concurrency {
		return nil, forever
	}
	if now.Before(s.notBefore) {
		return nil, s.notBefore.Sub(now)
	}
	ready, opens := s.ready(q, now, wake)
	each := max(1, (q.Concurrency-q.reserved()-s.inFlight)/max(1, len(ready)))
	for _, l := range ready {
		r := share{lane: l.lane, from: l.from, workers: min(each, s.allowance(q, l, now))}
		if l.Hold != "" {
			r.hold = s.hold(l.Hold)
			r.workers, r.alone = min(r.workers, r.hold.window-r.hold.probes), r.hold.window == 1
		}
		if r.workers > 0 {
			shares = append(shares, s.reserve(r, now))
		}
	}
	return shares, min(again, opens)
}

// failingPerClaim keeps the writes for many groups that fail at once from standing in front of everybody else's.
const failingPerClaim = 8

// ready returns, in their turn, the lanes at the front of each rank that can go, and how soon a hold may give way.
func (s *schedule) ready(q *Queue, now time.Time, wake chan<- struct{}) (ready []*dueLane, again time.Duration) {
	again = forever
	for r := range s.due.ranks {
		most := q.Concurrency - s.inFlight
		if r.failing {
			most = min(most, failingPerClaim)
		}
		if r.hold != "" {
			h := s.hold(r.hold)
			if wait := h.opensIn(now, wake); wait > 0 {
				again = min(again, wait)
				continue
			}
			most = min(most, h.window-h.probes)
		}
		ready = append(ready, s.front(q, r, most, now)...)
	}
	slices.SortFunc(ready, func(a, b *dueLane) int { return cmp.Compare(a.turn, b.turn) })
	return ready, again
}

// front returns the first so many lanes of a rank whose groups may take a worker.
func (s *schedule) front(q *Queue, r rank, most int, now time.Time) (lanes []*dueLane) {
	for l := range s.due.in(r) {
		switch {
		case len(lanes) >= most:
			return lanes
		case s.waitsBehindHold(l.lane):
			s.due.remove(l.lane) // claimed brings it back.
		case s.allowance(q, l, now) > 0:
			lanes = append(lanes, l)
		case r.failing && s.group(l.Group).inFlight == 0: // Those behind it have waited less, and are kept out too.
			return lanes
		}
	}
	return lanes
}

func (s *schedule) reserve(r share, now time.Time) share {
	s.due.remove(r.lane)
	s.claiming, r.failing = true, s.group(r.Group).failing
	s.count(r, r.workers)
	if r.hold != nil {
		r.hold.probes += r.workers
		r.hold.tried = now
	}
	return r
}

// claimed takes what a claim has found in a lane, and the workers that it has not needed.
func (s *schedule) claimed(r share, t taken) {
	unused := r.workers - len(t.deliveries)
	s.due.note(r.lane, t.next, t.notBefore)
	s.release(r, unused)
	if r.hold == nil {
		return
	}
	r.hold.probes -= unused
	if s.group(r.Group).heldBy != "" && t.next == never { // Its group's other deliveries may have been waiting behind these.
		s.due.note(lane{Queue: r.Queue, Group: r.Group}, 0, 0)
	}
}

// release gives workers of a share back.
func (s *schedule) release(r share, workers int) { s.count(r, -workers) }

func (s *schedule) count(r share, workers int) {
	s.inFlight += workers
	s.group(r.Group).inFlight += workers
	if r.failing {
		s.failingInFlight += workers
	}
}

// forgetIdle drops what is known of groups and holds that have no deliveries left.
func (s *schedule) forgetIdle(now time.Time) {
	waiting := map[string]bool{}
	for l := range s.due.all {
		waiting[l.Group] = true
	}
	maps.DeleteFunc(s.groups, func(name string, g *groupLoad) bool { return g.inFlight == 0 && !waiting[name] })
	maps.DeleteFunc(s.holds, func(_ string, h *hold) bool { return h.probes == 0 && now.Sub(h.tried) > 2*longestHold })
}
