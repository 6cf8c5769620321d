package fleet

import (
	"cmp"
	"sort"
	"time"
)

// turn is how long an instance keeps a place or a slot that is left over, before it goes to another that wants it.
// A hand-over takes about a tenth of a second, in which nobody uses it.
const turn = 500 * time.Millisecond

// division is the places or the slots of one quota, as a holder finds them.
type division struct {
	now       time.Time
	size      int
	instances int
	others    []Stake
}

// decide returns the holder's portion, and the stake that replaces its earlier one.
func (d division) decide(before Stake, demand Demand) (Portion, Stake) {
	mine := Stake{Need: min(demand.Need, d.size), TurnAt: before.TurnAt, holder: before.holder}
	free, unwanted := d.size, d.size-mine.Need
	for _, other := range d.others {
		free, unwanted = max(free-other.Held, 0), max(unwanted-max(other.Held, other.Need), 0)
	}
	// All instances together then keep less than half of what is unwanted, and a small limit has nothing to spare.
	spare := min(demand.Spare, unwanted/(2*d.instances))
	share, hasLeftover := d.fairShare(mine)
	allowed := min(share+spare, free)

	mine.Held = max(allowed, demand.Keep)
	if hasLeftover && allowed >= share && !d.hasTurn(mine) {
		mine.TurnAt = d.now
	}
	if demand.Pressed {
		mine.Need = d.size
	}
	return Portion{Allowed: allowed, Spare: spare, Held: mine.Held}, mine
}

// fairShare gives each holder what it needs, up to a level that is the same for all. What is then left over goes round in turns.
func (d division) fairShare(mine Stake) (share int, hasLeftover bool) {
	leftAt := func(level int) int64 {
		left := int64(d.size - min(mine.Need, level))
		for _, other := range d.others {
			left -= int64(min(other.Need, level))
		}
		return left
	}
	level := sort.Search(mine.Need, func(level int) bool { return leftAt(level+1) < 0 })
	left := leftAt(level)
	for _, other := range d.others {
		if other.Need > level && d.goesBefore(other, mine) {
			left--
		}
	}
	if level < mine.Need && left > 0 {
		return level + 1, true
	}
	return level, false
}

func (d division) hasTurn(s Stake) bool { return d.now.Sub(s.TurnAt) < turn }

// goesBefore puts those first whose turn it is, and then those whose last turn is longest ago.
func (d division) goesBefore(a, b Stake) bool {
	if d.hasTurn(a) != d.hasTurn(b) {
		return d.hasTurn(a)
	}
	return cmp.Or(a.TurnAt.Compare(b.TurnAt), cmp.Compare(a.holder, b.holder)) < 0
}
