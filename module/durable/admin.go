package durable

import (
	"errors"
	"net/http"
	"regexp"
	"slices"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-retry/caddy-retry/internal/dedupe"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

// adminRoutes serve /retry/queues and /retry/keys. Each request looks the app up, since admin routes are set up before apps.
func adminRoutes() []caddy.AdminRoute {
	routes := []caddy.AdminRoute{
		observe.AdminRoute("GET "+keysPath, listKeys),
		observe.AdminRoute("DELETE "+keysPath+"/{name}/{id}", inStore(freeKey)),
	}
	for pattern, route := range operate.Routes {
		routes = append(routes, observe.AdminRoute(pattern, inStore(func(e *engine, r *http.Request) (any, error) { return route(e.queues, r) })))
	}
	return routes
}

const keysPath = "/retry/keys"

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

func inStore(answer func(*engine, *http.Request) (any, error)) func(*http.Request) (any, error) {
	return func(r *http.Request) (any, error) {
		a, err := activeApp()
		if err != nil {
			return nil, err
		}
		e, err := a.visit(r.Context())
		switch {
		case errors.Is(err, errNoStore) && r.URL.Path == operate.QueuesPath:
			return []operate.Queue{}, nil
		case errors.Is(err, errNoStore):
			return nil, caddy.APIError{HTTPStatus: http.StatusNotFound, Err: err}
		case err != nil:
			return nil, err
		}
		defer e.release()
		return answer(e, r)
	}
}

// keyCounts is what one name of retry_dedupe has done on this instance since it started.
type keyCounts struct {
	Name       string `json:"name"`
	FirstRuns  int64  `json:"first_runs"`
	Replays    int64  `json:"replays"`
	Mismatches int64  `json:"mismatches"`
	Unknown    int64  `json:"unknown"`
}

func listKeys(*http.Request) ([]keyCounts, error) {
	a, err := activeApp()
	all := []keyCounts{}
	for _, name := range slices.Sorted(slices.Values(a.dedupes)) {
		n := countsOfDedupe(name)
		all = append(all, keyCounts{name, n.FirstRuns.Load(), n.Replays.Load(), n.Mismatches.Load(), n.Unknown.Load()})
	}
	return all, err
}

var keyID = regexp.MustCompile(`^[0-9a-f]+$`)

func freeKey(e *engine, r *http.Request) (_ any, err error) {
	var state dedupe.State
	name, id := r.PathValue("name"), r.PathValue("id")
	if settings.CheckName(name) == nil && keyID.MatchString(id) {
		state, err = e.keys.Free(name, id)
	}
	switch {
	case err != nil:
		return nil, err
	case state == "":
		return nil, caddy.APIError{HTTPStatus: http.StatusNotFound, Err: errors.New("no key of this name has this id")}
	case state == dedupe.Running:
		return nil, caddy.APIError{HTTPStatus: http.StatusConflict, Err: errors.New("its request is still running; wait for its end")}
	}
	return map[string]string{"freed": id, "was": string(state)}, nil
}
