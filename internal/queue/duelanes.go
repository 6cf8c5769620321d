package queue

import (
	"iter"
	"time"
)

// dueLanes knows, for each lane, a time before which it is not worth a claim. A lane that is being claimed from
// starts afresh, so that whatever commits meanwhile is noted.
//
// The dispatcher looks at the lanes at each accept and each end of an attempt. Those that are far from due stand
// apart and are looked at once a second at most, so that thousands of groups in their backoff cost the others nothing.
type dueLanes struct {
	soon, later  map[lane]laneTimes
	horizon      int64 // A lane that can go by this time is in soon.
	firstOfLater int64 // No lane in later can go earlier.
}

type laneTimes struct {
	from  int64 // Nothing in the lane is due earlier.
	start int64 // It cannot go earlier. That is after from if a hint holds its group.
}

func newDueLanes() dueLanes {
	return dueLanes{soon: map[lane]laneTimes{}, later: map[lane]laneTimes{}, firstOfLater: never}
}

// note says that a delivery in a lane may be due at a time, and that its group is held until notBefore.
func (d *dueLanes) note(l lane, due, notBefore int64) {
	if due == never {
		return
	}
	t := laneTimes{due, max(due, notBefore)}
	for _, lanes := range []map[lane]laneTimes{d.soon, d.later} {
		if known, ok := lanes[l]; ok {
			t = laneTimes{min(t.from, known.from), min(t.start, known.start)}
		}
	}
	d.put(l, t)
}

func (d *dueLanes) put(l lane, t laneTimes) {
	if t.start <= d.horizon {
		delete(d.later, l)
		d.soon[l] = t
	} else {
		delete(d.soon, l)
		d.later[l], d.firstOfLater = t, min(d.firstOfLater, t.start)
	}
}

func (d *dueLanes) remove(l lane) {
	delete(d.soon, l)
	delete(d.later, l)
}

func (d *dueLanes) has(l lane) bool {
	_, soon := d.soon[l]
	_, later := d.later[l]
	return soon || later
}

// at returns the lanes that can go now, each with its from, and how long it is until another can.
func (d *dueLanes) at(now time.Time) (due iter.Seq2[lane, int64], next time.Duration) {
	present := now.UnixMilli()
	if present >= d.firstOfLater {
		d.horizon, d.firstOfLater = now.Add(time.Second).UnixMilli(), never
		for l, t := range d.later {
			d.put(l, t)
		}
	}
	first := d.firstOfLater
	for _, t := range d.soon {
		if t.start > present {
			first = min(first, t.start)
		}
	}
	next = forever
	if first != never {
		next = time.UnixMilli(first).Sub(now)
	}
	return func(yield func(lane, int64) bool) {
		for l, t := range d.soon {
			if t.start <= present && !yield(l, t.from) {
				return
			}
		}
	}, next
}

// groups returns the set of those that have a lane.
func (d *dueLanes) groups() map[string]bool {
	names := map[string]bool{}
	for _, lanes := range []map[lane]laneTimes{d.soon, d.later} {
		for l := range lanes {
			names[l.Group] = true
		}
	}
	return names
}
