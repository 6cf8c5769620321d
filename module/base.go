package module

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

// base makes one attempt with the wrapped transport.
type base struct {
	inner    http.RoundTripper
	observer *observe.Observer
}

func (b *base) RoundTrip(req *http.Request) (*http.Response, error) {
	sent := time.Now()
	res, err := observe.Traced(b.inner, req)
	if res != nil {
		b.observer.Answered(req, sent, res.StatusCode)
	}
	if dial, ok := errors.AsType[reverseproxy.DialError](err); ok {
		return nil, newDialError(req.Context(), err.Error(), dial)
	}
	return res, err
}

// ReturnsWhenCancelled is for [proxied.IsCancellable]. Caddy's FastCGI transport, for one, does not.
func (b *base) ReturnsWhenCancelled() bool {
	_, ok := b.inner.(*reverseproxy.HTTPTransport)
	return ok
}

// CloseIdleConnections lets a retry leave a silent connection behind.
func (b *base) CloseIdleConnections() {
	if inner, ok := b.inner.(*reverseproxy.HTTPTransport); ok {
		inner.Transport.CloseIdleConnections()
	}
}

// dialError replaces Caddy's, which hides its cause and which reverse_proxy takes as leave to
// send the request again, with whatever is left of its body.
type dialError struct {
	text  string
	cause *net.OpError
}

func newDialError(ctx context.Context, text string, dial reverseproxy.DialError) error {
	cause := &net.OpError{Op: "dial", Err: errors.New(dial.Error())}
	if ctx.Err() != nil {
		cause.Err = ctx.Err()
	} else if strings.Contains(dial.Error(), ": lookup ") {
		cause.Err = &net.DNSError{Err: dial.Error()}
	}
	return &dialError{text, cause}
}

func (e *dialError) Error() string { return e.text }
func (e *dialError) Unwrap() error { return e.cause }
