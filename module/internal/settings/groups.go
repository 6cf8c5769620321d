package settings

import (
	"time"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/module/config"
	"github.com/caddy-retry/caddy-retry/policy"
)

// GroupBy is the JSON form of a queue's group_by.
type GroupBy struct {
	// Says whom a delivery is for. Its value is stored as it is, and operators see it.
	Placeholder string `json:"placeholder" option:"argument"`
	// Attempts at once for one group, on one instance. Default: 4.
	Concurrency config.Number `json:"concurrency,omitempty"`
	// With this many deliveries that have not ended, a group's requests get 503. Default: 10000.
	MaxPending config.Number `json:"max_pending,omitempty"`
	// Statuses that pause a group until an operator resumes it. Default: none.
	PauseOn config.List `json:"pause_on,omitzero"`
	// Pauses a group that has had only failures for this long. Default: none.
	PauseAfter config.Duration `json:"pause_after,omitempty"`
}

// GroupValues is a checked [GroupBy], with its defaults filled in.
type GroupValues struct {
	Placeholder             string
	Concurrency, MaxPending int64
	PauseOn                 []policy.StatusRange
	PauseAfter              time.Duration // 0 for none
}

// compile is nil if the option is absent.
func (g GroupBy) compile(check *option.Checker) *GroupValues {
	if option.IsAbsent(g) {
		return nil
	}
	return &GroupValues{
		Placeholder: template(check, "group_by", g.Placeholder),
		Concurrency: count(check, "group_by: concurrency", g.Concurrency, 4, 10_000),
		MaxPending:  count(check, "group_by: max_pending", g.MaxPending, 10_000, 1e12),
		PauseOn:     failureStatus(check, "group_by: pause_on", g.PauseOn, "none"),
		PauseAfter:  check.Duration("group_by: pause_after", string(option.UnlessOff(g.PauseAfter)), option.AboveZero),
	}
}
