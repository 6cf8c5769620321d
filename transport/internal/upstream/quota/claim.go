package quota

import (
	"time"

	"github.com/caddy-retry/caddy-retry/internal/fleet"
)

const (
	// renewal is the longest time between two claims of a quota that is not at rest.
	renewal = 500 * time.Millisecond
	// departureSteps bounds the size of a claim, whatever the rate.
	departureSteps = 64
)

func (s *Shared) hasRequests() bool { return s.taken+s.open+s.demand.unmet() > 0 }

// demands returns those for places and for slots. They give back what is granted but neither used nor wanted.
func (s *Shared) demands(now time.Time) (places, slots fleet.Demand) {
	of := func(size, used int, granted fleet.Portion) fleet.Demand {
		if size == 0 {
			return fleet.Demand{}
		}
		need := used + s.demand.unmet()
		return fleet.Demand{Keep: max(used, min(granted.Allowed, need+granted.Spare)), Need: need, Spare: s.demand.spare(now)}
	}
	return of(s.Rate, s.sent.count()+s.taken, s.places), of(s.Concurrency, s.open, s.slots)
}

// expectsMore reports that requests have been held up, and that more are likely to follow them.
func (s *Shared) expectsMore(now time.Time) bool {
	need := s.sent.count() + s.demand.unmet()
	return s.blockage.unblocked(need, s.Rate) > need && (s.blockage.blocked || now.Sub(s.demand.sentAt) < min(s.Period/2, linger))
}

// mayRest reports that there is no request, and no spare place or slot for one to come.
func (s *Shared) mayRest(now time.Time) bool {
	return !s.hasRequests() && s.places.Spare+s.slots.Spare == 0 && !s.expectsMore(now)
}

// GiveBack forgets why it wanted anything to spare, so that its last claim follows. It is done when that has been answered.
func (s *Shared) GiveBack() (done bool) {
	s.places.Spare, s.slots.Spare, s.blockage = 0, 0, blockage{}
	s.demand.recurring, s.demand.refused = false, 0
	return s.resting || s.broker.standing().alone
}

// nextClaim says when that is due.
func (s *Shared) nextClaim(now time.Time) (time.Time, urgency) {
	standing := s.broker.standing()
	places, slots := s.demands(now)
	allowedPlaces, allowedSlots := s.allowance(now)
	lacking := places.Need > allowedPlaces || slots.Need > allowedSlots
	switch {
	case standing.alone:
		return s.answeredAt.Add(renewal), routine
	case lacking && !s.short:
		return now, urgent
	case s.slots.Spare == 0 && s.slots.Held > slots.Keep: // Another instance may be waiting for that slot.
		return now, urgent
	case s.places.Spare == 0 && s.places.Held > places.Keep, s.mayRest(now):
		return s.answeredAt.Add(s.broker.poll()), routine
	case s.short:
		// Nothing is to be had before the next attempt leaves the window.
		return s.answeredAt.Add(min(max(s.Turn(now, 0), s.broker.poll()), renewal)), routine
	}
	return s.answeredAt.Add(renewal), routine
}

// claim stops using what it gives back. [Shared.settle] or [Shared.fail] follows.
func (s *Shared) claim(now time.Time) fleet.Claim {
	subject := s.gate.Subject()
	length, _ := s.window()
	c := fleet.Claim{
		Scope: fleet.Scope{Upstream: subject.Upstream, KeyHash: subject.KeyHash}, Holder: s.holder,
		Departures: s.sent.departures(now, length/departureSteps), InFlight: s.open, Last: s.mayRest(now),
	}
	c.Places, c.Slots = s.demands(now)
	if s.expectsMore(now) {
		c.Places.Expect = s.blockage.unblocked(c.Places.Need, s.Rate)
	}
	s.places.Allowed, s.slots.Allowed = min(s.places.Allowed, c.Places.Keep), min(s.slots.Allowed, c.Slots.Keep)
	if c.Last {
		c.Places.Spare, c.Slots.Spare, s.validUntil = 0, 0, now
	}
	s.listed, s.claiming, s.claimedAt = unlisted, true, now
	return c
}

// settle takes in the answer to a claim.
func (s *Shared) settle(now time.Time, c fleet.Claim, grant fleet.LimitGrant) {
	s.places, s.slots, s.others = grant.Places, grant.Slots, rateWindowOf(s.claimedAt, grant.Others)
	s.claiming, s.answeredAt, s.short = false, now, false
	if c.Last {
		s.resting = !s.demand.sentAt.After(s.claimedAt) // While the store is away, attempts go without a grant.
	} else {
		s.validUntil = s.claimedAt.Add(fleet.Validity)
		places, slots := s.allowance(now)
		s.short = c.Places.Need > places || c.Slots.Need > slots
	}
	s.answerThoseWhoAsk()
}

// fail has the claim made again, unless there is no store to make it to.
func (s *Shared) fail(now time.Time, closed bool) {
	s.claiming, s.answeredAt, s.short, s.resting = false, now, false, closed
}
