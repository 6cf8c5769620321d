// Package lookahead reads the start of a response body, within a deadline, without losing any of it.
package lookahead

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"sync/atomic"
	"time"
)

// ErrLate means that the deadline came before more of the body did.
var ErrLate = errors.New("the response body stalled")

// Quota is the memory that the held responses of all requests share.
type Quota interface {
	Take(n int64) bool
	Give(n int64)
}

// Body replaces a response's body. Peek and Fill come before the first Read.
type Body struct {
	source           io.ReadCloser
	original, handed *http.Response

	chunks  [][]byte
	size    int64
	pending chan read // a read into the last chunk that outlasted its deadline
	end     error

	quota    Quota
	reserved atomic.Int64
}

type read struct {
	n   int
	err error
}

// Wrap returns a copy of res to use in its place. A read that is left running may write trailers
// into the original at any time, so the copy gets them only when its reader is at the end.
func Wrap(res *http.Response) (*http.Response, *Body) {
	handed := *res
	b := &Body{source: res.Body, original: res, handed: &handed}
	handed.Body, handed.Trailer = b, res.Trailer.Clone()
	return &handed, b
}

// Peek returns a reader from the start of the body. It fails when ctx ends, or at the deadline, which may move on.
func (b *Body) Peek(ctx context.Context, deadline func() time.Time) io.Reader {
	return &peeker{body: b, ctx: ctx, deadline: deadline}
}

type peeker struct {
	body          *Body
	ctx           context.Context
	deadline      func() time.Time
	chunk, within int
}

func (r *peeker) Read(p []byte) (int, error) {
	for b := r.body; ; {
		switch {
		case r.chunk < len(b.chunks) && r.within < len(b.chunks[r.chunk]):
			n := copy(p, b.chunks[r.chunk][r.within:])
			r.within += n
			return n, nil
		case r.chunk+1 < len(b.chunks):
			r.chunk, r.within = r.chunk+1, 0
		case b.end != nil:
			return 0, b.end
		default:
			b.grow(nil)
			if err := b.fetch(r.ctx, r.deadline()); err != nil && (!errors.Is(err, ErrLate) || time.Until(r.deadline()) < time.Millisecond) {
				return 0, err
			}
		}
	}
}

// Fill reads until the body ends, passes limit, or finds no room in quota. None of those is an error.
// A zero deadline is none.
func (b *Body) Fill(ctx context.Context, deadline time.Time, limit int64, quota Quota) error {
	b.quota = quota
	for b.end == nil && b.size <= limit && b.grow(quota) {
		if err := b.fetch(ctx, deadline); err != nil {
			return err
		}
	}
	if b.end == io.EOF {
		return nil
	}
	return b.end
}

// grow sees to it that the last chunk has room.
func (b *Body) grow(quota Quota) bool {
	if n := len(b.chunks); n > 0 && len(b.chunks[n-1]) < cap(b.chunks[n-1]) {
		return true
	}
	size := min(max(b.size, 2<<10), 64<<10)
	if rest := b.handed.ContentLength - b.size; b.handed.ContentLength > 0 && rest >= 0 {
		size = min(rest, 64<<10-1) + 1 // a read needs room even to find the end
	}
	if quota != nil {
		if !quota.Take(size) {
			return false
		}
		b.reserved.Add(size)
	}
	b.chunks = append(b.chunks, make([]byte, 0, size))
	return true
}

// fetch waits for one read. Only closing the body could interrupt that, so it has a goroutine.
func (b *Body) fetch(ctx context.Context, deadline time.Time) error {
	var late <-chan time.Time
	if !deadline.IsZero() {
		if !time.Now().Before(deadline) {
			return ErrLate
		}
		timer := time.NewTimer(time.Until(deadline))
		defer timer.Stop()
		late = timer.C
	}
	if b.pending == nil {
		last, done := b.chunks[len(b.chunks)-1], make(chan read, 1)
		b.pending = done
		go func() {
			n, err := b.source.Read(last[len(last):cap(last)])
			done <- read{n, err}
		}()
	}
	select {
	case r := <-b.pending:
		b.keep(r)
		return nil
	case <-late:
		return ErrLate
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *Body) keep(r read) {
	last := &b.chunks[len(b.chunks)-1]
	*last = (*last)[:len(*last)+r.n]
	b.size, b.end, b.pending = b.size+int64(r.n), r.err, nil
}

func (b *Body) Read(p []byte) (n int, err error) {
	for len(b.chunks) > 0 {
		switch chunk := b.chunks[0]; {
		case len(chunk) > 0:
			n = copy(p, chunk)
			b.chunks[0] = chunk[n:]
			return n, nil
		case len(b.chunks) == 1 && b.pending != nil:
			b.keep(<-b.pending)
		default:
			b.chunks[0], b.chunks = nil, b.chunks[1:]
		}
	}
	b.giveBack()
	if b.end == nil {
		n, b.end = b.source.Read(p)
	}
	if b.end == io.EOF && len(b.original.Trailer) > 0 {
		if b.handed.Trailer == nil {
			b.handed.Trailer = http.Header{}
		}
		maps.Copy(b.handed.Trailer, b.original.Trailer)
	}
	return n, b.end
}

// Close may interrupt Read.
func (b *Body) Close() error {
	b.giveBack()
	return b.source.Close()
}

func (b *Body) giveBack() {
	if n := b.reserved.Swap(0); n > 0 {
		b.quota.Give(n)
	}
}
