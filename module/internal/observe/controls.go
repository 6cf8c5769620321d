package observe

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/transport"
)

// Controls are the load controls of one transport. Any may be nil.
type Controls struct {
	Budget   *transport.Budget
	Cooldown *transport.Cooldown
	Breaker  *transport.Breaker
	Limits   []*transport.Limit

	Credentials credential.Source
}

// BudgetStatus is an upstream's bucket.
type BudgetStatus struct {
	Tokens float64 `json:"tokens"`
	Burst  float64 `json:"burst"`
}

// CooldownStatus sums up the cool-downs of an upstream's keys.
type CooldownStatus struct {
	State         load.State `json:"state"` // paused if any key is, and otherwise pacing
	Keys          int        `json:"keys"`
	PausedSeconds float64    `json:"paused_seconds"` // the longest that is left
	Rate          float64    `json:"rate"`           // requests a second, of the keys that are being paced
	Waiters       int        `json:"waiters"`
}

// BreakerStatus is an upstream's breaker.
type BreakerStatus struct {
	State   load.State `json:"state"` // closed, open or recovering
	Waiters int        `json:"waiters"`
}

const closed load.State = "closed"

// LimitStatus sums up one limit over an upstream's keys.
type LimitStatus struct {
	Limit    string  `json:"limit"`
	Keys     int     `json:"keys"`
	InWindow int     `json:"in_window"`
	InFlight int     `json:"in_flight"`
	Used     float64 `json:"used"` // the share of its rate or concurrency that the busiest key takes up
	Waiters  int     `json:"waiters"`

	// A shared limit has one of these.
	Fleet *FleetStatus `json:"fleet,omitempty"`
	Part  int          `json:"part_of,omitempty"` // While the store is away, this instance keeps to one of so many parts.
}

// FleetStatus is the use that all instances make of a shared limit, this one included.
type FleetStatus struct {
	InWindow int     `json:"in_window"`
	InFlight int     `json:"in_flight"`
	Used     float64 `json:"used"`
}

// addControls adds each control once, however many transports share it, to the row of each upstream.
func (m *meter) addControls(row func(upstream string) *UpstreamStatus) {
	added := map[any]bool{}
	for _, o := range m.observers() {
		addOnce(added, o.controls.Cooldown, (*transport.Cooldown).Pauses, func(p transport.Pause) { row(p.Upstream).addPause(p) })
		addOnce(added, o.controls.Breaker, (*transport.Breaker).Status, func(s load.Status) { row(s.Upstream).addBreaker(s) })
		for _, limit := range o.controls.Limits {
			addOnce(added, limit, (*transport.Limit).Status, func(s load.Status) { row(s.Upstream).addLimit(s) })
		}
	}
}

func addOnce[C, S any](added map[any]bool, control *C, list func(*C) []S, add func(S)) {
	if control == nil || added[control] {
		return
	}
	added[control] = true
	for _, state := range list(control) {
		add(state)
	}
}

func (s *UpstreamStatus) addPause(p transport.Pause) {
	s.Cooldown = cmp.Or(s.Cooldown, &CooldownStatus{State: load.Pacing})
	c := s.Cooldown
	c.Keys, c.Rate, c.Waiters = c.Keys+1, c.Rate+p.Rate, c.Waiters+p.Waiters
	c.PausedSeconds = max(c.PausedSeconds, time.Until(p.Until).Seconds())
	if c.PausedSeconds > 0 {
		c.State = load.Paused
	}
}

func (s *UpstreamStatus) addBreaker(gate load.Status) {
	s.Breaker = cmp.Or(s.Breaker, new(BreakerStatus))
	s.Breaker.Waiters += gate.Waiting
	if s.Breaker.State != load.Open {
		s.Breaker.State = gate.State
	}
}

func (s *UpstreamStatus) addLimit(gate load.Status) {
	i, found := slices.BinarySearchFunc(s.Limits, gate.Limit, func(l LimitStatus, name string) int { return cmp.Compare(l.Limit, name) })
	if !found {
		s.Limits = slices.Insert(s.Limits, i, LimitStatus{Limit: gate.Limit})
	}
	l := &s.Limits[i]
	l.Keys, l.InWindow, l.InFlight = l.Keys+1, l.InWindow+gate.InWindow, l.InFlight+gate.InFlight
	l.Used, l.Waiters = max(l.Used, gate.Used), l.Waiters+gate.Waiting
	l.Part = max(l.Part, gate.Part)
	if use := gate.Fleet; use != nil {
		sum := cmp.Or(l.Fleet, new(FleetStatus))
		l.Fleet = &FleetStatus{sum.InWindow + use.InWindow, sum.InFlight + use.InFlight, max(sum.Used, use.Used)}
	}
}

// FleetTotals is the fleet's use of the fullest shared limit, if that is known, and whether any has lost its store.
func (s *UpstreamStatus) FleetTotals() (used float64, known, alone bool) {
	for _, l := range s.Limits {
		if l.Fleet != nil {
			used, known = max(used, l.Fleet.Used), true
		}
		alone = alone || l.Part > 0
	}
	return used, known, alone
}

// LimitTotals is the requests that the limits hold, and the use of the fullest.
func (s *UpstreamStatus) LimitTotals() (waiters int, used float64) {
	for _, l := range s.Limits {
		waiters, used = waiters+l.Waiters, max(used, l.Used)
	}
	return waiters, used
}
