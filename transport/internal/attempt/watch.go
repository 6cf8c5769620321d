package attempt

import (
	"context"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/caddy-retry/caddy-retry/internal/wire"
)

// watch follows an attempt through the events of httptrace, and passes them on to the caller's own trace.
// It is the attempt's context, in which its trace stands in for the caller's.
type watch struct {
	context.Context
	cancel  context.CancelCauseFunc // nil if nothing can cut the attempt short
	trace   httptrace.ClientTrace
	callers *httptrace.ClientTrace

	monitor     wire.Monitor
	multiplexed atomic.Bool

	mu    sync.Mutex
	ended bool
}

var noTrace httptrace.ClientTrace

func (w *watch) attach(ctx context.Context) {
	w.Context, w.callers = ctx, httptrace.ContextClientTrace(ctx)
	if w.callers == nil {
		w.callers = &noTrace
	}
	w.trace = *w.callers
	w.trace.GetConn, w.trace.GotConn = w.getConn, w.gotConn
	if w.cancel != nil && w.callers.Got1xxResponse != nil {
		w.trace.Got1xxResponse = w.interim
	}
}

// traceKey is the private key under which httptrace looks for a trace. WithClientTrace would join
// ours to the caller's by reflection, at every attempt and with no way to mute it.
var traceKey = func() any {
	var spy keySpy
	httptrace.ContextClientTrace(&spy)
	return spy.key
}()

type keySpy struct {
	context.Context
	key any
}

func (s *keySpy) Value(key any) any {
	s.key = key
	return nil
}

func (w *watch) Value(key any) any {
	if key == traceKey {
		return &w.trace
	}
	return w.Context.Value(key)
}

func (w *watch) getConn(address string) {
	w.monitor.GetConn()
	if w.callers.GetConn != nil {
		w.callers.GetConn(address)
	}
}

func (w *watch) gotConn(info httptrace.GotConnInfo) {
	w.monitor.GotConn(info)
	if w.callers.GotConn != nil {
		w.callers.GotConn(info)
	}
}

// followHeaders tells HTTP/1 from its successors by the header fields that go out.
func (w *watch) followHeaders() {
	w.trace.WroteHeaderField = func(name string, values []string) {
		if strings.HasPrefix(name, ":") {
			w.multiplexed.Store(true)
		}
		w.monitor.WroteHeaderField(name, values)
		if w.callers.WroteHeaderField != nil {
			w.callers.WroteHeaderField(name, values)
		}
	}
}

// interim passes on a 1xx unless the attempt has been abandoned. A proxy writes it to its client,
// whose headers belong to the final response by then.
func (w *watch) interim(code int, header textproto.MIMEHeader) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		return context.Canceled
	}
	return w.callers.Got1xxResponse(code, header)
}

func (w *watch) end() {
	if w.cancel != nil {
		w.cancel(nil)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.ended = true
	}
}
