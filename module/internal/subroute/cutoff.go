package subroute

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/quic-go/quic-go/http3"
)

// CutOff ends a response that the routes are still copying.
func (r *Run) CutOff() {
	r.Answered()
	r.cutoff.cancel()
}

// Answered says that the routes have written their status. A hedge's connection may have hidden that a body is being read.
func (r *Run) Answered() { r.cutoff.inBody.Store(true) }

// WriteError is nil until the run's context has ended. From then on a writer returns it, to stop an endless response.
func (r *Run) WriteError() error {
	if err := r.cutoff.Context.Err(); err != nil {
		return quietBodyError{err}
	}
	return nil
}

// quietBodyError is the error of a response body that a run has ended.
//
// When a copy fails, reverse_proxy warns with the whole outgoing request: its query, and every credential that
// is not in Authorization or Cookie. The one failure that it logs only at debug is an HTTP/3 client's cancellation,
// so this error passes for that. Under a plain reverse_proxy nothing else works: the logged request is out of our
// reach, a read that waits for the upstream can only be failed, and HTTP/2 turns an early io.EOF into an error.
type quietBodyError struct{ error }

func (e quietBodyError) Unwrap() []error {
	return []error{e.error, &http3.Error{Remote: true, ErrorCode: http3.ErrCodeRequestCanceled}}
}

// Is matches reverse_proxy's private mark for a failure on the client's side.
func (quietBodyError) Is(target error) bool { return target.Error() == "writing" }

// Timeout and Temporary keep a deadline a [net.Error], by which Caddy picks 504.
func (e quietBodyError) Timeout() bool   { return errors.Is(e.error, context.DeadlineExceeded) }
func (e quietBodyError) Temporary() bool { return e.Timeout() }

// cutoffContext fails the read of a response body with a [quietBodyError]. HTTP/2 gives a body its context's
// Err, and ignores a cancel cause. If the context ends at any other time, Err is the usual one.
type cutoffContext struct {
	context.Context
	cancel context.CancelFunc
	// values has no link to the embedded context, by which derived ones would get their error past Err.
	values context.Context
	inBody atomic.Bool

	once sync.Once
	err  error
}

func (c *cutoffContext) start(parent context.Context) {
	c.Context, c.cancel = context.WithCancel(parent)
	c.values = context.WithoutCancel(parent)
}

func (c *cutoffContext) Value(key any) any { return c.values.Value(key) }

// AfterFunc spares a derived context a goroutine.
func (c *cutoffContext) AfterFunc(f func()) (stop func() bool) {
	return context.AfterFunc(c.Context, f)
}

func (c *cutoffContext) Err() error {
	if c.Context.Err() == nil {
		return nil
	}
	c.once.Do(func() {
		c.err = c.Context.Err()
		if c.inBody.Load() {
			c.err = quietBodyError{c.err}
		}
	})
	return c.err
}
