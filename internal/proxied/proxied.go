// Package proxied is what only the Caddy module tells the transport about a request.
// It cannot move, since the released transport.Route names it.
package proxied

import (
	"context"
	"net/http"
	"time"
)

// DefaultMaxHold is the default of `stream { max_hold }`.
const DefaultMaxHold = 30 * time.Second

// Facts are all optional.
type Facts struct {
	// Name is the transport's, as in its logs.
	Name string
	// Vacant says that no upstream was available. An attempt then fails as refused, and nothing is sent.
	Vacant bool
	// Withdrawn reports that a retry must not stay at its upstream, because the pool has changed during the wait.
	Withdrawn func(*http.Request) bool
	// LimitKeys holds the request's key for each of the transport's limits, in their order.
	LimitKeys []string
	// StickBy is the value that keeps the request to one key of a pool.
	StickBy string
	// HealthCheck says that the request is one of the proxy's own.
	HealthCheck bool
	// Arrived is when the request came, if it has waited before it got to the transport.
	Arrived time.Time
	// Disabled reports that an operator has switched retries off.
	Disabled func() bool
	// Stopping ends when the process is about to end, and no request may wait any longer.
	Stopping context.Context
	// Jitter picks the length of a backoff in place of chance, so that a simulation can be repeated.
	Jitter func(least, most time.Duration) time.Duration
}

// IsCancellable reports a base transport that is known to return as soon as the request's context ends.
// One that wraps another can vouch for it with a method ReturnsWhenCancelled.
func IsCancellable(base http.RoundTripper) bool {
	if wrapper, ok := base.(interface{ ReturnsWhenCancelled() bool }); ok {
		return wrapper.ReturnsWhenCancelled()
	}
	_, ok := base.(*http.Transport)
	return ok
}
