package module

import (
	"net/http"
	"strings"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/proxied"
	"github.com/caddy-retry/caddy-retry/transport"
)

// healthChecker gives Caddy's active health checks a credential. It moves on from a key that is refused, since
// that says nothing of the upstream. It makes no other retry and passes no other control: a check must see the truth.
type healthChecker struct {
	inner http.RoundTripper
	mover *transport.Transport
}

// newHealthChecker returns inner itself if c has no credentials.
func newHealthChecker(inner http.RoundTripper, c transport.Config) (http.RoundTripper, error) {
	if c.Credentials == nil {
		return inner, nil
	}
	mover, err := transport.New(transport.Config{Base: inner, Policies: c.Policies, Credentials: c.Credentials, DisableBudget: true, DisableResume: true})
	return &healthChecker{inner, mover}, err
}

func (h *healthChecker) RoundTrip(req *http.Request) (*http.Response, error) {
	if wasRedirectedAway(req) {
		return h.inner.RoundTrip(req)
	}
	var once outcome.Tracker
	once.Open(req.Context(), outcome.Terms{OneAttempt: true}, nil)
	defer once.Close()
	route := transport.Route{Upstream: req.URL.Host, TLS: req.URL.Scheme == "https", Proxied: proxied.Facts{HealthCheck: true}}
	result := h.mover.Forward(req.WithContext(outcome.With(req.Context(), &once)), route)
	return result.Response, result.Err
}

// wasRedirectedAway reports a check that has left the upstream, and so must not carry its credential.
func wasRedirectedAway(req *http.Request) bool {
	for from := req.Response; from != nil; from = from.Request.Response {
		if from.Request == nil || from.Request.URL.Scheme != req.URL.Scheme || !strings.EqualFold(from.Request.URL.Host, req.URL.Host) {
			return true
		}
	}
	return false
}
