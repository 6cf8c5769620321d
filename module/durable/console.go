package durable

import (
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-retry/caddy-retry/module/durable/internal/console"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

// consoleHandler serves pages on which people find and mend deliveries and keys, without Caddy's admin API.
type consoleHandler struct {
	settings.Console

	pages *console.Console
}

func (*consoleHandler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.retry_console", New: func() caddy.Module { return new(consoleHandler) }}
}

func (h *consoleHandler) Provision(ctx caddy.Context) error {
	v, err := h.Compile()
	if err != nil {
		return err
	}
	app, err := appOf(ctx)
	if err != nil {
		return err
	}
	app.hasConsole, h.pages = true, console.New(v, app.operator, ctx.Logger())
	return observe.RegisterMetrics(ctx, "console", console.Collect)
}

func (h *consoleHandler) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	return h.pages.Serve(w, r)
}

var (
	_ caddyhttp.MiddlewareHandler = (*consoleHandler)(nil)
	_ caddy.Provisioner           = (*consoleHandler)(nil)
)
