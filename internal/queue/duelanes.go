package queue

import (
	"container/heap"
	"container/list"
	"iter"
	"time"
)

// dueLanes knows, for each lane, a time before which it is not worth a claim. A lane that is being claimed from
// starts afresh, so that whatever commits meanwhile is noted, and it comes back behind the others.
//
// The dispatcher looks for work at each accept and each end of an attempt, and there may be a lane for each of many
// thousand groups. So those that are not yet due lie in a heap, and the others stand in ranks of which it reads the front.
type dueLanes struct {
	all    map[lane]*dueLane
	early  earlyLanes
	ranks  map[rank]*list.List // of *dueLane, in their turn
	rankOf func(lane) rank
	turns  uint64
}

// rank is the due lanes that can go, or must wait, together.
type rank struct {
	hold    string
	failing bool
}

type dueLane struct {
	lane
	from  int64 // Nothing in it is due earlier.
	start int64 // It cannot go earlier. That is after from if a hint holds its group.

	index   int           // in the heap, while it is early
	element *list.Element // in its rank; nil while it is early
	rank    rank
	turn    uint64
	since   time.Time // when it joined its rank
}

func newDueLanes(rankOf func(lane) rank) *dueLanes {
	return &dueLanes{all: map[lane]*dueLane{}, ranks: map[rank]*list.List{}, rankOf: rankOf}
}

// note says that a delivery in a lane may be due at a time, and that its group is held until notBefore.
func (d *dueLanes) note(l lane, due, notBefore int64) {
	known, start := d.all[l], max(due, notBefore)
	switch {
	case due == never:
	case known == nil:
		d.all[l] = &dueLane{lane: l, from: due, start: start}
		heap.Push(&d.early, d.all[l])
	default:
		known.from, known.start = min(known.from, due), min(known.start, start)
		if known.element == nil {
			heap.Fix(&d.early, known.index)
		}
	}
}

func (d *dueLanes) remove(l lane) {
	known := d.all[l]
	if known == nil {
		return
	}
	delete(d.all, l)
	if known.element == nil {
		heap.Remove(&d.early, known.index)
		return
	}
	lanes := d.ranks[known.rank]
	lanes.Remove(known.element)
	if lanes.Len() == 0 {
		delete(d.ranks, known.rank)
	}
}

// sendBack puts a lane behind the others of the rank that it now belongs to.
func (d *dueLanes) sendBack(l lane) {
	if known := d.all[l]; known != nil {
		d.remove(l)
		d.note(l, known.from, known.start)
	}
}

// advance moves the lanes that have become due to their ranks, and returns how long it is until the next does.
func (d *dueLanes) advance(now time.Time) (next time.Duration) {
	for len(d.early) > 0 {
		if first := d.early[0].start; first > now.UnixMilli() {
			return time.UnixMilli(first).Sub(now)
		}
		l := heap.Pop(&d.early).(*dueLane)
		d.turns++
		l.rank, l.turn, l.since = d.rankOf(l.lane), d.turns, now
		if d.ranks[l.rank] == nil {
			d.ranks[l.rank] = list.New()
		}
		l.element = d.ranks[l.rank].PushBack(l)
	}
	return forever
}

// in goes through a rank from its front. The lane at hand may be removed meanwhile.
func (d *dueLanes) in(r rank) iter.Seq[*dueLane] {
	return func(yield func(*dueLane) bool) {
		for next := d.ranks[r].Front(); next != nil; {
			l := next.Value.(*dueLane)
			next = next.Next()
			if !yield(l) {
				return
			}
		}
	}
}

// earlyLanes is a [heap.Interface], by start.
type earlyLanes []*dueLane

func (h earlyLanes) Len() int           { return len(h) }
func (h earlyLanes) Less(i, j int) bool { return h[i].start < h[j].start }

func (h earlyLanes) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *earlyLanes) Push(l any) {
	l.(*dueLane).index = len(*h)
	*h = append(*h, l.(*dueLane))
}

func (h *earlyLanes) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return l
}
