package durable

import (
	"fmt"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
	"github.com/caddy-retry/caddy-retry/policy"
)

// queueHandler stores a request, answers 202, and delivers it at least once, whatever crashes.
type queueHandler struct {
	settings.Queue

	acceptor  acceptor
	deliverer *deliverer
}

func (*queueHandler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.retry_queue", New: func() caddy.Module { return new(queueHandler) }}
}

func (h *queueHandler) Provision(ctx caddy.Context) error {
	v, err := h.Compile()
	if err != nil {
		return err
	}
	policies, err := policy.New(v.Policies)
	if err != nil {
		return err
	}
	a, err := appOf(ctx)
	if err != nil {
		return err
	}
	lifecycle.WatchForStop(ctx.Modules())
	counts := countsOfQueue(h.Name)
	if h.deliverer, err = newDeliverer(ctx, h.Deliver.RawMessage, v, counts); err != nil {
		return fmt.Errorf("deliver: %w", err)
	}
	h.acceptor = acceptor{app: a, values: v, counts: counts, queue: &queue.Queue{
		Name: h.Name, Policies: policies, Concurrency: int(v.Concurrency), MaxPending: v.MaxPending, MaxResponse: v.MaxResponse,
		MaxBytes: v.MaxBytes, Keep: v.Keep, KeepDead: v.KeepDead, StopOnDead: v.StopOnDead,
		Send: h.deliverer.send, Observe: h.deliverer.observe,
	}}
	logger := ctx.Logger().With(zap.String("name", h.Name))
	h.acceptor.orderBy, h.acceptor.uniqueBy = message.NewTemplate("order_by", v.OrderBy, logger), message.NewTemplate("unique_by", v.UniqueBy, logger)
	// One block gives several handlers if its site has several ports, or it is imported twice.
	if twin := a.queues[h.Name]; twin != nil && lifecycle.Digest(twin.Queue) != lifecycle.Digest(h.Queue) {
		return fmt.Errorf("name: two different queues are called %q; give each its own name", h.Name)
	}
	a.queues[h.Name], a.config.queues[h.Name] = h, h.acceptor.queue
	return nil
}

func (h *queueHandler) Cleanup() error {
	if h.deliverer != nil {
		h.deliverer.tracer.close()
	}
	return nil
}

func (h *queueHandler) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	parameter, id := questionIn(r)
	switch {
	case parameter == "" && !onlyReads(r.Method):
		return h.acceptor.accept(w, r)
	case parameter == "" || r.Method == http.MethodOptions:
		return h.deliverer.routes.ServeHTTP(w, r)
	case !onlyReads(r.Method):
		w.Header().Set("Allow", "GET, HEAD")
		return notAQuestion.Write(w, r)
	}
	return h.acceptor.answer(w, r, parameter, id)
}

var (
	_ caddyhttp.MiddlewareHandler = (*queueHandler)(nil)
	_ caddy.Provisioner           = (*queueHandler)(nil)
	_ caddy.CleanerUpper          = (*queueHandler)(nil)
)
