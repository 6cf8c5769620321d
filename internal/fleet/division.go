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
	share := d.level(mine.Need)
	if share < mine.Need && d.getsLeftover(mine, share, free, demand.Keep) {
		share++
		if demand.Keep < share && !d.hasTurn(mine) {
			mine.TurnAt = d.now
		}
	}
	allowed := min(share+spare, free)

	mine.Held = max(allowed, demand.Keep)
	mine.Need = max(mine.Need, demand.Expect)
	return Portion{Allowed: allowed, Spare: spare, Held: mine.Held}, mine
}

// level is the holder's fair share. Each gets what it needs, up to a level that is the same for all.
func (d division) level(need int) int {
	return sort.Search(need, func(level int) bool { return d.leftAbove(level+1) < 0 })
}

// leftAbove is what is left if the holder has so many, and each of the others has what it needs of as many.
func (d division) leftAbove(level int) int64 {
	left := int64(d.size - level)
	for _, other := range d.others {
		left -= int64(min(other.Need, level))
	}
	return left
}

// getsLeftover reports whether the holder may have one more than the level. If it has one, it gives way after its turn to any that has none.
func (d division) getsLeftover(mine Stake, level, free, kept int) bool {
	ahead := 0
	for _, other := range d.others {
		if other.Need <= level || other.Held > level {
			continue
		}
		if kept > level && !d.hasTurn(mine) {
			return false
		}
		if kept <= level && d.goesBefore(other, mine) {
			ahead++
		}
	}
	return int64(ahead) < d.leftAbove(level) && free-ahead > level
}

func (d division) hasTurn(s Stake) bool { return d.now.Sub(s.TurnAt) < turn }

// goesBefore puts those first whose turn it is, and then those whose last turn is longest ago.
func (d division) goesBefore(a, b Stake) bool {
	if d.hasTurn(a) != d.hasTurn(b) {
		return d.hasTurn(a)
	}
	return cmp.Or(a.TurnAt.Compare(b.TurnAt), cmp.Compare(a.holder, b.holder)) < 0
}
