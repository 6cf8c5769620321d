package message

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/replay"
)

// PatientBody is a stored body whose reads wait for a store that is away, and fail only once their request has ended.
// Some handlers take a failed read for the body's end, as {http.request.body} does, and would send on what they have.
type PatientBody struct {
	replay.Content
	Request context.Context

	stalled atomic.Bool
}

// ReadAt is part of [replay.Content].
func (b *PatientBody) ReadAt(p []byte, offset int64) (int, error) {
	for {
		n, err := b.Content.ReadAt(p, offset)
		done := err == nil || err == io.EOF
		b.stalled.Store(!done)
		if done {
			return n, err
		}
		select {
		case <-b.Request.Done():
			return n, err
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// Stalled reports that the latest read has not worked.
func (b *PatientBody) Stalled() bool { return b.stalled.Load() }
