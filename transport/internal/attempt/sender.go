package attempt

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream"
)

// Config is what the attempts of all requests have in common.
type Config struct {
	Base http.RoundTripper
	// Cancellable says that a round trip of Base returns as soon as its context ends.
	Cancellable bool
	Timeout     time.Duration // 0 for none
	Header      string        // carries the attempt's number, unless empty
	// IdleTimeout is for the response body; 0 for none.
	IdleTimeout time.Duration
	// Context, if set, returns ctx with values added for one attempt, or nil.
	Context func(ctx context.Context, number int) context.Context
}

// Sender makes the attempts of one request.
type Sender struct {
	*Config
	Upload Upload
	Made   int

	silent atomic.Bool // the latest attempt timed out on a connection that other attempts could be given
}

// Order asks for an attempt.
type Order struct {
	Request *http.Request
	Permit  upstream.Permit
	TLS     bool
	Vacant  bool      // there is no upstream
	Cutoff  time.Time // from the total timeout, or zero
	Hedger  Hedger    // nil for no hedge
}

// Send returns when there is an outcome. Of a hedged pair it returns the one that counts, and has ended the other.
func (s *Sender) Send(o Order) *Attempt {
	if s.silent.Swap(false) {
		s.CloseIdleConnections()
	}
	var a *Attempt
	switch err := s.getReady(&o); {
	case err != nil:
		a = s.unsent(&o, err)
	case s.Timeout > 0 || !o.Cutoff.IsZero() || o.Hedger != nil:
		a = s.race(o)
	default:
		a = s.prepare(&o, o.Permit, s.Upload.next(), false)
		defer a.releaseUnlessFinished()
		res, err := s.Base.RoundTrip(&a.req)
		a.finish(o.Request.Context(), o.TLS, res, err)
	}
	a.watchForSilence()
	return a
}

// getReady fails if the attempt has no upstream, or no token within the time that it has.
func (s *Sender) getReady(o *Order) error {
	if o.Vacant {
		return ErrNoUpstream
	}
	if !o.Permit.Credential.Pending() {
		return nil
	}
	ctx, deadline := o.Request.Context(), o.Cutoff
	if s.Timeout > 0 {
		deadline = Earlier(deadline, time.Now().Add(s.Timeout))
	}
	if !deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	if err := o.Permit.Credential.Await(ctx); err != nil {
		return cmp.Or(o.Request.Context().Err(), err)
	}
	return nil
}

// unsent is an attempt that fails as a refused connection does.
func (s *Sender) unsent(o *Order, err error) *Attempt {
	s.Made++
	a := &Attempt{Err: err, Kind: policy.KindRefused, Delivery: wire.Unreached, Permit: o.Permit, sender: s, body: s.Upload.next()}
	a.body.close()
	return a
}

// releaseUnlessFinished is for a panic in the base transport.
func (a *Attempt) releaseUnlessFinished() {
	if a.Kind == "" {
		a.release()
	}
}

// leaveConnection closes an HTTP/2 connection that may have gone silent, unless other requests are on it.
// HTTP/1 closes its own. The stream takes a moment to go, so this is done later, and again before a retry.
func (s *Sender) leaveConnection() {
	s.silent.Store(true)
	time.AfterFunc(streamEnd, s.CloseIdleConnections)
}

const streamEnd = 20 * time.Millisecond

// CloseIdleConnections passes on the call, if the base transport takes it.
func (c *Config) CloseIdleConnections() {
	if base, ok := c.Base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

// prepare numbers the next attempt and builds its request. A raced one may be abandoned at any point.
func (s *Sender) prepare(o *Order, permit upstream.Permit, body sentBody, raced bool) *Attempt {
	s.Made++
	a := &Attempt{Permit: permit, url: *o.Request.URL, body: body, sender: s, cutoff: o.Cutoff}
	ctx := o.Request.Context()
	resendable := s.Upload.Absent() && !IsReadOnly(o.Request.Method) && wire.HasKey(o.Request.Header)
	if raced || resendable {
		a.began = time.Now()
		ctx, a.watch.cancel = context.WithCancelCause(ctx)
	}
	if resendable {
		a.watch.monitor.StopResends(o.Request.Header, a.watch.cancel)
	}
	if s.Context != nil {
		if own := s.Context(ctx, s.Made); own != nil {
			ctx = own
		}
	}
	a.watch.attach(ctx)
	if resendable || s.Timeout > 0 || !o.Cutoff.IsZero() {
		a.watch.followHeaders()
	}

	a.req = *o.Request.WithContext(&a.watch)
	a.req.URL = &a.url
	a.req.Body, a.req.Trailer = body.ReadCloser, body.trailer
	a.req.GetBody = nil    // with it, net/http would resend without our counting
	if a.req.Body == nil { // a request that was handed back may still state that of a body which was found empty
		a.req.ContentLength = 0
	}
	if s.Header != "" || permit.Credential != nil { // The caller's header may be logged, so it never gets a credential.
		a.req.Header = make(http.Header, len(o.Request.Header)+2)
		maps.Copy(a.req.Header, o.Request.Header)
	}
	if permit.Credential != nil {
		permit.Credential.Apply(a.req.Header)
	}
	if s.Header != "" {
		a.req.Header.Set(s.Header, strconv.Itoa(s.Made))
	}
	return a
}

// IsReadOnly reports a method that has no side effects.
func IsReadOnly(method string) bool {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY":
		return true
	}
	return false
}
