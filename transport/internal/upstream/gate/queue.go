package gate

import (
	"slices"
	"sort"
	"time"
)

// MaxWaiters bounds the requests that the gates of one group hold. More are refused.
const MaxWaiters = 10_000

// queue is in the order in which requests first arrived, so that a retry does not lose its place.
// Of the waiters that could go to another upstream only the oldest, the searcher, looks for one.
// When it leaves, the next takes over.
type queue struct {
	waiters  []*waiting
	byLater  map[Limits]int // counts them by the limits that they have still to pass
	movable  int
	searcher *waiting
	freed    chan struct{} // other gates tell the searcher here that they are free
}

func (q *queue) place(arrived time.Time) int {
	return sort.Search(len(q.waiters), func(i int) bool { return q.waiters[i].Arrived.After(arrived) })
}

// inTheWayOf counts the waiters that r cannot pass, whenever they arrived. It can pass one that a later limit
// may be holding up, if it does not need that limit itself.
func (q *queue) inTheWayOf(r Request) (n int) {
	for later, count := range q.byLater {
		if r.Limits.covers(later) {
			n += count
		}
	}
	return n
}

// ahead counts the waiters that will go before r.
func (q *queue) ahead(r Request) int { return min(q.place(r.Arrived), q.inTheWayOf(r)) }

func (q *queue) add(w Waiter, later Limits) *waiting {
	if q.byLater == nil {
		q.byLater = map[Limits]int{}
	}
	q.byLater[later]++
	added := &waiting{Waiter: w, later: later, answer: make(chan Answer, 1)}
	q.waiters = slices.Insert(q.waiters, q.place(w.Arrived), added)
	if w.Look != nil {
		added.appointed = make(chan chan struct{}, 1)
		q.movable++
		q.appoint()
	}
	return added
}

func (q *queue) remove(w *waiting) (found bool) {
	first := q.place(w.Arrived.Add(-1))
	switch i := slices.Index(q.waiters[first:], w); {
	case i < 0:
		return false
	case first+i == 0:
		q.waiters[0], q.waiters = nil, q.waiters[1:]
	default:
		q.waiters = slices.Delete(q.waiters, first+i, first+i+1)
	}
	q.left(w)
	q.appoint()
	return true
}

func (q *queue) left(w *waiting) {
	countDown(q.byLater, w.later)
	if w.Look != nil {
		q.movable--
	}
	if q.searcher == w {
		q.searcher = nil
	}
}

func (q *queue) appoint() {
	if q.searcher != nil || q.movable == 0 {
		return
	}
	if q.freed == nil {
		q.freed = make(chan struct{}, 1)
	}
	q.searcher = q.waiters[slices.IndexFunc(q.waiters, func(w *waiting) bool { return w.Look != nil })]
	q.searcher.appointed <- q.freed
}

// best is the oldest of those with the lowest rank.
func (q *queue) best(rank func(Request) int) *waiting {
	best, lowest := q.waiters[0], rank(q.waiters[0].Request)
	for i := 1; lowest > 0 && i < len(q.waiters); i++ {
		if r := rank(q.waiters[i].Request); r < lowest {
			best, lowest = q.waiters[i], r
		}
	}
	return best
}

// refuse answers the waiters whose turn would come too late.
func (q *queue) refuse(now time.Time, turnOf func(ahead int) time.Duration) {
	staying := q.waiters[:0]
	for _, w := range q.waiters {
		if turn := turnOf(len(staying)); w.fits(now, turn) {
			staying = append(staying, w)
		} else {
			q.left(w)
			w.answer <- Answer{Turn: turn}
		}
	}
	clear(q.waiters[len(staying):])
	q.waiters = staying
	q.appoint()
}
