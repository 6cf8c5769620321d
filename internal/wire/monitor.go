package wire

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"syscall"
)

// Stage is how far the events of httptrace show a round trip to have got.
type Stage int32

// The stages.
const (
	Unseen     Stage = iota // no event came; some transports fire none
	Connecting              // it has asked for a connection, and never had one
	Connected
	Reconnecting // net/http has given up a connection, and asked for another to resend on
)

// ErrReset stands for a broken connection whose own error net/http has not passed on.
var ErrReset error = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}

// Monitor takes the events of httptrace that its methods are named for. The zero value has seen none.
//
// It can also stop a resend. If a reused HTTP/1 connection breaks before the response, net/http sends a request
// again when that has an idempotency key and no body, whatever its method. No option turns that off.
type Monitor struct {
	stage atomic.Int32

	cancel context.CancelCauseFunc // nil unless a resend is to be stopped
	keyed  atomic.Bool
	reused atomic.Bool
	// resendable is true from when HTTP/1 writes to a reused connection until the request shows a body or gets an answer.
	// HTTP/2 and HTTP/3 resend only what the upstream has declined.
	resendable atomic.Bool
	stopped    atomic.Bool
}

// HasKey reports a header for which net/http takes any request to be safe to repeat.
func HasKey(header http.Header) bool {
	return header["Idempotency-Key"] != nil || header["X-Idempotency-Key"] != nil
}

// StopResends makes the round trip fail with [ErrReset] in place of a resend. cancel must end its context.
// A key that is not in header yet is noticed as it goes out.
func (m *Monitor) StopResends(header http.Header, cancel context.CancelCauseFunc) {
	m.cancel = cancel
	m.keyed.Store(HasKey(header))
}

// Stage is how far the events so far show the request to have got.
func (m *Monitor) Stage() Stage { return Stage(m.stage.Load()) }

// GetConn comes before each connection, and so before a resend.
func (m *Monitor) GetConn() {
	switch {
	case m.stage.CompareAndSwap(int32(Unseen), int32(Connecting)):
	case m.cancel != nil && m.keyed.Load() && m.resendable.Load():
		m.stopped.Store(true) // The stage stays, since a failed dial would now prove nothing.
		m.cancel(ErrReset)
	default:
		m.stage.CompareAndSwap(int32(Connected), int32(Reconnecting))
	}
}

// GotConn closes the connection of a resend, because HTTP/1 writes before it looks at its context.
// HTTP/2 does look first, and its connection is shared.
func (m *Monitor) GotConn(info httptrace.GotConnInfo) {
	m.stage.Store(int32(Connected))
	m.reused.Store(info.Reused)
	m.resendable.Store(false)
	if !m.stopped.Load() || info.Conn == nil {
		return
	}
	if secure, ok := info.Conn.(*tls.Conn); !ok || secure.ConnectionState().NegotiatedProtocol != "h2" {
		_ = info.Conn.Close()
	}
}

// WroteHeaderField tells what kind of request has gone out.
func (m *Monitor) WroteHeaderField(name string, values []string) {
	switch name {
	case "Idempotency-Key", "X-Idempotency-Key":
		m.keyed.Store(true)
	case "Host": // which only HTTP/1 has, and writes first
		m.resendable.Store(m.reused.Load())
	case "Transfer-Encoding":
		m.resendable.Store(false)
	case "Content-Length":
		if len(values) > 0 && values[0] != "0" {
			m.resendable.Store(false)
		}
	}
}

// AllowResend is for a request that is going out, and is known to change nothing.
func (m *Monitor) AllowResend() { m.resendable.Store(false) }

// GotFirstResponseByte ends the risk of a resend.
func (m *Monitor) GotFirstResponseByte() { m.resendable.Store(false) }
