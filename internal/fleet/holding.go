package fleet

import (
	"cmp"
	"slices"
	"time"
)

// needLasts is how long a holder's need counts after its claim. One that is short of anything asks far more often.
const needLasts = time.Second

// Holding is what the ledger stores of one holder. Its JSON is a stored format.
type Holding struct {
	Scope
	At         time.Time   `json:"at"` // of the claim, by the ledger's clock
	Until      time.Time   `json:"-"`  // No attempt starts under it after this.
	Places     Stake       `json:"places"`
	Slots      Stake       `json:"slots"`
	Departures []Departure `json:"departures,omitempty"` // counted from At
	InFlight   int         `json:"in_flight,omitempty"`

	Alive bool `json:"-"` // Its instance has a heartbeat.
}

// Stake is a holding of places or of slots.
type Stake struct {
	Held int `json:"held"`
	Need int `json:"need"`
	// TurnAt is when its latest turn began, at what is left over when a limit does not divide evenly.
	TurnAt time.Time `json:"turn_at,omitzero"`

	holder string // breaks a tie
}

// placesAt is how many places the others must still leave to the holder.
func (h Holding) placesAt(now time.Time, window time.Duration) int {
	if now.Before(h.Until) {
		return h.Places.Held
	}
	return leavingAfter(h.Departures, now.Sub(h.At)) + h.unreported(now, window).N
}

// unreported is the places of a silent holder that were free before Until. Any of them may have been used again, up to that moment.
func (h Holding) unreported(now time.Time, window time.Duration) Departure {
	left := h.Until.Add(window).Sub(now)
	if left <= 0 {
		return Departure{}
	}
	return Departure{left, h.Places.Held - leavingAfter(h.Departures, h.Until.Sub(h.At))}
}

// stakesAt is the holding as it counts now.
func (h Holding) stakesAt(now time.Time, window time.Duration) (places, slots Stake) {
	places, slots = h.Places, h.Slots
	places.Held = h.placesAt(now, window)
	if !h.Alive {
		slots.Held = 0
	}
	if !h.Alive || !now.Before(h.Until) || now.Sub(h.At) > needLasts {
		places.Need, slots.Need = places.Held, slots.Held
	}
	return places, slots
}

// departuresAt returns those that are still to come, counted from now.
// It leaves out the unreported places of a holder that is alive, since its next claim will give back most of them.
func (h Holding) departuresAt(now time.Time, window time.Duration) (coming []Departure) {
	if rest := h.unreported(now, window); !h.Alive && rest.N > 0 {
		coming = append(coming, rest)
	}
	for _, d := range h.Departures {
		if left := d.After - now.Sub(h.At); left > 0 {
			coming = append(coming, Departure{left, d.N})
		}
	}
	return coming
}

// UseAt is what is left of the use that the holder has reported. If it has fallen silent, that includes all that it may have used since.
func (h Holding) UseAt(now time.Time, size Capacity, holder string) Usage {
	use := Usage{Scope: h.Scope, Holder: holder, InWindow: leavingAfter(h.Departures, now.Sub(h.At))}
	if !now.Before(h.Until) {
		use.InWindow += h.unreported(now, size.Window).N
	}
	if h.Alive {
		use.InFlight = h.InFlight
	}
	return use
}

// Expires is when the holding may be forgotten. A holder with attempts in flight renews it long before.
func (h Holding) Expires(size Capacity) time.Time {
	if h.Slots.Held > 0 {
		return h.Until.Add(max(size.Window, time.Minute))
	}
	return h.Until.Add(size.Window)
}

// Decide answers a claim, given the holdings of its quota by their holders. It records the answer among them.
func Decide(now time.Time, size Capacity, instances int, holdings map[string]Holding, c Claim) LimitGrant {
	var grant LimitGrant
	places, slots := division{now: now, size: size.Places, instances: instances}, division{now: now, size: size.Slots, instances: instances}
	for holder, h := range holdings {
		if holder != c.Holder {
			theirPlaces, theirSlots := h.stakesAt(now, size.Window)
			theirPlaces.holder, theirSlots.holder = holder, holder
			places.others, slots.others = append(places.others, theirPlaces), append(slots.others, theirSlots)
			grant.Others = append(grant.Others, h.departuresAt(now, size.Window)...)
		}
	}
	slices.SortFunc(grant.Others, func(a, b Departure) int { return cmp.Compare(a.After, b.After) })

	before := holdings[c.Holder]
	before.Places.holder, before.Slots.holder = c.Holder, c.Holder
	mine := Holding{Scope: c.Scope, At: now, Until: now.Add(Validity), Departures: c.Departures, InFlight: c.InFlight, Alive: true}
	if c.Last {
		mine.Until = now
	}
	grant.Places, mine.Places = places.decide(before.Places, c.Places)
	if size.Places > 0 { // Otherwise one instance could have the only place and another the only slot, and they would swap for ever.
		c.Slots.Need = min(c.Slots.Need, c.InFlight+max(0, grant.Places.Allowed-leavingAfter(c.Departures, turn)))
	}
	grant.Slots, mine.Slots = slots.decide(before.Slots, c.Slots)
	holdings[c.Holder] = mine
	return grant
}

func leavingAfter(departures []Departure, after time.Duration) (n int) {
	for _, d := range departures {
		if d.After > after {
			n += d.N
		}
	}
	return n
}
