package transport

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/proxied"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream"
)

// Route is what a proxy knows about where a request goes.
type Route struct {
	// Upstream is a host and port. Hints, budgets and cool-downs bind only their own.
	Upstream string
	// TLS says that a connection needs a handshake, whose failure proves that nothing was sent.
	TLS bool
	// Key separates the cool-downs of one upstream. Only its hash outlives the request.
	Key string

	// Alternatives, if set, lists other upstreams that could take a retry after res, which is nil
	// after an error. The request then may come back as a [Handoff].
	Alternatives func(req *http.Request, res *http.Response) []string
	// ReadAhead, if set, says whether to read on in the request's body during a wait.
	// An HTTP/1 server sees that a client has left only once it has read the body.
	ReadAhead func(req *http.Request) bool

	// Deprecated: It is for this module's own use.
	Proxied proxied.Facts
}

func routeOf(req *http.Request) Route {
	route := Route{Upstream: req.URL.Host, TLS: req.URL.Scheme == "https"}
	if req.URL.Port() == "" {
		port := "80"
		if route.TLS {
			port = "443"
		}
		route.Upstream = net.JoinHostPort(req.URL.Hostname(), port)
	}
	return route
}

func (r *Route) want(req *http.Request) upstream.Want {
	return upstream.Want{Place: r.placeAt(r.Upstream), Path: req.URL.Path}
}

func (r *Route) placeAt(address string) upstream.Place {
	return upstream.Place{Address: address, Key: r.Key, LimitKeys: r.Proxied.LimitKeys, Vacant: r.Proxied.Vacant && address == r.Upstream}
}

// reachable lists the upstreams that could take a retry after res, the present one first.
func (r *Route) reachable(req *http.Request, res *http.Response) []string {
	addresses := []string{r.Upstream}
	if r.Alternatives != nil {
		for _, address := range r.Alternatives(req, res) {
			if address != r.Upstream {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

// withdrawn reports that the proxy no longer wants the request at this upstream.
func (r *Route) withdrawn(req *http.Request) bool {
	return r.Proxied.Withdrawn != nil && r.Proxied.Withdrawn(req)
}

// draw picks the length of a backoff.
func (r *Route) draw(w policy.Wait) time.Duration {
	if r.Proxied.Jitter != nil {
		return r.Proxied.Jitter(w.Min, w.Max)
	}
	return w.Draw()
}

// pinned is the route of a request that can no longer be handed back.
func (r Route) pinned() Route {
	r.Alternatives, r.Proxied.Withdrawn = nil, nil
	return r
}

// forbidsRetry is why no attempt may follow the first, whatever the policies say, or empty.
// A move to another credential is a part of the same attempt.
func (r *Route) forbidsRetry(terms outcome.Terms, move bool) policy.Reason {
	switch {
	case terms.OneAttempt && !move:
		return policy.AttemptsExhausted
	case r.Proxied.Disabled != nil && r.Proxied.Disabled():
		return policy.Disabled
	case r.stopping():
		return policy.Stopping
	}
	return ""
}

func (r *Route) stopping() bool {
	return r.Proxied.Stopping != nil && r.Proxied.Stopping.Err() != nil
}

// whileWaiting returns a context that also ends when the process is stopping.
func (r *Route) whileWaiting(ctx context.Context) (_ context.Context, done func()) {
	if r.Proxied.Stopping == nil {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(r.Proxied.Stopping, cancel)
	return ctx, func() { stop(); cancel() }
}
