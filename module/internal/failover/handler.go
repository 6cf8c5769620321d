// Package failover is everything that touches the reverse_proxy handler around the transport.
//
// Caddy picks the upstream before the transport runs. So this package wraps the handler's selection
// policy, and a dial error makes Caddy select again while the request's state waits in its replacer.
package failover

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/module/config"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
)

// maxSelections bounds how often Caddy selects for one request, whatever Caddy may come to do.
// A request that has used them up retries in place.
const maxSelections = 1000

// Options are what the transport's configuration means for the handler.
type Options struct {
	Failover     bool
	TotalTimeout time.Duration
	// Busy, if set, returns a test for upstreams that would make this request wait, or nil if none would.
	Busy func(*http.Request) func(address string) bool
	// Holds says that a load control can hold a request and then refuse it. Throttles says that it may do so with 429.
	Holds, Throttles bool
	OnExhausted      config.Exhausted
}

// Proxy is the reverse_proxy around one transport.
type Proxy struct {
	options Options
	handler *reverseproxy.Handler
	written reverseproxy.LoadBalancing // before we changed it

	balancer balancer
	source   *source // nil without dynamic upstreams

	tripKey    string
	readAhead  func(*http.Request) bool // mayReadAhead, bound once
	bodyWanted bool                     // a route may take over a request that no attempt has touched
}

// Join completes the load balancing of the reverse_proxy that is loading a transport, which it does
// first. From here on it selects again only when we ask, and always when we do.
func Join(ctx caddy.Context, options Options, logger *zap.Logger) (*Proxy, error) {
	h, err := enclosingHandler(ctx.Modules())
	p := &Proxy{options: options, handler: h}
	p.tripKey = fmt.Sprintf("retry}%p", p) // no placeholder can have this name
	lifecycle.WatchForStop(ctx.Modules())
	p.readAhead = p.mayReadAhead
	p.bodyWanted = inSubrouteWithErrors(ctx) || options.Holds && hasResponseRoutes(h)
	if err != nil {
		logger.Warn("reverse_proxy is not as this module expects, so retries stay at their first upstream", zap.Error(err))
		return p, nil
	}
	if h.LoadBalancing == nil {
		h.LoadBalancing = new(reverseproxy.LoadBalancing)
	}
	lb := h.LoadBalancing
	p.written = *lb
	if p.balancer, err = loadBalancer(ctx, lb); err != nil {
		return nil, err
	}
	if p.source, err = loadSource(ctx, h); err != nil {
		return nil, err
	}
	lb.SelectionPolicy, lb.RetryMatchRaw, lb.RetryMatch = p, nil, caddyhttp.MatcherSets{{never{}}}
	lb.Retries, lb.TryDuration, lb.TryInterval = maxSelections, 0, 0
	p.warn(logger)
	return p, nil
}

// enclosingHandler gives an empty handler with its error.
func enclosingHandler(ancestors []caddy.Module) (*reverseproxy.Handler, error) {
	for _, module := range slices.Backward(ancestors) {
		h, ok := module.(*reverseproxy.Handler)
		switch {
		case !ok:
			continue
		case h.Transport != nil:
			return new(reverseproxy.Handler), errors.New("it has another transport")
		case h.DynamicUpstreams != nil || h.LoadBalancing != nil && h.LoadBalancing.SelectionPolicy != nil:
			return h, errors.New("it set up its load balancing before its transport")
		}
		return h, nil
	}
	return new(reverseproxy.Handler), errors.New("some other module has loaded the transport")
}

func (p *Proxy) warn(logger *zap.Logger) {
	if p.written.Retries > 0 || p.written.TryDuration > 0 {
		logger.Warn("lb_retries and lb_try_duration add no attempts under transport retry; " +
			"they only lengthen the wait while no upstream is available. Use max_attempts")
	}
	if len(p.written.RetryMatchRaw) > 0 {
		logger.Warn("lb_retry_match has no effect under transport retry. Use a policy")
	}
	// Caddy counts a request out only when the transport returns, and counts a failure if that is to select again.
	if p.capsRequests() {
		logger.Warn("unhealthy_request_count and max_requests also count requests that are waiting to retry. " +
			"Use limit with concurrency, which counts only attempts")
	}
	passive := p.passiveChecks()
	if passive == nil {
		return
	}
	if passive.UnhealthyLatency > 0 {
		logger.Warn("unhealthy_latency measures all attempts at an upstream together with the waits between them")
	}
	if p.options.OnExhausted == config.Error {
		logger.Warn("passive health checks count each on_exhausted error as a failure of the upstream")
	}
	if p.options.Throttles && isUnhealthy(passive, http.StatusTooManyRequests) {
		logger.Warn("unhealthy_status covers 429, so the refusals of cooldown and limit count as failures of the upstream")
	}
}

func (p *Proxy) capsRequests() bool {
	checks := p.handler.HealthChecks
	return checks != nil && checks.Passive != nil && checks.Passive.UnhealthyRequestCount > 0 ||
		slices.ContainsFunc(p.handler.Upstreams, func(u *reverseproxy.Upstream) bool { return u.MaxRequests > 0 })
}

func (p *Proxy) passiveChecks() *reverseproxy.PassiveHealthChecks {
	if checks := p.handler.HealthChecks; checks != nil && checks.Passive != nil && checks.Passive.FailDuration > 0 {
		return checks.Passive
	}
	return nil
}

func isUnhealthy(passive *reverseproxy.PassiveHealthChecks, status int) bool {
	return slices.ContainsFunc(passive.UnhealthyStatus, func(listed int) bool { return caddyhttp.StatusCodeMatches(status, listed) })
}

// never is a retry matcher that keeps reverse_proxy from adding attempts of its own.
type never struct{}

func (never) MatchWithError(*http.Request) (bool, error) { return false, nil }
