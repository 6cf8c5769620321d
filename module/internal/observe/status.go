package observe

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/policy"
)

// UpstreamsPath is where the admin API serves a list of [UpstreamStatus].
const UpstreamsPath = "/retry/upstreams"

// UpstreamStatus is the last five minutes at one upstream.
type UpstreamStatus struct {
	Name         string          `json:"name"`
	Upstream     string          `json:"upstream"`
	Requests     int64           `json:"requests"`
	Retried      int64           `json:"retried"`
	Saved        int64           `json:"saved"`
	RetriedShare float64         `json:"retried_share"`
	SavedShare   float64         `json:"saved_share"`
	Failures     []FailureCount  `json:"failures"`
	Budget       *BudgetStatus   `json:"budget"`   // null if off
	Cooldown     *CooldownStatus `json:"cooldown"` // null if there is none now
	Breaker      *BreakerStatus  `json:"breaker"`  // null if off
	Limits       []LimitStatus   `json:"limits"`   // those that are counting something now

	Reasons      map[policy.Reason]int64 `json:"reasons"`          // of the requests whose last attempt was here
	ServerErrors int64                   `json:"unmatched_errors"` // those with no_match that were not a 4xx
	Refused      int64                   `json:"refused"`          // by us, and not by the upstream
	Broken       int64                   `json:"broken"`           // responses that broke off after they were handed on

	DeniedCredentials int64           `json:"denied_credentials"` // the requests with the reason denied that got a 401 or 403
	Lockout           *LockoutStatus  `json:"lockout"`            // null if there is none now
	Slowdown          *SlowdownStatus `json:"slowdown"`           // null if there is none now

	InFlight          int     `json:"in_flight"`
	OldestSeconds     float64 `json:"oldest_seconds"`     // of those in flight
	UnansweredSeconds float64 `json:"unanswered_seconds"` // the same, of those that have no response yet

	Switch SwitchPosition `json:"switch"`

	Steps [windowSteps]Step `json:"-"` // the oldest first
}

// FailureCount says how many attempts failed with one status or kind of error.
type FailureCount struct {
	Failure string `json:"failure"`
	Count   int64  `json:"count"`
}

// Upstreams lists those of all transports, by name.
func Upstreams() []UpstreamStatus {
	all := []UpstreamStatus{}
	for _, m := range lifecycle.All[meter]() {
		all = append(all, m.status()...)
	}
	slices.SortFunc(all, func(a, b UpstreamStatus) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Upstream, b.Upstream))
	})
	return all
}

// status describes each upstream that has been used.
func (m *meter) status() (all []UpstreamStatus) {
	m.settle()
	rows := map[string]*UpstreamStatus{}
	for label, u := range *m.upstreams.Load() {
		s := m.newStatus(label)
		u.recent.addTo(s)
		u.flights.addTo(s)
		s.Lockout = u.lockout.status(time.Now())
		if label != otherUpstream { // The times of different upstreams cannot be compared.
			s.Slowdown = u.slowdown.status(time.Now())
		}
		controls := cmp.Or(u.observer.Load(), new(Observer)).controls
		if controls.Budget != nil && label != otherUpstream {
			s.Budget = new(BudgetStatus)
			s.Budget.Tokens, s.Budget.Burst = controls.Budget.Left(label)
		}
		if controls.Breaker != nil {
			s.Breaker = &BreakerStatus{State: closed}
		}
		rows[label] = s
	}
	m.addControls(func(label string) *UpstreamStatus {
		if rows[label] == nil && len(rows) >= maxUpstreams {
			label = otherUpstream
		}
		if rows[label] == nil { // a pause can be adopted before any request has gone there
			rows[label] = m.newStatus(label)
		}
		return rows[label]
	})
	for _, s := range rows {
		all = append(all, *s)
	}
	return all
}

func (m *meter) newStatus(label string) *UpstreamStatus {
	return &UpstreamStatus{
		Name: m.name, Upstream: label, Switch: switches.Position(m.name),
		Failures: []FailureCount{}, Reasons: map[policy.Reason]int64{}, Limits: []LimitStatus{},
	}
}
