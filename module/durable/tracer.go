package durable

import (
	"context"
	"net/http"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/tracing"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"
)

// tracer gives each attempt at a request that was traced a trace of its own, linked to that request's.
// Caddy's exporter can be reached only through its tracing handler, so the first such attempt sets one up.
type tracer struct {
	ctx     caddy.Context
	once    sync.Once
	handler *tracing.Tracing
}

// around returns routes with the trace that an attempt at a request with this traceparent is to have, if any.
func (t *tracer) around(routes caddyhttp.Handler, traceparent string) caddyhttp.Handler {
	accepted := trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": traceparent}))
	if !accepted.IsSampled() {
		return routes
	}
	t.once.Do(t.open)
	if t.handler == nil {
		return routes
	}
	linked := caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		span := trace.SpanFromContext(r.Context())
		span.AddLink(trace.Link{SpanContext: accepted})
		span.SetAttributes(attribute.String("retry.attempt", r.Header.Get("Retry-Attempt")))
		return routes.ServeHTTP(w, r)
	})
	return caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		r.Header.Del("Traceparent")
		return t.handler.ServeHTTP(w, r, linked)
	})
}

func (t *tracer) open() {
	handler := &tracing.Tracing{SpanName: "retry_queue attempt"}
	if err := handler.Provision(t.ctx); err != nil {
		t.ctx.Logger().Error("attempts are not traced", zap.Error(err))
		return
	}
	t.handler = handler
}

func (t *tracer) close() {
	t.once.Do(func() {})
	if t.handler != nil {
		_ = t.handler.Cleanup()
	}
}
