// Package moduleonly holds what the public packages policy and transport share with the Caddy modules,
// and must not export.
package moduleonly

import (
	"context"
	"net/http"
	"slices"
	"time"
)

// DefaultMaxHold is the default of `stream { max_hold }`.
const DefaultMaxHold = 30 * time.Second

// Progress is all that a decision needs to know of a request's attempts so far, as plain data that can be stored.
type Progress struct {
	Policy   string    `json:"policy,omitempty"` // the chosen one; empty until a failure has matched
	Attempts int       `json:"attempts"`
	Start    time.Time `json:"start"` // of the first attempt
}

// Facts are what only the Caddy module tells the transport about a request. All are optional.
type Facts struct {
	// Vacant says that no upstream was available. An attempt then fails as refused, and nothing is sent.
	Vacant bool
	// Withdrawn reports that a retry must not stay at its upstream, because the pool has changed during the wait.
	Withdrawn func(*http.Request) bool
	// LimitKeys holds the request's key for each of the transport's limits, in their order.
	LimitKeys []string
	// Arrived is when the request came, if it has waited before it got to the transport.
	Arrived time.Time
	// Disabled reports that an operator has switched retries off.
	Disabled func() bool
	// Stopping ends when the process is about to end, and no request may wait any longer.
	Stopping context.Context
}

type statusRange = struct{ Low, High int }

// HasStatus reports whether a list of policy.StatusRange holds a status.
func HasStatus[R ~statusRange](ranges []R, status int) bool {
	return slices.ContainsFunc(ranges, func(r R) bool { return statusRange(r).Low <= status && status <= statusRange(r).High })
}
