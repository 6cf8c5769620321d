package failover

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddy-retry/caddy-retry/module/internal/replacers"
)

// Vacant is the address, in logs and metrics, of an attempt for which no upstream was available.
const Vacant = "none"

// nobody is selected when no upstream is available, so that the request reaches the transport all the same.
var nobody = &reverseproxy.Upstream{Host: new(reverseproxy.Host)}

// Select is the user's policy, except for a retry or around an upstream that would make the request wait.
func (p *Proxy) Select(pool reverseproxy.UpstreamPool, req *http.Request, w http.ResponseWriter) *reverseproxy.Upstream {
	repl := replacers.From(req.Context())
	t := p.findTrip(repl)
	if t == nil {
		t = &Trip{proxy: p, repl: repl}
		repl.Set(p.tripKey, t)
	}
	t.writer, t.pool = w, pool
	t.selections++
	if t.handoff != nil {
		return cmp.Or(t.selectForRetry(req), nobody)
	}
	chosen := p.balancer.policy.Select(pool, req, w)
	if chosen == nil || p.options.Busy == nil || !p.options.Failover || len(pool) < 2 {
		return cmp.Or(chosen, nobody)
	}
	if busy := p.options.Busy(req); busy != nil && busy(addressOf(chosen, repl)) {
		free := func(address string) bool { return !busy(address) }
		return cmp.Or(p.balancer.among(p.balancer.members(pool, repl), free, req, w), chosen)
	}
	return chosen
}

// selectForRetry goes by the transport's choices. If they have left the pool or gone down during
// the wait, any other upstream will do, and at last the one that the request came from.
func (t *Trip) selectForRetry(req *http.Request) *reverseproxy.Upstream {
	b := &t.proxy.balancer
	members := b.members(t.pool, t.repl)
	for _, group := range t.handoff.Choices {
		if chosen := b.among(members, func(address string) bool { return slices.Contains(group, address) }, req, t.writer); chosen != nil {
			return chosen
		}
	}
	if chosen := b.among(members, func(address string) bool { return address != t.address }, req, t.writer); chosen != nil {
		return chosen
	}
	return b.policy.Select(t.pool, req, t.writer)
}
