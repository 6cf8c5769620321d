package attempt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/media"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/lookahead"
)

const errNoContent timeoutError = "the event stream had no content within the first event timeout"

// IsEventStream reports a successful response with server-sent events, which may be held back.
func (a *Attempt) IsEventStream() bool {
	res := a.Response
	return res != nil && res.StatusCode < http.StatusMultipleChoices && res.Body != http.NoBody && hasContent(&a.req, res) &&
		media.IsEventStream(res.Header) && !lookahead.IsIncremental(res.Header)
}

// AwaitContent holds an event stream while scan looks for its first content, and reports what scan found.
// If the stream breaks first, or passes a timeout, a becomes a failure. After maxHold it stays as it is.
func (a *Attempt) AwaitContent(ctx context.Context, timeout, maxHold time.Duration, scan func(io.Reader) bool) (found bool) {
	handOnAt, due := time.Now().Add(maxHold), time.Now().Add(timeout-a.body.starved())
	failAt := func() time.Time {
		if timeout == 0 {
			return a.cutoff
		}
		return Earlier(a.cutoff, due.Add(a.body.starved()))
	}
	held := heldStream{
		Reader:  a.lookahead().Peek(ctx, func() time.Time { return Earlier(failAt(), handOnAt) }),
		closing: endsByClosing(a.Response),
	}
	a.BeforeContent = scan(&held)
	if a.BeforeContent {
		return true
	}

	switch late := errors.Is(held.err, lookahead.ErrLate); {
	case held.err == nil, held.err == io.EOF, late && (failAt().IsZero() || failAt().After(handOnAt)):
		return false
	case late:
		a.expire()
		if !a.Overdue {
			a.Err = errNoContent
		}
	default:
		a.closeResponse()
		a.Kind, a.Err = policy.KindTruncated, fmt.Errorf("the event stream broke off before any content: %w", ownError(ctx, held.err))
	}
	a.BeforeContent = true
	return false
}

// heldStream remembers how the stream itself failed, whatever a decoder makes of that.
type heldStream struct {
	io.Reader
	closing bool // its end cannot be told from a break, so is taken for one
	err     error
}

func (h *heldStream) Read(p []byte) (n int, err error) {
	n, h.err = h.Reader.Read(p)
	if h.err == io.EOF && h.closing {
		h.err = io.ErrUnexpectedEOF
	}
	return n, h.err
}

func endsByClosing(res *http.Response) bool {
	return res.ProtoMajor == 1 && res.Close && res.ContentLength < 0 && !res.Uncompressed && !slices.Contains(res.TransferEncoding, "chunked")
}
