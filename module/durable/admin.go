package durable

import (
	"context"
	"errors"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

// adminRoutes serve /retry/queues and /retry/keys. Each request looks the app up, since admin routes are set up before apps.
func adminRoutes() (routes []caddy.AdminRoute) {
	for pattern, route := range operate.Routes {
		routes = append(routes, observe.AdminRoute(pattern, inStore(route)))
	}
	return routes
}

// activeApp stands in for one that is not configured, which has the default store. Caddy takes requests
// before it calls a configuration active, and those are for the app that is starting.
func activeApp() (*app, error) {
	if module, err := caddy.ActiveContext().AppIfConfigured(appName); err == nil {
		return module.(*app), nil
	}
	if starting := lifecycle.All[app](); len(starting) > 0 {
		<-starting[0].started // Until then its handlers may still be joining it.
		return starting[0], nil
	}
	a := new(app)
	return a, a.resolve()
}

func inStore(route operate.Route) func(*http.Request) (any, error) {
	return func(r *http.Request) (any, error) {
		a, err := activeApp()
		if err != nil {
			return nil, err
		}
		operator, release, err := a.operator(r.Context(), caddy.Log().Named("admin.api."+appName))
		switch {
		case errors.Is(err, operate.ErrNoStore) && (r.URL.Path == operate.QueuesPath || r.URL.Path == operate.KeysPath):
			return []struct{}{}, nil
		case errors.Is(err, operate.ErrNoStore):
			return nil, caddy.APIError{HTTPStatus: http.StatusNotFound, Err: err}
		case err != nil:
			return nil, err
		}
		defer release()
		return route(operator, r)
	}
}

// operator keeps the store open until release. What it changes is written to the log.
func (a *app) operator(ctx context.Context, log *zap.Logger) (_ *operate.Operator, release func(), err error) {
	e, err := a.visit(ctx)
	if err != nil {
		return nil, nil, err
	}
	dedupes := map[string]operate.DedupeView{}
	for name, labels := range a.dedupes {
		n := countsOfDedupe(name)
		dedupes[name] = operate.DedupeView{Labels: labels, FirstRuns: n.FirstRuns.Load(), Replays: n.Replays.Load(), Mismatches: n.Mismatches.Load()}
	}
	return &operate.Operator{
		Engine: e.queues, KeyStore: e.keys, QueueViews: a.queueViews, DedupeViews: dedupes, HasSecrets: a.needed(), Log: log,
	}, e.release, nil
}
