package module

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/proxied"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/module/internal/failover"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
	"github.com/caddy-retry/caddy-retry/module/internal/share"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

// Provision checks the configuration, reads its policy files, and joins the state that outlives a reload.
func (t *Transport) Provision(ctx caddy.Context) (err error) {
	if t.values, err = t.Compile(); err != nil {
		return err
	}
	v := t.values
	logger := ctx.Logger().With(zap.String("name", v.Policies.Name))
	policies, err := policy.New(v.Policies)
	if err != nil {
		return err
	}
	for _, name := range policies.NonHTTP() {
		logger.Warn("policy selects no http event, so it has no effect in Caddy", zap.String("policy", name))
	}
	if maxHold := cmp.Or(v.Stream.MaxHold, proxied.DefaultMaxHold); v.Stream.FirstEventTimeout > maxHold {
		logger.Warn("first_event_timeout has no effect, since max_hold hands a stream on sooner. Raise max_hold", zap.Duration("max_hold", maxHold))
	}
	if err := replay.CheckDir(v.Replay.Dir); err != nil {
		return err
	}
	if err := t.loadInner(ctx); err != nil {
		return err
	}

	t.observer = observe.New(&t.kept, v.Policies.Name, logger)
	c := t.transportConfig(policies)
	if err := t.joinControls(ctx, &c); err != nil {
		return err
	}
	if t.checker, err = newHealthChecker(t.inner, c); err != nil {
		return err
	}
	if t.retrier, err = transport.New(c); err != nil {
		return err
	}
	t.observer.Start(&t.kept, observe.Controls{Budget: c.Budget, Cooldown: c.Cooldown, Breaker: c.Breaker, Limits: c.Limits, Credentials: c.Credentials}, t.retrier.Replay())
	if err := observe.RegisterMetrics(ctx, "transport", observe.CollectTransports); err != nil {
		return err
	}
	if v.Cooldown.Shared {
		syncing, stop := context.WithCancel(ctx)
		t.kept.OnRelease(stop)
		go share.New(ctx.Storage(), c.Cooldown, v.Policies.Name+"\x00"+v.Cooldown.Key, fmt.Sprint(v.Cooldown), logger).Run(syncing)
	}
	t.secure, t.disabled = t.TLSEnabled(), observe.KeepSwitch(&t.kept, v.Policies.Name).Off
	t.proxy, err = failover.Join(ctx, failover.Options{
		Failover: v.Failover, TotalTimeout: v.TotalTimeout, Busy: t.busy,
		Holds: t.holds(), Throttles: v.Cooldown.On || len(v.Limits) > 0,
		OnExhausted: v.OnExhausted,
	}, logger)
	return err
}

func (t *Transport) transportConfig(policies *policy.Set) transport.Config {
	v := t.values
	return transport.Config{
		Base: &base{t.inner, t.observer}, Policies: policies,
		AttemptTimeout: v.AttemptTimeout, TotalTimeout: v.TotalTimeout, AttemptHeader: v.AttemptHeader,
		Replay: v.Replay, InspectLimit: v.InspectLimit, InspectTimeout: v.InspectTimeout,
		DisableBudget: !v.Budget.On, Hedge: v.Hedge, DisableResume: !v.Resume, HoldResponse: v.HoldResponse,
		Stream: v.Stream, IdleTimeout: v.IdleTimeout, Hooks: t.hooks(),
	}
}

func (t *Transport) hooks() transport.Hooks {
	v, o := t.values, t.observer
	raced := v.AttemptTimeout > 0 || v.TotalTimeout > 0 || v.Hedge.Delay > 0 || v.Hedge.Percentile > 0
	return transport.Hooks{
		Attempt: func(ctx context.Context, number int) context.Context {
			ctx = o.Attempt(ctx, number)
			if raced || number > 1 {
				return withOwnVars(ctx)
			}
			return ctx
		},
		Retry: func(r transport.Retry) {
			o.Retry(r)
			t.proxy.Retrying(r)
		},
		Done: o.Done, Resumed: o.Resumed, Buffered: o.Buffered, SpillFailed: o.SpillFailed, Controls: o,
	}
}

// withOwnVars copies the request's vars, which have no lock, for an attempt that may overlap another.
// The HTTP transport writes to them behind a forward proxy.
func withOwnVars(ctx context.Context) context.Context {
	vars, _ := ctx.Value(caddyhttp.VarsCtxKey).(map[string]any)
	return context.WithValue(ctx, caddyhttp.VarsCtxKey, maps.Clone(vars))
}
