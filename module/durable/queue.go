package durable

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/internal/webhook"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
	"github.com/caddy-retry/caddy-retry/policy"
)

// queueHandler stores a request, answers 202, and delivers it at least once, whatever crashes.
type queueHandler struct {
	settings.Queue

	acceptor   acceptor
	deliverers []*deliverer // of the queue, and of its notices
}

func (*queueHandler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.retry_queue", New: func() caddy.Module { return new(queueHandler) }}
}

func (h *queueHandler) Provision(ctx caddy.Context) error {
	v, err := h.Compile()
	if err != nil {
		return err
	}
	app, err := appOf(ctx)
	if err != nil {
		return err
	}
	lifecycle.WatchForStop(ctx.Modules())
	logger := ctx.Logger().With(zap.String("name", h.Name))
	h.acceptor = acceptor{
		app: app, values: v, counts: countsOfQueue(h.Name),
		orderBy: message.NewTemplate("order_by", v.OrderBy, logger), uniqueBy: message.NewTemplate("unique_by", v.UniqueBy, logger),
		groupBy:   message.NewTemplate("group_by", cmp.Or(v.Groups, new(settings.GroupValues)).Placeholder, logger),
		labels:    message.NewLabeller(v.Labels, logger),
		throttled: (&observe.Throttle{Interval: 10 * time.Second, Burst: 5}).Wrap(logger),
	}
	a := &h.acceptor
	if a.verifier, err = newVerifier(v.Verify); err != nil {
		return fmt.Errorf("verify: %w", err)
	}
	a.queue, a.to, err = h.addQueue(ctx, v, a.verifier)
	if err != nil || v.Notify == nil {
		return err
	}
	if err := h.addNotices(ctx, v.Notify); err != nil {
		return fmt.Errorf("notify: %w", err)
	}
	return nil
}

// addQueue gives the app a queue to deliver.
func (h *queueHandler) addQueue(ctx caddy.Context, v *settings.QueueValues, verifier *webhook.Verifier) (*queue.Queue, *destination, error) {
	// One block gives several handlers if its site has several ports, or it is imported twice.
	app := h.acceptor.app
	if twin := app.queues[v.Name]; twin != nil && lifecycle.Digest(twin.Queue) != lifecycle.Digest(h.Queue) {
		return nil, nil, fmt.Errorf("name: two different queues are called %q; give each its own name", v.Name)
	}
	policies, err := policy.New(v.Policies)
	if err != nil {
		return nil, nil, err
	}
	d, err := newDeliverer(ctx, v, verifier)
	if err != nil {
		return nil, nil, err
	}
	h.deliverers = append(h.deliverers, d)
	q := &queue.Queue{
		Name: v.Name, Policies: policies, Concurrency: int(v.Concurrency), MaxPending: v.MaxPending, MaxResponse: v.MaxResponse,
		MaxBytes: v.MaxBytes, Keep: v.Keep, KeepDead: v.KeepDead, StopOnDead: v.StopOnDead,
		Send: d.send, Observe: d.observe,
	}
	if g := v.Groups; g != nil {
		q.Groups = &queue.Groups{
			Concurrency: int(g.Concurrency), MaxPending: g.MaxPending, PauseOn: g.PauseOn, PauseAfter: g.PauseAfter, LongestAttempt: v.AttemptTimeout,
		}
	}
	app.queues[v.Name], app.config.queues[v.Name] = h, q
	app.queueViews[v.Name] = operate.QueueView{Labels: h.labelNames(), ShowContent: v.ShowContent, PrivateHeaders: v.PrivateHeaders()}
	return q, d.to, nil
}

// labelNames are those that the queue's deliveries may have, and so its notices.
func (h *queueHandler) labelNames() []string {
	names := slices.Sorted(maps.Keys(h.Label))
	if h.acceptor.verifier != nil && !slices.Contains(names, eventLabel) {
		names = append(names, eventLabel)
	}
	return names
}

func (h *queueHandler) addNotices(ctx caddy.Context, v *settings.NotifyValues) error {
	q, to, err := h.addQueue(ctx, v.Queue, nil)
	if err != nil {
		return err
	}
	counts := countsOfQueue(q.Name)
	notices := &queue.Notices{
		Queue:  q,
		Wanted: func(notice *queue.Request) bool { return to.hasAddress(notice.Placeholders) },
		Stored: func() { counts.Accepted.Add(1) },
	}
	for _, event := range v.Events {
		notices.Events = append(notices.Events, queue.Event(event))
	}
	h.acceptor.queue.Notices, h.acceptor.notices = notices, to
	return nil
}

func (h *queueHandler) Cleanup() error {
	for _, d := range h.deliverers {
		d.close()
	}
	return nil
}

func (h *queueHandler) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	parameter, id := questionIn(r)
	switch {
	case parameter == "" && !onlyReads(r.Method):
		return h.acceptor.accept(w, r)
	case parameter == "" || r.Method == http.MethodOptions:
		return h.acceptor.to.passThrough(w, r)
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
