package failover

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/replacers"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

// ErrSelectAgain makes reverse_proxy choose an upstream and call the transport once more.
var ErrSelectAgain = reverseproxy.NewDialError(errors.New("the next attempt goes to another upstream"))

// Trip is what one request keeps between reverse_proxy's calls. It lives in the replacer, which has
// a lock where the vars have none.
type Trip struct {
	proxy *Proxy
	repl  *caddy.Replacer

	// These are as of the latest selection. There is none if the handler was not as we expect.
	selections int
	writer     http.ResponseWriter
	pool       reverseproxy.UpstreamPool
	address    string

	arrived time.Time // zero unless the request has waited under lb_try_duration
	refused bool      // the latest attempt got no connection
	body    *clientBody
	handoff *transport.Handoff
}

func (p *Proxy) findTrip(repl *caddy.Replacer) *Trip {
	value, _ := repl.Get(p.tripKey)
	found, _ := value.(*Trip)
	return found
}

// Trip returns the trip of a request that has come to the transport.
func (p *Proxy) Trip(repl *caddy.Replacer) *Trip {
	if t := p.findTrip(repl); t != nil {
		return t
	}
	return &Trip{proxy: p, repl: repl}
}

// header is that of the response to the client, or nil if it is out of reach.
func (t *Trip) header() http.Header {
	if t.writer == nil {
		return nil
	}
	return t.writer.Header()
}

// Address completes a route. Its error is for reverse_proxy.
func (t *Trip) Address(req *http.Request, route *transport.Route) error {
	dial, ok := reverseproxy.GetDialInfo(req.Context())
	switch {
	case !ok:
		t.address = req.URL.Host
	case dial.Upstream != nobody:
		t.address = dial.Address // under the PROXY protocol the URL holds the client's address too
	default:
		t.address = Vacant
		if t.selections == 1 && t.awaitUpstream(req) {
			return ErrSelectAgain
		}
	}
	route.Upstream, route.ReadAhead = t.address, t.proxy.readAhead
	route.Proxied.Vacant, route.Proxied.Arrived = t.address == Vacant, t.arrived
	if t.selections == 0 || t.selections >= maxSelections {
		return nil
	}
	if t.address == Vacant || t.proxy.options.Failover && (len(t.pool) > 1 || t.proxy.source != nil) {
		route.Alternatives = t.alternatives
	}
	if t.address == Vacant || t.proxy.source != nil {
		route.Proxied.Withdrawn = t.withdrawn
	}
	return nil
}

// Forward sends the request on its way, or goes on with it after a handoff.
// If it comes back as one, return [ErrSelectAgain].
func (t *Trip) Forward(retrier *transport.Transport, req *http.Request, route transport.Route) (result transport.Result) {
	if t.handoff != nil {
		result = t.handoff.Forward(req, route)
	} else {
		result = retrier.Forward(t.watchBody(req), route)
	}
	t.handoff = result.Handoff
	if t.handoff != nil {
		return result
	}
	t.repl.Delete(t.proxy.tripKey)
	if t.address == Vacant && result.Err != nil && result.Outcome.Reason != policy.Canceled {
		result.Err = caddyhttp.Error(http.StatusServiceUnavailable, result.Err) // as Caddy answers by itself
	}
	return result
}

// Retrying is told of each failure that a retry will follow.
func (p *Proxy) Retrying(r transport.Retry) {
	if p.source == nil {
		return
	}
	t := p.Trip(replacers.From(r.Request.Context()))
	t.refused = r.Failure.Kind == policy.KindRefused || r.Failure.Kind == policy.KindDNS
	if t.refused && (t.address != Vacant || len(t.pool) == 0) {
		p.source.resetCache(r.Request, r.Failure.Upstream)
	}
}

// alternatives lists where a retry could go. reverse_proxy counts a handoff as a failure of the
// upstream, so under passive checks a response stays unless the user calls its status unhealthy.
func (t *Trip) alternatives(_ *http.Request, res *http.Response) []string {
	if passive := t.proxy.passiveChecks(); passive != nil && res != nil && !isUnhealthy(passive, res.StatusCode) {
		return nil
	}
	var addresses []string
	for _, m := range t.proxy.balancer.members(t.pool, t.repl) {
		addresses = append(addresses, m.address)
	}
	return addresses
}

// withdrawn reports that an upstream has become available to a request that had none, that its own
// has left the pool, or that its own refuses and the pool has a new one.
func (t *Trip) withdrawn(req *http.Request) bool {
	pool := t.pool
	if t.proxy.source != nil {
		pool = t.proxy.source.lookup(req, t.pool, t.proxy.handler.Upstreams)
	}
	if t.address == Vacant {
		return len(t.proxy.balancer.members(pool, t.repl)) > 0
	}
	isOwn := func(u *reverseproxy.Upstream) bool { return addressOf(u, t.repl) == t.address }
	isNew := func(u *reverseproxy.Upstream) bool { return !slices.Contains(t.pool, u) }
	return !slices.ContainsFunc(pool, isOwn) || t.refused && t.proxy.options.Failover && slices.ContainsFunc(pool, isNew)
}

// awaitUpstream waits as reverse_proxy would under the user's lb_try_duration, and reports whether one came.
func (t *Trip) awaitUpstream(req *http.Request) bool {
	lb := t.proxy.written
	limit, interval := time.Duration(lb.TryDuration), time.Duration(lb.TryInterval)
	if limit > 0 && interval == 0 {
		interval = 250 * time.Millisecond
	}
	t.arrived = time.Now()
	total := t.proxy.options.TotalTimeout
	for tries := 0; limit > 0 || lb.Retries > 0; tries++ {
		waited := time.Since(t.arrived)
		if limit > 0 && waited >= limit || lb.Retries > 0 && tries >= lb.Retries || total > 0 && waited+interval >= total {
			break
		}
		select {
		case <-time.After(interval):
		case <-req.Context().Done():
			return false
		case <-lifecycle.Stopping().Done():
			return false
		}
		if t.withdrawn(req) {
			return true
		}
	}
	return false
}
