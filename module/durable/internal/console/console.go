// Package console is the pages of retry_console. They differ only by their query, since a handler cannot see its matcher:
//
//	?                                   the overview
//	?queue=<name>&<filter>              a queue; with confirm=<action>, the question before an action on all that the filter finds
//	?queue=<name>&view=groups           its groups
//	?queue=<name>&id=<id>               a delivery
//	?keys=<name>                        idempotency keys; with id=<id>, one of them
//
// A POST to a page's address does what its form's field `action` says, and redirects to the page that shows the result.
package console

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

// Opener gives an operator who writes to this log. The store stays open until release.
type Opener func(context.Context, *zap.Logger) (_ *operate.Operator, release func(), err error)

// Console is one configured retry_console.
type Console struct {
	values *settings.ConsoleValues
	user   *message.Template
	open   Opener

	logger    *zap.Logger
	throttled *zap.Logger // for what anybody can cause
}

// New takes the checked options.
func New(v *settings.ConsoleValues, open Opener, logger *zap.Logger) *Console {
	return &Console{
		values: v, user: message.NewTemplate("user", v.User, logger), open: open,
		logger: logger, throttled: (&observe.Throttle{Interval: 10 * time.Second, Burst: 5}).Wrap(logger),
	}
}

var refusals atomic.Int64

// Collect gives the metric of all consoles.
func Collect(scrape observe.Scrape) {
	scrape.Counter("console_refused_total", "Requests to a console that got 403 for their user, their origin or read_only.", refusals.Load())
}

// Serve answers a request with a page, or with a redirect to one. Its error is the client's connection's, or a fault in a template.
func (c *Console) Serve(w http.ResponseWriter, r *http.Request) error {
	user, _ := c.user.Fill(r)
	v := &pageVisit{w: w, r: r, open: c.open, log: c.logger.With(zap.String("user", user)), frame: frame{Now: time.Now(), ReadOnly: c.values.ReadOnly}}
	setHeaders(w.Header())
	if user == "" || !slices.Contains(c.values.Allow, user) {
		c.noteRefusal(user, "the user is not in allow")
		return render(v, http.StatusForbidden, "forbidden", "Not allowed", store.Text(user))
	}
	v.frame.User = user
	switch r.Method {
	case http.MethodGet, http.MethodHead:
		return v.serve(v.show)
	case http.MethodPost:
	default:
		w.Header().Set("Allow", "GET, HEAD, POST")
		return v.fail(http.StatusMethodNotAllowed, "The console takes only GET and POST.")
	}
	if err := http.NewCrossOriginProtection().Check(r); err != nil {
		c.noteRefusal(user, "the request comes from another site")
		return v.fail(http.StatusForbidden, "This request has come from another site, so nothing was changed.")
	}
	if c.values.ReadOnly {
		c.noteRefusal(user, "read_only")
		return v.fail(http.StatusForbidden, "This console is read-only, so nothing was changed.")
	}
	return v.serve(v.act)
}

func (c *Console) noteRefusal(user, reason string) {
	refusals.Add(1)
	c.throttled.Warn("console request is refused", zap.String("user", store.Text(user)), zap.String("reason", reason))
}

// explain gives the status and the words for an error of an operator's methods.
func explain(err error) (status int, words string) {
	if refusal, ok := errors.AsType[caddy.APIError](err); ok {
		return refusal.HTTPStatus, sentence(err.Error())
	}
	if errors.Is(err, operate.ErrNoStore) {
		return http.StatusNotFound, "There is no store here, since no retry_queue or retry_dedupe is configured."
	}
	return http.StatusServiceUnavailable, "The store has failed: " + err.Error() + "."
}
