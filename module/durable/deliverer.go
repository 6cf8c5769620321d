package durable

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/webhook"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
	"github.com/caddy-retry/caddy-retry/module/internal/subroute"
	"github.com/caddy-retry/caddy-retry/policy"
)

// deliverer makes a queue's attempts, by giving stored requests to its destination.
type deliverer struct {
	to            *destination
	server        *caddyhttp.Server
	timeout       time.Duration
	keepsExcerpts bool
	readLimit     int64 // of a response body: what is stored, or what a rule sees

	tracer *tracer
	counts *queueCounts
	logger *zap.Logger
}

// attemptKey finds the context of a queue's attempt, which ends only if the queue calls that off.
type attemptKey struct{}

func newDeliverer(ctx caddy.Context, v *settings.QueueValues, verifier *webhook.Verifier) (*deliverer, error) {
	server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if !ok {
		return nil, errors.New("retry_queue works only in a server of the http app")
	}
	to, err := newDestination(ctx, v, verifier, ctx.Logger().With(zap.String("name", v.Name)))
	if err != nil {
		return nil, err
	}
	return &deliverer{
		to: to, server: server, timeout: v.AttemptTimeout, keepsExcerpts: v.ShowContent, readLimit: max(v.MaxResponse, policy.DefaultInspectLimit),
		tracer: &tracer{ctx: ctx}, counts: countsOfQueue(v.Name), logger: ctx.Logger(),
	}, nil
}

func (c *deliverer) close() {
	c.tracer.close()
	c.to.close()
}

func (c *deliverer) send(attempt context.Context, request *queue.Request, terms outcome.Terms) queue.Outcome {
	ctx, cancel := context.WithTimeout(context.WithValue(attempt, attemptKey{}, attempt), c.timeout)
	defer cancel()
	terms.OneAttempt, terms.NoResend, terms.NoWait = true, true, true
	run := subroute.Begin(ctx, request.Header, terms, outcome.DefaultRefusals)
	defer run.End()
	answer := message.NewBuffer()
	w := run.Recorder(nil, answer, c.readLimit)
	body := &message.PatientBody{Content: request.Content, Request: run.Context}
	request.Content = body
	r, err := message.FromStored(run.Context, request, w, c.server)
	if err == nil {
		message.ExposeJSON(r, body)
		serve := caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error { return c.to.serve(w, r, request) })
		err = subroute.Serve(c.tracer.around(serve, request.Traceparent), w, r)
	}
	if crash := subroute.Crash(err); crash != nil {
		c.logger.Error("panic in deliver", zap.Error(crash), zap.ByteString("stack", crash.Stack))
	}
	o := outcomeOf(w.Result(err), err)
	if o.Response == nil && body.Stalled() { // The upstream has not had the whole request, and is not to blame.
		o.Hold = &outcome.Hold{ID: "store"}
	}
	if c.keepsExcerpts && o.Response != nil {
		o.Excerpt = message.Excerpt(o.Response)
	}
	o.Release = answer.Release
	return o
}

// outcomeOf is a run of deliver as the queue sees it.
func outcomeOf(result subroute.Recorded, err error) queue.Outcome {
	o := queue.Outcome{Response: result.Response, Hint: result.Hint}
	if result.HeldBack && result.Concluded <= outcome.Refused {
		o.Hold = &result.Hold
	}
	if o.Response != nil {
		if result.BrokeOff && !o.Response.Truncated {
			message.MarkBroken(o.Response)
		}
		return o
	}
	handler, _ := errors.AsType[caddyhttp.HandlerError](err)
	// A handler's error has an id and a place in Caddy's source, which its cause is without.
	o.Kind, o.Err = result.Kind, cmp.Or(handler.Err, err, context.Canceled)
	switch {
	case errors.Is(o.Err, webhook.ErrForbidden), errors.Is(o.Err, errNoAddress):
		o.Kind, o.Fatal = policy.KindRefused, queue.ForbiddenAddress
	case o.Kind == policy.KindStatus && handler.StatusCode != 0: // A handler has rejected it, or this is on_exhausted error.
		o.Response = &store.Response{Status: handler.StatusCode}
	case result.Overdue:
		o.Kind, o.Err = policy.KindTimeout, errors.New("no response within attempt_timeout")
	case o.Kind == "" && result.Level <= outcome.Refused: // The transport found no upstream.
		o.Kind = policy.KindRefused
	case o.Kind == "" || o.Kind == policy.KindStatus:
		o.Kind = policy.KindOther
	}
	return o
}

func (c *deliverer) observe(d *queue.Delivery, o queue.Outcome) {
	if !o.Unsent {
		c.counts.Attempts.Add(1)
	}
	if o.Paused != "" {
		c.logger.Warn("group is paused", zap.String("name", d.Queue), zap.String("group", d.Group), zap.String("id", d.ID),
			zap.String("reason", string(o.Paused)), zap.Int("status", d.LastStatus))
	}
	level, text := zap.DebugLevel, "delivery postponed"
	switch d.State {
	case queue.Delivered:
		c.counts.Delivered.Add(1)
		c.counts.TimeToDelivery.Observe(time.Since(d.AcceptedAt).Seconds())
		text = "delivered"
	case queue.Dead:
		c.counts.Dead.Add(1)
		level, text = zap.WarnLevel, "delivery is dead"
	case queue.Canceled:
		return
	default:
	}
	entry := c.logger.Check(level, text)
	if entry == nil {
		return
	}
	fields := []zap.Field{zap.String("name", d.Queue), zap.String("id", d.ID), zap.Int("attempts", d.Attempts), zap.String("reason", string(d.Reason))}
	if d.Group != "" {
		fields = append(fields, zap.String("group", d.Group))
	}
	switch {
	case o.Response == nil:
		fields = append(fields, zap.String("kind", string(o.Kind)), zap.String("error", o.Describe()))
	case errors.Is(o.Err, errNoRoute): // another handler's error may quote the request
		fields = append(fields, zap.Int("status", o.Response.Status), zap.Error(errNoRoute))
	default:
		fields = append(fields, zap.Int("status", o.Response.Status))
	}
	entry.Write(fields...)
}
