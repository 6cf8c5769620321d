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
	// due is, for each lane, a time before which nothing in it is due. A lane that is being claimed from
	// starts afresh, so that whatever commits meanwhile is noted.
	due   map[lane]int64
	holds map[string]*hold

	inFlight int            // workers that are taken, by an attempt or by a claim that is under way
	byGroup  map[string]int // the same, for each group that has any
	turns    map[string]uint64
	turn     uint64

	claiming  bool
	notBefore time.Time // after a claim that came to nothing
}

func newSchedule() *schedule {
	return &schedule{due: map[lane]int64{}, holds: map[string]*hold{}, byGroup: map[string]int{}, turns: map[string]uint64{}}
}

func (s *schedule) note(l lane, due int64) {
	if known, ok := s.due[l]; due != never && (!ok || due < known) {
		s.due[l] = due
	}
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
}

// plan shares the free workers out among the lanes that can go. The group whose turn was longest ago comes first.
// If there is nothing to claim, it says how soon there may be. wake is nudged if a hold gives way before that.
func (s *schedule) plan(q *Queue, now time.Time, wake chan<- struct{}) (shares []share, again time.Duration) {
	if s.claiming || s.inFlight >= q.Concurrency {
		return nil, forever
	}
	if now.Before(s.notBefore) {
		return nil, s.notBefore.Sub(now)
	}
	ready, again := s.ready(now, wake)
	slices.SortFunc(ready, func(a, b share) int {
		return cmp.Or(cmp.Compare(s.turns[a.Group], s.turns[b.Group]), cmp.Compare(a.from, b.from))
	})
	each := max(1, (q.Concurrency-s.inFlight)/max(1, len(ready)))
	for _, r := range ready {
		r.workers = min(each, q.Concurrency-s.inFlight, cmp.Or(q.GroupConcurrency, q.Concurrency)-s.byGroup[r.Group])
		if r.hold != nil {
			r.workers, r.alone = min(r.workers, r.hold.window-r.hold.probes), r.hold.window == 1
		}
		if r.workers > 0 {
			s.reserve(r, now)
			shares = append(shares, r)
		}
	}
	return shares, again
}

// ready returns the lanes that are due and not held.
func (s *schedule) ready(now time.Time, wake chan<- struct{}) (ready []share, again time.Duration) {
	again = forever
	for l, due := range s.due {
		r, wait := share{lane: l, from: due}, time.UnixMilli(due).Sub(now)
		if wait <= 0 && l.Hold != "" {
			r.hold = s.hold(l.Hold)
			wait = r.hold.opensIn(now, wake)
		}
		if wait > 0 {
			again = min(again, wait)
		} else {
			ready = append(ready, r)
		}
	}
	return ready, again
}

func (s *schedule) reserve(r share, now time.Time) {
	delete(s.due, r.lane)
	s.turn++
	s.claiming, s.turns[r.Group] = true, s.turn
	s.inFlight += r.workers
	s.byGroup[r.Group] += r.workers
	if r.hold != nil {
		r.hold.probes += r.workers
		r.hold.tried = now
	}
}

// release gives workers back.
func (s *schedule) release(group string, workers int) {
	s.inFlight -= workers
	s.byGroup[group] -= workers
	if s.byGroup[group] == 0 {
		delete(s.byGroup, group)
	}
}

// forgetIdle drops what is known of groups and holds that have no deliveries left.
func (s *schedule) forgetIdle(now time.Time) {
	groups := maps.Clone(s.byGroup)
	for l := range s.due {
		groups[l.Group]++
	}
	maps.DeleteFunc(s.turns, func(group string, _ uint64) bool { return groups[group] == 0 })
	maps.DeleteFunc(s.holds, func(_ string, h *hold) bool { return h.probes == 0 && now.Sub(h.tried) > 2*longestHold })
}
