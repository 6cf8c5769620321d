package fallback_test

import (
	"net/http"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

// faultyHandler is the directive refuse_and_crash. The Caddy under test has it, since that is this binary.
type faultyHandler struct{}

func init() {
	caddy.RegisterModule(faultyHandler{})
	httpcaddyfile.RegisterHandlerDirective("refuse_and_crash", func(httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		return faultyHandler{}, nil
	})
	httpcaddyfile.RegisterDirectiveOrder("refuse_and_crash", httpcaddyfile.Before, "respond")
}

func (faultyHandler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.refuse_and_crash", New: func() caddy.Module { return new(faultyHandler) }}
}

func (faultyHandler) ServeHTTP(w http.ResponseWriter, _ *http.Request, _ caddyhttp.Handler) error {
	w.WriteHeader(http.StatusTooManyRequests)
	panic("a fault in a handler")
}

func TestACrashInATargetThatWasLeftIsNotHidden(t *testing.T) {
	t.Parallel()
	crashing := config(fallback("", "refuse_and_crash", "respond b"))
	crashing.Global = "log {\nexclude http.stdlib\n}" // A logged panic would fail the test.
	assert.Error(t, caddytest.Start(t, crashing).Call("GET", "/").Err)
}
