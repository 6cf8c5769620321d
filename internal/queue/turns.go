package queue

import "time"

// groupTurn is what a schedule knows of one group.
type groupTurn struct {
	turn     uint64 // when it last had one
	inFlight int
	// failing says that its last attempt has failed. The store has the last word on that, in the claim.
	failing bool
	// keptOutSince is since when it has been failing, and has found only reserved workers free.
	keptOutSince time.Time
	heldBy       string // the hold that its latest held delivery has joined
}

// reserved is how many of its workers are kept for groups that are not failing and have no attempt in flight.
func (q *Queue) reserved() int {
	if q.Groups == nil {
		return 0
	}
	return min(max(1, q.Concurrency/4), q.Concurrency-1)
}

// allowance is how many more workers a group may take now. It may be negative.
func (s *schedule) allowance(q *Queue, g *groupTurn, now time.Time) int {
	free := q.Concurrency - s.inFlight
	if q.Groups == nil {
		return free
	}
	unreserved := free - q.reserved()
	switch {
	case !g.failing && g.inFlight == 0:
		return min(max(1, unreserved), free, q.Groups.Concurrency)
	case !g.failing:
		return min(unreserved, q.Groups.Concurrency-g.inFlight)
	case g.inFlight > 0:
		return 0
	case unreserved > 0 || s.isStarved(q, g, now):
		return min(1, free)
	}
	return 0
}

// isStarved reports that a failing group has been kept out for longer than any attempt can last, and not by other failing
// groups. Then healthy traffic is what keeps the workers busy, and without a reserved one the group would never recover.
func (s *schedule) isStarved(q *Queue, g *groupTurn, now time.Time) bool {
	if g.keptOutSince.IsZero() {
		g.keptOutSince = now
	}
	return now.Sub(g.keptOutSince) > q.Groups.LongestAttempt+time.Second && s.failingInFlight < q.reserved()
}
