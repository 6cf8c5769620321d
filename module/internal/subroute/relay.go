package subroute

import (
	"bufio"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/replay"
)

const (
	// headPatience is how long the routes wait for the start of a response to pass the handlers around them.
	// Those use the request's variables and the client's header, which have no lock, and some do so as late as the
	// first write, as encode does. A call that takes longer than this has got past them, and is waiting for the client.
	headPatience = 100 * time.Millisecond
	// maxWaitingHeads is how many informational responses may wait for a client. Further ones are dropped.
	maxWaitingHeads = 8
	relayChunk      = 32 << 10
)

// relay passes a response on to a client from a goroutine of its own, so that the routes do not wait for that client.
// It holds no body. The client catches up from the recording, and only bytes that are missing there make the routes wait.
type relay struct {
	client    http.ResponseWriter
	recording replay.Content

	// These fields belong to the routes.
	header    http.Header
	committed http.Header // the header as it was at the final status, or nil before that
	passed    int64       // how much of the recording the client may have
	detached  bool        // the routes no longer wait for the start of the response

	// These fields belong to the goroutine while there is one.
	sent    int64
	chunk   []byte
	failure error // a *PanicError, after which nothing more is sent

	mu      sync.Mutex
	backlog backlog
	done    chan struct{} // closed by the goroutine when it ends, and nil while there is none
}

// backlog is what a client has yet to be sent, in this order.
type backlog struct {
	heads []head
	end   int64 // an offset in the recording, or 0 if there are no new bytes
	flush bool
}

// head is a status with its header.
type head struct {
	status int
	header http.Header
}

func newRelay(client http.ResponseWriter, recording replay.Content) *relay {
	return &relay{client: client, recording: recording, header: client.Header().Clone()}
}

// Header is the routes' own, since they set trailers while the client's is in use.
func (r *relay) Header() http.Header {
	if r.committed == nil && !r.detached { // The placeholders {http.response.header.*} read the client's.
		r.setClientHeader(r.header)
	}
	return r.header
}

func (r *relay) setClientHeader(to http.Header) {
	header := r.client.Header()
	clear(header)
	maps.Copy(header, to)
}

func (r *relay) WriteHeader(status int) {
	if r.committed != nil {
		return
	}
	next, final := head{status, r.header.Clone()}, !IsInformational(status)
	if final {
		r.committed = r.header.Clone()
	}
	r.add(func(b *backlog) {
		if final || len(b.heads) < maxWaitingHeads {
			b.heads = append(b.heads, next)
		}
	})
	if final && !r.detached {
		_ = PassOn(r.failure) // net/http panics at a status that it cannot send, and that is no answer to record.
	}
}

// IsInformational reports a status that another response follows.
func IsInformational(status int) bool {
	return http.StatusContinue <= status && status < http.StatusOK && status != http.StatusSwitchingProtocols
}

// Write comes after the recording has taken all that it will of p. It ignores a client that has left.
func (r *relay) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	recorded := min(int64(len(p)), r.recording.Size()-r.passed)
	if recorded > 0 {
		r.passed += recorded
		r.add(func(b *backlog) { b.end = r.passed })
		r.detached = true
	}
	if rest := p[recorded:]; len(rest) > 0 {
		r.wait()
		if r.failure == nil {
			_, _ = r.client.Write(rest)
		}
	}
	return len(p), nil
}

func (r *relay) Flush() { r.add(func(b *backlog) { b.flush = true }) }

// Hijack gives the connection away only when the goroutine has done with it.
func (r *relay) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	r.wait()
	return http.NewResponseController(r.client).Hijack()
}

// Unwrap is for [http.ResponseController].
func (r *relay) Unwrap() http.ResponseWriter { return r.client }

// close waits until the client has all or has left, and then gives it the trailers. It passes on a panic of the goroutine.
func (r *relay) close() {
	r.wait()
	_ = PassOn(r.failure)
	if r.committed == nil {
		r.setClientHeader(r.header)
		return
	}
	for name, values := range r.header {
		if !slices.Equal(values, r.committed[name]) {
			r.client.Header()[name] = values
		}
	}
}

// add changes the backlog, and sees to it that a goroutine is sending that.
func (r *relay) add(change func(*backlog)) {
	r.mu.Lock()
	change(&r.backlog)
	if r.done == nil {
		r.done = make(chan struct{})
		go r.catchUp()
	}
	done := r.done
	r.mu.Unlock()
	if r.detached {
		return
	}
	select {
	case <-done:
	case <-time.After(headPatience):
		r.detached = true
	}
}

// wait returns when there is no goroutine. The server's write timeouts bound that, as they do any handler's write.
func (r *relay) wait() {
	r.mu.Lock()
	done := r.done
	r.mu.Unlock()
	if done != nil {
		<-done
	}
}

func (r *relay) catchUp() {
	for b, ok := r.take(); ok; b, ok = r.take() {
		if r.failure == nil {
			r.failure = catchPanic(func() error { return r.send(b) })
		}
	}
}

// take empties the backlog. If that was empty already, the goroutine must end.
func (r *relay) take() (b backlog, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	b, r.backlog = r.backlog, backlog{}
	if b.heads == nil && b.end == 0 && !b.flush {
		close(r.done)
		r.done = nil
		return b, false
	}
	return b, true
}

func (r *relay) send(b backlog) error {
	for _, h := range b.heads {
		r.setClientHeader(h.header)
		r.client.WriteHeader(h.status)
	}
	for r.sent < b.end {
		size := int(min(b.end-r.sent, relayChunk))
		r.chunk = slices.Grow(r.chunk[:0], size)[:size]
		if n, _ := r.recording.ReadAt(r.chunk, r.sent); n < size {
			return &PanicError{Value: http.ErrAbortHandler} // The client must not take what it has for the whole.
		}
		_, _ = r.client.Write(r.chunk)
		r.sent += int64(size)
	}
	if b.flush {
		_ = http.NewResponseController(r.client).Flush()
	}
	return nil
}
