package failover

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddy-retry/caddy-retry/internal/table"
)

// source wraps the handler's dynamic upstreams to hide their ResetCache. Caddy would call that at
// every selection after the first, which costs a lookup and ends a grace_period.
type source struct {
	reverseproxy.UpstreamSource
	resets table.Table[string, *reset] // by the address that refused
}

type reset struct{ at atomic.Pointer[time.Time] }

// resetEvery keeps one dead address from causing a lookup for every request.
const resetEvery = 100 * time.Millisecond

func (r *reset) Idle() bool {
	at := r.at.Load()
	return at == nil || time.Since(*at) >= resetEvery
}

func loadSource(ctx caddy.Context, h *reverseproxy.Handler) (*source, error) {
	if h.DynamicUpstreamsRaw == nil {
		return nil, nil
	}
	module, err := ctx.LoadModule(h, "DynamicUpstreamsRaw")
	if err != nil {
		return nil, fmt.Errorf("loading the dynamic upstreams: %w", err)
	}
	s := &source{UpstreamSource: module.(reverseproxy.UpstreamSource)}
	h.DynamicUpstreams = s
	return s, nil
}

// resetCache makes the next lookup a fresh one, because an address took no connection.
func (s *source) resetCache(req *http.Request, address string) {
	caching, ok := s.UpstreamSource.(reverseproxy.CachingUpstreamSource)
	if !ok {
		return
	}
	if last, ok := s.resets.Ensure(address, func() *reset { return new(reset) }); ok && last.Idle() {
		last.at.Store(new(time.Now()))
		_ = caching.ResetCache(req) // at worst the old answer stays
	}
}

// lookup returns the pool as Caddy would find it now. Only upstreams that a selection has seen know
// their health, so those of known stand in for their addresses.
func (s *source) lookup(req *http.Request, known, static reverseproxy.UpstreamPool) reverseproxy.UpstreamPool {
	found, err := s.GetUpstreams(req)
	if err != nil {
		return static
	}
	byDial := make(map[string]*reverseproxy.Upstream, len(known))
	for _, u := range known {
		byDial[u.Dial] = u
	}
	pool := make(reverseproxy.UpstreamPool, len(found))
	for i, u := range found {
		pool[i] = byDial[u.Dial]
		if pool[i] == nil {
			pool[i] = &reverseproxy.Upstream{Dial: u.Dial}
		}
	}
	return pool
}
