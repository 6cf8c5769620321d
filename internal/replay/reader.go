package replay

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/nudge"
)

// Reader is the body of one attempt. Close and Abort interrupt Read.
type Reader struct {
	recording *Recording
	trailer   http.Header
	wake      chan struct{}

	// The recording's lock guards these.
	offset  int64
	cursor  cursor
	used    bool
	waiting bool
	since   time.Time // while it is waiting
	starved time.Duration
	err     error
}

var errOvertaken = errors.New("another attempt has used up the part of the request body that could not be recorded")

func (r *Reader) Read(p []byte) (n int, err error) {
	rec := r.recording
	rec.mu.Lock()
	defer rec.unlockAndTidy()
	r.used = true
	for r.err == nil && len(p) > 0 && r.offset == rec.size && rec.end == nil {
		r.awaitMore()
	}
	if r.err != nil {
		return 0, r.err
	}

	switch windowStart := rec.size - int64(len(rec.window)); {
	case r.offset >= windowStart:
		n = copy(p, rec.window[r.offset-windowStart:])
		rec.spent = rec.spent || n > 0 && r.offset+int64(n) > rec.kept.size()
	case r.offset < rec.kept.size():
		if n, err = rec.kept.read(p, r.offset, &r.cursor); err != nil {
			rec.spent = true
			rec.kept.store.fail(err)
			r.finish(errors.New("reading the recorded request body: " + err.Error())) // never a bare io.EOF
		}
	default:
		r.finish(errOvertaken)
	}
	r.offset += int64(n)
	if r.err == nil && r.offset == rec.size && rec.end != nil {
		r.fillTrailer()
		r.finish(rec.end)
	}
	return n, r.err
}

func (r *Reader) awaitMore() {
	rec := r.recording
	r.waiting, r.since = true, time.Now()
	rec.wakePump()
	rec.mu.Unlock()
	select {
	case <-r.wake:
	case <-rec.ctx.Done():
	}
	rec.mu.Lock()
	r.waiting, r.starved = false, r.starved+time.Since(r.since)
	if err := rec.ctx.Err(); err != nil {
		r.finish(err)
	}
}

// Starved is how long the reader has waited for the source so far.
func (r *Reader) Starved() time.Duration {
	r.recording.mu.Lock()
	defer r.recording.mu.Unlock()
	if r.waiting {
		return r.starved + time.Since(r.since)
	}
	return r.starved
}

func (r *Reader) fillTrailer() {
	if r.trailer != nil && r.recording.end == io.EOF {
		for name, values := range r.recording.trailer {
			r.trailer[name] = slices.Clone(values)
		}
	}
}

// Close ends the reader, unless it was never read: HTTP/2 closes a body when it finds a
// connection unusable, and then sends that same body on another.
func (r *Reader) Close() error {
	r.recording.mu.Lock()
	defer r.recording.unlockAndTidy()
	if r.used {
		r.finish(errAborted)
	}
	return nil
}

// Abort ends the reader in any case.
func (r *Reader) Abort() {
	r.recording.mu.Lock()
	defer r.recording.unlockAndTidy()
	r.finish(errAborted)
}

func (r *Reader) finish(err error) {
	if r.err == nil {
		r.err = err
		r.recording.readers = slices.DeleteFunc(r.recording.readers, func(other *Reader) bool { return other == r })
		nudge.Send(r.wake)
	}
}
