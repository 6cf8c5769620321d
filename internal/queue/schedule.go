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
	due    dueLanes
	holds  map[string]*hold
	groups map[string]*groupTurn

	inFlight        int // workers that are taken, by an attempt or by a claim that is under way
	failingInFlight int // those of them that were given to failing groups
	turn            uint64

	claiming  bool
	notBefore time.Time // after a claim that came to nothing
}

func newSchedule() *schedule {
	return &schedule{due: newDueLanes(), holds: map[string]*hold{}, groups: map[string]*groupTurn{}}
}

// group puts one that is new behind those that are waiting.
func (s *schedule) group(name string) *groupTurn {
	if s.groups[name] == nil {
		s.groups[name] = &groupTurn{turn: s.turn}
	}
	return s.groups[name]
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
	from    int64  // nothing in it is due earlier
	turn    uint64 // its group's last
	workers int
	hold    *hold // nil for a lane that has none
	alone   bool  // it is the only probe of that hold
	busy    bool  // its group has other workers
	failing bool  // its group was known to be
}

func byTurn(a, b share) int { return cmp.Or(cmp.Compare(a.turn, b.turn), cmp.Compare(a.from, b.from)) }

// plan shares the free workers out among the lanes that can go. The group whose turn was longest ago comes first.
// If there is nothing to claim, it says how soon there may be. wake is nudged if a hold gives way before that.
func (s *schedule) plan(q *Queue, now time.Time, wake chan<- struct{}) (shares []share, again time.Duration) {
	if s.claiming || s.inFlight >= q.Concurrency {
		return nil, forever
	}
	if now.Before(s.notBefore) {
		return nil, s.notBefore.Sub(now)
	}
	ready, again := s.ready(q, now, wake)
	each := max(1, (q.Concurrency-q.reserved()-s.inFlight)/max(1, len(ready)))
	for _, r := range ready {
		r.workers = min(each, s.allowance(q, s.group(r.Group), now))
		if r.hold != nil {
			r.workers, r.alone = min(r.workers, r.hold.window-r.hold.probes), r.hold.window == 1
		}
		if r.workers > 0 {
			shares = append(shares, s.reserve(r, now))
		}
	}
	return shares, again
}

// failingPerClaim keeps the writes for many groups that fail at once from standing in front of everybody else's.
const failingPerClaim = 8

// ready returns, in their turn, no more lanes that can go than there are workers for.
func (s *schedule) ready(q *Queue, now time.Time, wake chan<- struct{}) (_ []share, again time.Duration) {
	var healthy, failing []share
	free := q.Concurrency - s.inFlight
	due, again := s.due.at(now)
	for l, from := range due {
		g := s.group(l.Group)
		r := share{lane: l, from: from, turn: g.turn, failing: g.failing && q.Groups != nil}
		if s.allowance(q, g, now) <= 0 || q.Groups != nil && s.waitsBehindHold(l, g) {
			continue
		}
		if l.Hold != "" {
			r.hold = s.hold(l.Hold)
			if wait := r.hold.opensIn(now, wake); wait > 0 {
				again = min(again, wait)
				continue
			} else if r.hold.probes >= r.hold.window {
				continue
			}
		}
		if r.failing {
			failing = keepFirst(failing, r, min(free, failingPerClaim))
		} else {
			healthy = keepFirst(healthy, r, free)
		}
	}
	return slices.SortedFunc(slices.Values(append(healthy, failing...)), byTurn), again
}

// keepFirst adds a share to those that are sorted by turn, and keeps so many.
func keepFirst(sorted []share, r share, most int) []share {
	if len(sorted) == most && byTurn(r, sorted[most-1]) >= 0 {
		return sorted
	}
	at, _ := slices.BinarySearchFunc(sorted, r, byTurn)
	return slices.Insert(sorted[:min(len(sorted), most-1)], at, r)
}

// waitsBehindHold reports that a control is holding back an earlier delivery of the lane's group, and would hold these too.
func (s *schedule) waitsBehindHold(l lane, g *groupTurn) bool {
	return l.Hold == "" && g.heldBy != "" && s.due.has(lane{l.Queue, l.Group, g.heldBy})
}

func (s *schedule) reserve(r share, now time.Time) share {
	g := s.group(r.Group)
	s.due.remove(r.lane)
	s.turn++
	s.claiming, r.busy = true, g.inFlight > 0
	g.turn, g.keptOutSince = s.turn, time.Time{}
	s.count(r, r.workers)
	if r.hold != nil {
		r.hold.probes += r.workers
		r.hold.tried = now
	}
	return r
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
	waiting := s.due.groups()
	maps.DeleteFunc(s.groups, func(name string, g *groupTurn) bool { return g.inFlight == 0 && !waiting[name] })
	maps.DeleteFunc(s.holds, func(_ string, h *hold) bool { return h.probes == 0 && now.Sub(h.tried) > 2*longestHold })
}
