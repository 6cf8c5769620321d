// Package module registers `transport retry`, its admin route and its subcommands with Caddy.
package module

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	tokens "github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddy-retry/caddy-retry/caddyfile"
	"github.com/caddy-retry/caddy-retry/module/config"
	"github.com/caddy-retry/caddy-retry/module/internal/command"
	"github.com/caddy-retry/caddy-retry/module/internal/failover"
	"github.com/caddy-retry/caddy-retry/module/internal/fallback"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
	"github.com/caddy-retry/caddy-retry/module/internal/replacers"
	"github.com/caddy-retry/caddy-retry/transport"
)

func init() {
	caddy.RegisterModule(new(Transport))
	observe.RegisterAdmin("retry", observe.TransportRoutes...)
	command.Register()
	fallback.Register()
}

// Transport retries failed requests to an upstream, when that is safe, around any other transport.
type Transport struct {
	config.Config

	inner     http.RoundTripper
	innerName string
	secure    bool

	values   *config.Values
	retrier  *transport.Transport
	checker  http.RoundTripper // for active health checks
	proxy    *failover.Proxy
	observer *observe.Observer
	disabled func() bool
	kept     lifecycle.Holder
}

// CaddyModule describes the module.
func (*Transport) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.reverse_proxy.transport.retry", New: func() caddy.Module { return new(Transport) }}
}

// UnmarshalCaddyfile reads the syntax that [caddyfile.Parse] describes.
func (t *Transport) UnmarshalCaddyfile(d *tokens.Dispenser) error {
	parsed, err := caddyfile.Parse(d)
	if err != nil {
		return err
	}
	t.Config, t.inner, t.innerName = parsed.Config, parsed.Transport, parsed.TransportName
	if t.inner == nil {
		t.inner, t.innerName = new(reverseproxy.HTTPTransport), "http"
	}
	return nil
}

// MarshalJSON writes the wrapped transport as it is now: reverse_proxy changes it after parsing.
func (t *Transport) MarshalJSON() ([]byte, error) {
	c := t.Config
	if t.innerName != "" && !reflect.DeepEqual(t.inner, new(reverseproxy.HTTPTransport)) {
		var warnings []caddyconfig.Warning
		c.TransportRaw = caddyconfig.JSONModuleObject(t.inner, "protocol", t.innerName, &warnings)
		if len(warnings) > 0 {
			return nil, errors.New(warnings[0].Message)
		}
	}
	return json.Marshal(c)
}

func (t *Transport) loadInner(ctx caddy.Context) (err error) {
	var module any
	if t.TransportRaw == nil {
		module, err = ctx.LoadModuleByID("http.reverse_proxy.transport.http", nil)
	} else {
		module, err = ctx.LoadModule(&t.Config, "TransportRaw")
	}
	if err != nil {
		return fmt.Errorf("transport: %w", err)
	}
	inner, sends := module.(http.RoundTripper)
	if _, nested := module.(*Transport); nested || !sends {
		return errors.New("transport: want another transport module, such as http")
	}
	t.inner = inner
	return nil
}

// Cleanup lets go of shared state. Requests in flight go on with what they have.
func (t *Transport) Cleanup() error {
	t.kept.Release()
	return nil
}

// RoundTrip sends a request until there is an outcome, or its next attempt is due at another upstream.
func (t *Transport) RoundTrip(req *http.Request) (res *http.Response, err error) {
	repl := replacers.From(req.Context())
	if req.Context().Value(caddyhttp.VarsCtxKey) == nil || repl == nil {
		return t.checker.RoundTrip(req)
	}
	trip, route := t.proxy.Trip(repl), t.keyed(repl, t.observer.EmptyKey)
	route.TLS, route.Proxied.Stopping, route.Proxied.Disabled = t.secure, lifecycle.Stopping(), t.disabled
	route.Proxied.Name = t.values.Policies.Name
	if err := trip.Address(req, &route); err != nil {
		return nil, err
	}
	flight := t.observer.Begin(req, route.Upstream)
	defer func() { flight.Answer(res) }()
	result := trip.Forward(t.retrier, req, route)
	if result.Handoff != nil {
		return nil, failover.ErrSelectAgain
	}

	observe.Publish(repl, result.Outcome)
	res, err = trip.OnExhausted(req, result)
	trip.EndUpload(req, res, result.Outcome)
	return res, err
}

var (
	_ caddy.Provisioner  = (*Transport)(nil)
	_ caddy.CleanerUpper = (*Transport)(nil)
	_ tokens.Unmarshaler = (*Transport)(nil)
	_ http.RoundTripper  = (*Transport)(nil)
)
