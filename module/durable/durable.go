// Package durable registers the Caddy modules that store: the app retry_store, the handlers
// retry_queue, retry_dedupe and retry_console, their admin routes, and the subcommands retry-queue, retry-keys and retry-store.
// It also gives shared limits their ledger.
package durable

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-retry/caddy-retry/module/durable/internal/subcommand"
	"github.com/caddy-retry/caddy-retry/module/internal/ledgers"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

func init() {
	caddy.RegisterModule(new(app))
	caddy.RegisterModule(new(queueHandler))
	caddy.RegisterModule(new(dedupeHandler))
	caddy.RegisterModule(new(consoleHandler))
	observe.RegisterAdmin(appName, adminRoutes()...)
	subcommand.Register()
	ledgers.Register(linkLedger)

	httpcaddyfile.RegisterGlobalOption(appName, parseStore)
	httpcaddyfile.RegisterHandlerDirective("retry_queue", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		handler := new(queueHandler)
		return handler, handler.Parse(h)
	})
	httpcaddyfile.RegisterHandlerDirective("retry_dedupe", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		handler := new(dedupeHandler)
		return handler, handler.UnmarshalCaddyfile(h.Dispenser)
	})
	httpcaddyfile.RegisterHandlerDirective("retry_console", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		handler := new(consoleHandler)
		return handler, handler.UnmarshalCaddyfile(h.Dispenser)
	})
	// Authentication may stand in a route block, so this follows those too. It comes before any handler that answers.
	httpcaddyfile.RegisterDirectiveOrder("retry_console", httpcaddyfile.After, "route")
	// These come before retry_fallback, which puts itself just before reverse_proxy, whichever package is set up first.
	httpcaddyfile.RegisterDirectiveOrder("retry_queue", httpcaddyfile.After, "metrics")
	httpcaddyfile.RegisterDirectiveOrder("retry_dedupe", httpcaddyfile.After, "metrics")
}

func parseStore(d *caddyfile.Dispenser, earlier any) (any, error) {
	var s settings.Store
	if err := s.UnmarshalCaddyfile(d); err != nil {
		return nil, err
	}
	if earlier != nil {
		return nil, d.Err("retry_store: given twice; there is one store")
	}
	return httpcaddyfile.App{Name: appName, Value: caddyconfig.JSON(s, nil)}, nil
}
