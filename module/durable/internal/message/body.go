package message

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

// The bytes that the bodies of all queues and keys take up on their way in and out.
var (
	InMemory atomic.Int64
	OnDisk   atomic.Int64
)

var spillFailures = observe.Throttle{Interval: 10 * time.Second, Burst: 1}

// bodies is their one budget.
var bodies = replay.NewStore(replay.Limits{TotalMemory: 64 << 20, TotalDisk: 4 << 30}.WithDefaults(),
	func(memory, disk int64) {
		InMemory.Add(memory)
		OnDisk.Add(disk)
	},
	func(err error) {
		spillFailures.Wrap(caddy.Log().Named("retry_store")).Error("a large body cannot be held in a temporary file", zap.Error(err))
	})

// NewBuffer returns room for a body in that budget. Release must follow.
func NewBuffer() *replay.Buffer { return bodies.NewBuffer() }

// ReadBody reads the whole body into a buffer, and leaves it in r to be read again. If it cannot, it gives the answer for that.
func ReadBody(r *http.Request, into *replay.Buffer, limit int64) *outcome.Refusal {
	var err error
	if r.ContentLength <= limit && r.Body != nil {
		chunk := int64(32 << 10)
		if r.ContentLength >= 0 {
			chunk = min(chunk, r.ContentLength+512)
		}
		_, err = io.CopyBuffer(into, io.LimitReader(r.Body, limit+1), make([]byte, chunk))
	}
	if earlier, ok := errors.AsType[*http.MaxBytesError](err); ok { // request_body has a lower limit
		return tooLarge(earlier.Limit)
	}
	switch {
	case r.ContentLength > limit || into.Size() > limit:
		return tooLarge(limit)
	case errors.Is(err, replay.ErrNoRoom):
		return &outcome.Refusal{
			Status: http.StatusServiceUnavailable, Type: "no_room_for_body", RetryAfter: 2 * time.Second,
			Message: "The proxy is holding too many large bodies. Try again.",
		}
	case errors.Is(err, http.ErrBodyReadAfterClose), err == nil && into.Size() < r.ContentLength:
		return &outcome.Refusal{
			Status: http.StatusInternalServerError, Type: "body_consumed",
			Message: "A handler in the proxy, such as a forward_auth with a method, has read the request's body before it could be stored.",
		}
	case err != nil:
		return &outcome.Refusal{Status: http.StatusBadRequest, Type: "body_incomplete", Message: "The request's body broke off."}
	}
	setBody(r, into)
	return nil
}

func tooLarge(limit int64) *outcome.Refusal {
	return &outcome.Refusal{
		Status: http.StatusRequestEntityTooLarge, Type: "body_too_large",
		Message: fmt.Sprintf("The request's body is larger than %d bytes.", limit),
	}
}

func setBody(r *http.Request, body replay.Content) {
	reader := replay.Open(body)
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(reader), reader.Size(), nil
	if len(r.Trailer) > 0 { // only a body of unknown length can have them
		r.ContentLength, r.TransferEncoding = -1, []string{"chunked"}
	}
	r.Header.Del("Expect") // it has been met
}
