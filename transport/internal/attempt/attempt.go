// Package attempt makes one round trip, or a hedged pair of them: its request, its timeouts, the kind
// of its error, and the holding of its response.
package attempt

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/lookahead"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream"
)

// Attempt is one round trip. Whoever gets one ends it, with Drop or HandOn.
type Attempt struct {
	Response *http.Response
	Err      error
	Kind     policy.Kind
	Delivery wire.Delivery
	Overdue  bool // the total timeout ended it, so nothing may follow
	Hedge    bool // it was started beside a slow one
	Permit   upstream.Permit
	// BeforeContent says that it is an event stream which was held up to its first content, or failed before then.
	BeforeContent bool

	// It has its own request and URL, because Caddy's transport writes to them. The header is the caller's.
	req   http.Request
	url   url.URL
	body  sentBody
	watch watch

	sender *Sender
	began  time.Time
	cutoff time.Time // from the total timeout, or zero

	ahead *lookahead.Body // Response.Body, once its start has been read

	released atomic.Bool
	unwatch  func() bool // stops waiting for the request's context to end, or is nil
}

// Broken stands for an attempt whose response broke off after it was handed on.
func Broken(err error) *Attempt { return &Attempt{Err: err, Kind: policy.KindTruncated} }

// ErrNoUpstream is the failure of an attempt that had nowhere to go.
var ErrNoUpstream = errors.New("no upstreams available")

// Status is that of the response, or 0.
func (a *Attempt) Status() int {
	if a.Response == nil {
		return 0
	}
	return a.Response.StatusCode
}

// finish takes what the base transport returned. The context is the request's, not the attempt's.
func (a *Attempt) finish(ctx context.Context, secure bool, res *http.Response, err error) {
	switch {
	case err != nil:
		a.Kind, a.Delivery = wire.Classify(err, a.watch.monitor.Stage())
		if a.Kind == policy.KindTLS && !secure {
			a.Kind = policy.KindRefused
		}
		if a.Kind == policy.KindTimeout && (a.multiplexed() || strings.HasPrefix(err.Error(), "http2: ")) {
			a.sender.leaveConnection()
		}
		a.Err = ownError(ctx, err)
	case res == nil:
		a.Err, a.Kind = errors.New("the base transport returned neither a response nor an error"), policy.KindOther
	default:
		if res.Body == nil {
			res.Body = http.NoBody
		}
		a.Response, a.Kind = res, policy.KindStatus
	}
}

// ownError replaces a cancellation that is not this request's. net/http can give a request that of another
// which shared its connection or its dial, and a proxy would take that to mean that the client has left.
func ownError(ctx context.Context, err error) error {
	if ctx.Err() == nil && (errors.Is(err, context.Canceled) || strings.Contains(err.Error(), "operation was canceled")) {
		return wire.ErrReset
	}
	return err
}

// deadline is when the attempt times out as things stand, or zero. Waiting for the client's bytes puts that off.
func (a *Attempt) deadline() time.Time {
	if a.sender.Timeout == 0 {
		return a.cutoff
	}
	return Earlier(a.cutoff, a.began.Add(a.sender.Timeout+a.body.starved()))
}

// nearly is close enough to a deadline. One that moves on while the client is slow is never quite reached.
const nearly = time.Millisecond

// multiplexed reports a connection that outlasts a failed attempt.
func (a *Attempt) multiplexed() bool {
	return a.watch.multiplexed.Load() || a.Response != nil && a.Response.ProtoMajor > 1
}

// expire makes a timeout the attempt's outcome.
func (a *Attempt) expire() {
	if a.multiplexed() {
		a.sender.leaveConnection()
	}
	a.closeResponse()
	a.Kind, a.Err = policy.KindTimeout, errAttemptTimeout
	a.Overdue = !a.cutoff.IsZero() && !time.Now().Before(a.cutoff)
	if a.Overdue {
		a.Err = errTotalTimeout
	}
}

// Earlier takes the zero time as never.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func (a *Attempt) closeResponse() {
	if a.Response != nil {
		_ = a.Response.Body.Close()
		a.Response, a.ahead = nil, nil
	}
}

// release may be called more than once, from any goroutine.
func (a *Attempt) release() {
	a.watch.end()
	a.body.abort()
	if !a.released.Swap(true) {
		a.Permit.Release()
	}
}

// Drop ends an attempt whose response, if it has one, nobody will see.
func (a *Attempt) Drop() {
	a.closeResponse()
	a.release()
}

// Drain reads the start of a response that will be dropped, so that its connection can be used again.
func (a *Attempt) Drain(ctx context.Context, limit time.Duration) {
	const drainBytes = 256 << 10
	res := a.Response
	if res == nil || res.Body == http.NoBody || res.Close || res.ContentLength > drainBytes || res.ProtoMajor > 1 {
		return // there is no connection to save, or closing the body does not harm it
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = io.CopyN(io.Discard, res.Body, drainBytes)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	case <-ctx.Done():
	}
}

// HandOn returns the response. Closing its body ends the attempt.
func (a *Attempt) HandOn() *http.Response {
	res := a.Response
	if a.Permit.HoldsSlot() { // a slot that is lost is lost for good, and Caddy leaves some bodies unclosed
		a.unwatch = context.AfterFunc(a.watch.Context, a.release)
	}
	if res.StatusCode != http.StatusSwitchingProtocols {
		res.Body = &handedBody{res.Body, a}
	} else if conn, ok := res.Body.(io.ReadWriteCloser); ok && a.Permit.HoldsSlot() { // otherwise it keeps all its methods
		res.Body = &tunnel{handedBody{conn, a}, conn}
	}
	return res
}

type handedBody struct {
	io.ReadCloser
	attempt *Attempt
}

func (b *handedBody) Close() error {
	if b.attempt.unwatch != nil {
		b.attempt.unwatch()
	}
	defer b.attempt.release()
	return b.ReadCloser.Close()
}

// tunnel is the body of a 101, which is the connection.
type tunnel struct {
	handedBody
	io.Writer
}

// CloseWrite lets a proxy pass on the end of one direction.
func (t *tunnel) CloseWrite() error {
	if conn, ok := t.Writer.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

// timeoutError is a [net.Error] itself, since callers test for one without unwrapping.
type timeoutError string

const (
	errAttemptTimeout timeoutError = "no response within the attempt timeout"
	errTotalTimeout   timeoutError = "no response within the total timeout"
)

func (e timeoutError) Error() string { return string(e) }
func (timeoutError) Timeout() bool   { return true }
func (timeoutError) Temporary() bool { return true }
