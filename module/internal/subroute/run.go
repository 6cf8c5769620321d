// Package subroute runs Caddy routes on behalf of a handler: a fallback's target, a queue's deliver, or all
// that follows retry_dedupe. It says what became of the request there, and can record the answer or cut it off.
package subroute

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"runtime/debug"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Provision sets up a list of routes. end gets the requests that none of them answers.
func Provision(ctx caddy.Context, list json.RawMessage, end caddyhttp.HandlerFunc) (caddyhttp.Handler, error) {
	var routes caddyhttp.RouteList
	if err := caddy.StrictUnmarshalJSON(list, &routes); err != nil {
		return nil, err
	}
	if err := routes.Provision(ctx); err != nil {
		return nil, err
	}
	return routes.Compile(end), nil
}

// Run is one pass of a request through some routes. `transport retry` reports its own attempts.
// A plain reverse_proxy reports nothing, so the run follows its connections through httptrace.
type Run struct {
	// Context is for the request that the routes get.
	Context context.Context

	cutoff  cutoffContext
	cancel  context.CancelCauseFunc
	tracker outcome.Tracker
	plain   wire.Monitor
	trace   httptrace.ClientTrace

	knowsAuth bool        // the request has not brought authMark with it
	hasLength atomic.Bool // what is going out has stated one, as a POST, PUT or PATCH does
}

// authMark is a header by which the GET of a forward_auth is known. It copies the request's key, but is safe to resend.
const authMark = "X-Forwarded-Method"

// Begin starts a run of a request with this header, for a handler to which the statuses in refusals
// mean "not carried out". End must follow.
func Begin(ctx context.Context, header http.Header, terms outcome.Terms, refusals []policy.StatusRange) *Run {
	r := new(Run)
	r.tracker.Open(ctx, terms, refusals)
	r.cutoff.start(ctx)
	ctx, r.cancel = context.WithCancelCause(&r.cutoff)
	r.trace = httptrace.ClientTrace{GetConn: r.getConn, GotConn: r.gotConn, GotFirstResponseByte: r.gotFirstResponseByte}
	if r.tracker.Terms().NoResend {
		r.plain.StopResends(nil, r.cancel)
		r.trace.WroteHeaderField, r.knowsAuth = r.wroteHeaderField, header[authMark] == nil
	}
	r.Context = httptrace.WithClientTrace(outcome.With(ctx, &r.tracker), &r.trace)
	return r
}

func (r *Run) getConn(string) {
	r.cutoff.inBody.Store(false)
	if r.tracker.Innermost() {
		r.plain.GetConn()
		r.tracker.Record(outcome.Evidence{Delivery: wire.Unreached})
	}
}

func (r *Run) gotConn(info httptrace.GotConnInfo) {
	if r.tracker.Innermost() {
		r.plain.GotConn(info)
		r.tracker.Connected()
	}
}

func (r *Run) wroteHeaderField(name string, values []string) {
	r.plain.WroteHeaderField(name, values)
	switch {
	case name == "Host", name == "Content-Length": // They go out in this order, and before any other.
		r.hasLength.Store(name == "Content-Length")
	case name == authMark && r.knowsAuth && !r.hasLength.Load():
		r.plain.AllowResend()
	}
}

func (r *Run) gotFirstResponseByte() {
	r.cutoff.inBody.Store(true)
	r.plain.GotFirstResponseByte()
}

// End cancels whatever is left of the run.
func (r *Run) End() {
	r.cancel(nil)
	r.cutoff.cancel()
	r.tracker.Close()
}

// PanicError is a panic in the routes.
type PanicError struct {
	Value any
	Stack []byte // nil if the routes only aborted their response, as reverse_proxy does when a body breaks off
}

func (p *PanicError) Error() string {
	if p.Stack == nil {
		return "the response broke off"
	}
	return fmt.Sprint("a handler failed: ", p.Value)
}

// Serve runs the routes, and returns a panic of theirs as a [*PanicError].
func Serve(routes caddyhttp.Handler, w http.ResponseWriter, req *http.Request) error {
	return catchPanic(func() error { return routes.ServeHTTP(w, req) })
}

func catchPanic(f func() error) (err error) {
	defer func() {
		switch value := recover(); value {
		case nil:
		case http.ErrAbortHandler:
			err = &PanicError{Value: value}
		default:
			err = &PanicError{value, debug.Stack()}
		}
	}()
	return f()
}

// Crash returns the panic behind an error from [Serve], unless there was none or it was only an abort.
func Crash(err error) *PanicError {
	if p, ok := errors.AsType[*PanicError](err); ok && p.Stack != nil {
		return p
	}
	return nil
}

// PassOn gives an error from [Serve] to the server as the routes would have: it panics if they did.
func PassOn(err error) error {
	if crash := Crash(err); crash != nil {
		panic(fmt.Sprintf("%v\n%s", crash.Value, crash.Stack))
	}
	if _, aborted := errors.AsType[*PanicError](err); aborted {
		panic(http.ErrAbortHandler)
	}
	return err
}
