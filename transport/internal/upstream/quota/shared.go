package quota

import (
	"crypto/rand"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/fleet"
	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
)

// Shared is a [Quota] that keeps within what the fleet's ledger has granted it. Its [Broker] brings the grants.
//
// It is at rest until a request finds no place. It then claims, and goes on doing so while it has requests or anything to spare.
// Its last claim gives back all but the places of its attempts, and puts it at rest again.
type Shared struct {
	Quota
	broker   *Broker
	gate     *gate.Gate
	holder   string
	demand   demand
	blockage blockage

	places, slots fleet.Portion
	validUntil    time.Time
	others        rateWindow // the attempts of the other instances, as of the latest grant
	short         bool       // That grant was for less than it needed.

	resting    bool
	listed     urgency       // with which it stands on the broker's list
	claiming   bool          // a claim is on its way
	claimedAt  time.Time     // when the latest was made
	answeredAt time.Time     // when the latest was answered, or failed
	answered   chan struct{} // for those who ask
}

// Attach implements [gate.Remote].
func (s *Shared) Attach(g *gate.Gate) { s.gate, s.holder = g, rand.Text() }

// Holder is its name in the ledger.
func (s *Shared) Holder() string { return s.holder }

// Lent implements [gate.Remote].
func (s *Shared) Lent(n int) { s.demand.lent = n }

// Refused implements [gate.Remote].
func (s *Shared) Refused(now time.Time) { s.demand.noteRefusal(now) }

// Ask implements [gate.Remote].
func (s *Shared) Ask() <-chan struct{} {
	if s.short || s.broker.standing().alone {
		return nil
	}
	if s.answered == nil {
		s.answered = make(chan struct{})
	}
	s.demand.asking++
	return s.answered
}

// StopAsking implements [gate.Remote].
func (s *Shared) StopAsking() { s.demand.asking-- }

func (s *Shared) answerThoseWhoAsk() {
	if s.answered != nil {
		close(s.answered)
		s.answered = nil
	}
}

// allowance is how many places and slots may be in use.
func (s *Shared) allowance(now time.Time) (places, slots int) {
	if now.Before(s.validUntil) {
		places, slots = s.places.Allowed, s.slots.Allowed
	}
	standing := s.broker.standing()
	if standing.alone {
		places, slots = max(s.Rate-s.others.count(), 0), s.Concurrency
	}
	if standing.alone || now.Before(standing.carefulUntil) {
		places, slots = min(places, max(s.Rate/standing.parts, 1)), min(slots, max(s.Concurrency/standing.parts, 1))
	}
	return places, slots
}

// Opens implements [gate.Rule].
func (s *Shared) Opens(now time.Time, r gate.Request) time.Duration {
	standing := s.broker.standing()
	places, slots := s.allowance(now)
	if r.Looking && !s.short && !standing.alone {
		places, slots = s.Rate, s.Concurrency
	}
	if s.Concurrency > 0 && s.open+r.Reserved >= slots || s.Rate > 0 && places == 0 {
		return gate.Never
	}
	wait := s.turnAt(now, r.Reserved, places, new(rateWindow))
	if r.Looking {
		wait = max(wait, s.Turn(now, r.Reserved))
	}
	if standing.alone && 0 < s.Rate && s.Rate < standing.parts { // Its part is less than one attempt in each period.
		wait = max(wait, s.demand.sentAt.Add(s.Period/time.Duration(s.Rate)*time.Duration(standing.parts)).Sub(now))
	}
	return wait
}

// Turn implements [gate.Rule]. It leaves out the requests that wait at other instances.
func (s *Shared) Turn(now time.Time, ahead int) time.Duration {
	turn := s.turnAt(now, ahead, s.Rate, &s.others)
	if standing := s.broker.standing(); standing.alone {
		turn = max(turn, s.turnAt(now, ahead, max(s.Rate/standing.parts, 1), new(rateWindow)))
	}
	return turn
}

// Send implements [gate.Rule].
func (s *Shared) Send(now time.Time, t gate.Ticket) uint64 {
	s.demand.noteSend(now)
	s.resting = false
	return s.Quota.Send(now, t)
}

// Idle implements [gate.Rule].
func (s *Shared) Idle(now time.Time) bool {
	return s.resting && s.listed == unlisted && s.Quota.Idle(now)
}

// Advance implements [gate.Rule]. It also lists the rule with its broker when a claim is due.
func (s *Shared) Advance(now time.Time, waiting int) (load.State, time.Time) {
	state, next := s.Quota.Advance(now, waiting)
	s.others.advance(now)
	s.demand.advance(now, waiting)
	s.resting = s.resting && !s.hasRequests()
	s.blockage.advance(now, s.Period, waiting > 0 && s.sent.count()+s.taken+waiting > s.places.Allowed)
	if s.broker.standing().alone {
		s.answerThoseWhoAsk()
	}
	if s.resting || s.claiming {
		return state, next
	}
	switch due, u := s.nextClaim(now); {
	case due.After(now) && (next.IsZero() || due.Before(next)):
		next = due
	case !due.After(now) && u > s.listed:
		s.listed = u
		s.broker.list(s, u)
	}
	return state, next
}
