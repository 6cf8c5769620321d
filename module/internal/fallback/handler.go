// Package fallback is the handler retry_fallback, which tries one request at several targets.
package fallback

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"runtime"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/module/internal/jsonset"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
	"github.com/caddy-retry/caddy-retry/module/internal/subroute"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Register adds the handler, its directive and its admin route to Caddy.
func Register() {
	caddy.RegisterModule(new(Handler))
	observe.RegisterAdmin("retry_fallback", observe.ListRoute(StatusPath, Statuses))
	httpcaddyfile.RegisterHandlerDirective("retry_fallback", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		handler := new(Handler)
		return handler, handler.Parse(h)
	})
	httpcaddyfile.RegisterDirectiveOrder("retry_fallback", httpcaddyfile.Before, "reverse_proxy")
}

// Handler tries a request at one target after another: API keys of one provider, or different providers.
type Handler struct {
	settings.Fallback

	values  *settings.FallbackValues
	methods *policy.Set // says which are safe to repeat
	targets []*target
	counts  *handlerCounts
	retries *observe.Switch
	kept    lifecycle.Holder
	store   *replay.Store
	log     handlerLog
	turn    atomic.Uint64 // for the strategy rotate
	editing chan struct{} // bounds how many bodies json_set has in memory
}

type target struct {
	name   string
	index  int // among the handler's
	edits  []jsonset.Edit
	routes caddyhttp.Handler
	health *targetHealth
}

// stateKey tells handlers and targets apart by their whole configuration. Names alone would join two handlers
// that are both called "default", and would leave a new API key on the bench of the old one.
type stateKey struct {
	handler string
	digest  [sha256.Size]byte
}

// CaddyModule describes the module.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.retry_fallback", New: func() caddy.Module { return new(Handler) }}
}

// Provision sets up the targets, and joins the state that outlives a reload.
func (h *Handler) Provision(ctx caddy.Context) (err error) {
	if h.values, err = h.Compile(); err != nil {
		return err
	}
	if h.methods, err = policy.New(h.values.Transport.Policies); err != nil {
		return err
	}
	limits := h.values.Transport.Replay
	if err := replay.CheckDir(limits.Dir); err != nil {
		return err
	}
	h.log, h.editing = newHandlerLog(ctx.Logger(), h.values.Name), make(chan struct{}, runtime.GOMAXPROCS(0))
	name := h.values.Name
	h.counts = lifecycle.Keep(&h.kept, stateKey{name, lifecycle.Digest(h.Target)}, &handlerCounts{name: name})
	h.retries = observe.KeepSwitch(&h.kept, name)
	lifecycle.WatchForStop(ctx.Modules())
	h.store = replay.NewStore(replay.Limits(limits).WithDefaults(), h.counts.buffered, h.log.notKept)
	for i, written := range h.Target {
		health := &targetHealth{name: written.Name, handler: name, moves: map[reason]int64{}}
		t := &target{name: written.Name, index: i, health: lifecycle.Keep(&h.kept, stateKey{name, lifecycle.Digest(written)}, health)}
		if err := t.provision(ctx, written); err != nil {
			return fmt.Errorf("target %s: %w", t.name, err)
		}
		h.targets = append(h.targets, t)
	}
	return observe.RegisterMetrics(ctx, "fallback", collect)
}

func (t *target) provision(ctx caddy.Context, written settings.Target) (err error) {
	if t.edits, err = written.Edits(); err != nil {
		return err
	}
	t.routes, err = subroute.Provision(ctx, written.Routes.RawMessage, func(w http.ResponseWriter, r *http.Request) error {
		return r.Context().Value(t).(caddyhttp.Handler).ServeHTTP(w, r) // The scope has the next handler, so routes are compiled once.
	})
	return err
}

// Cleanup lets go of shared state. Requests in flight go on with what they have.
func (h *Handler) Cleanup() error {
	h.kept.Release()
	return nil
}

// ServeHTTP gives the client the answer of exactly one target, or a refusal of its own.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	x := &clientRequest{h: h, w: w, r: r, next: next, body: record(h.store, r), blame: blame{h: h}, idempotent: h.idempotent(r)}
	x.picker.begin(r.Context(), h)
	defer x.body.end()
	defer x.blame.endProbes()
	return x.serve()
}

func (h *Handler) idempotent(r *http.Request) bool {
	// Over HTTP/2 and HTTP/3 a WebSocket opens with CONNECT, which goes upstream as a GET.
	return h.methods.Idempotent(r) || r.Method == http.MethodConnect && (r.Header.Get(":protocol") == "websocket" || r.Proto == "websocket")
}

var (
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddy.CleanerUpper          = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
	_ json.Unmarshaler            = (*Handler)(nil)
)
