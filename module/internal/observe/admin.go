package observe

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
)

// RegisterAdmin adds routes to Caddy's admin API, as the module admin.api.<name>. Call it from init.
func RegisterAdmin(name string, routes ...caddy.AdminRoute) {
	caddy.RegisterModule(&adminModule{caddy.ModuleID("admin.api." + name), routes})
}

type adminModule struct {
	id     caddy.ModuleID
	routes []caddy.AdminRoute
}

var _ caddy.AdminRouter = (*adminModule)(nil)

func (m *adminModule) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: m.id, New: func() caddy.Module { return m }}
}

func (m *adminModule) Routes() []caddy.AdminRoute { return m.routes }

// AdminRoute answers with JSON. Its pattern is one or more methods and then a path, as "GET POST /retry/switch".
// An error that is no [caddy.APIError] gives a 503.
func AdminRoute[T any](pattern string, answer func(*http.Request) (T, error)) caddy.AdminRoute {
	words := strings.Fields(pattern)
	methods, path := words[:len(words)-1], words[len(words)-1]
	return caddy.AdminRoute{Pattern: path, Handler: caddy.AdminHandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		if !slices.Contains(methods, r.Method) {
			w.Header().Set("Allow", strings.Join(methods, ", "))
			return caddy.APIError{HTTPStatus: http.StatusMethodNotAllowed, Err: errors.New("method not allowed; use " + strings.Join(methods, " or "))}
		}
		value, err := answer(r)
		if err == nil {
			return WriteJSON(w, http.StatusOK, value)
		}
		if _, hasStatus := errors.AsType[caddy.APIError](err); hasStatus {
			return err
		}
		return caddy.APIError{HTTPStatus: http.StatusServiceUnavailable, Err: err}
	})}
}

// ListRoute answers a GET with what this process knows, which cannot fail.
func ListRoute[T any](path string, list func() []T) caddy.AdminRoute {
	return AdminRoute("GET "+path, func(*http.Request) ([]T, error) { return list(), nil })
}

// WriteJSON answers with a value that must not be cached.
func WriteJSON[T any](w http.ResponseWriter, status int, value T) error {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	return json.NewEncoder(w).Encode(value)
}

// TransportRoutes serve the recent retries at each upstream, the switch that turns them off, and how the credentials stand.
var TransportRoutes = []caddy.AdminRoute{
	ListRoute(UpstreamsPath, Upstreams), AdminRoute("GET POST "+SwitchPath, serveSwitch), ListRoute(CredentialsPath, Credentials),
}
