package queue

import "time"

// groupLoad is what a schedule knows of one group. In a queue without groups, it only counts.
type groupLoad struct {
	inFlight int
	// failing says that its last attempt has failed. The store has the last word on that, in the claim.
	failing bool
	heldBy  string // the hold that its latest held delivery has joined
}

func (s *schedule) group(name string) *groupLoad {
	if s.groups[name] == nil {
		s.groups[name] = new(groupLoad)
	}
	return s.groups[name]
}

// setFailing takes what the store says of the group of a lane.
func (s *schedule) setFailing(l lane, failing bool) {
	if s.group(l.Group).failing != failing {
		s.attempted(l, failing)
	}
}

// attempted takes the result of an attempt from a lane. Its group goes behind those that have been waiting meanwhile.
func (s *schedule) attempted(l lane, failed bool) {
	s.group(l.Group).failing = failed
	s.due.sendBack(lane{Queue: l.Queue, Group: l.Group})
}

// waitsBehindHold reports that a control is holding back an earlier delivery of the lane's group, and would hold these too.
func (s *schedule) waitsBehindHold(l lane) bool {
	held := lane{l.Queue, l.Group, s.group(l.Group).heldBy}
	return l.Hold == "" && held.Hold != "" && s.due.all[held] != nil
}

// reserved is how many of its workers are kept for groups that are not failing and have no attempt in flight.
func (q *Queue) reserved() int {
	if q.Groups == nil {
		return 0
	}
	return min(max(1, q.Concurrency/4), q.Concurrency-1)
}

// allowance is how many more workers the group of a lane may take now. It may be negative.
func (s *schedule) allowance(q *Queue, l *dueLane, now time.Time) int {
	free := q.Concurrency - s.inFlight
	if q.Groups == nil {
		return free
	}
	g, unreserved := s.group(l.Group), free-q.reserved()
	switch {
	case !g.failing && g.inFlight == 0:
		return min(max(1, unreserved), free, q.Groups.Concurrency)
	case !g.failing:
		return min(unreserved, q.Groups.Concurrency-g.inFlight)
	case g.inFlight > 0:
		return 0
	case unreserved > 0 || s.isStarved(q, l, now):
		return min(1, free)
	}
	return 0
}

// isStarved reports that a failing group has been kept out for longer than any attempt can last, and not by other failing
// groups. Then healthy traffic is what keeps the workers busy, and without a reserved one the group would never recover.
func (s *schedule) isStarved(q *Queue, l *dueLane, now time.Time) bool {
	return now.Sub(l.since) > q.Groups.LongestAttempt+time.Second && s.failingInFlight < q.reserved()
}
