package failover

import (
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-retry/caddy-retry/module/internal/subroute"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

func (t *Trip) watchBody(req *http.Request) *http.Request {
	if req.Body == nil || req.Body == http.NoBody {
		return req
	}
	watched, probing := *req, mayBeEmpty(req)
	if probing {
		watched.Body = probe(req.Body)
		if watched.Body == nil {
			watched.ContentLength = 0
			return &watched
		}
	}
	t.body = &clientBody{source: watched.Body, drains: req.ProtoMajor == 1, closing: make(chan struct{}), closed: make(chan struct{})}
	t.body.left.Store(req.ContentLength)
	t.body.touched.Store(probing)
	watched.Body = t.body
	return &watched
}

// bodyWouldSeemEmpty reports that an error route could not tell what is left of the body from all of it.
func (t *Trip) bodyWouldSeemEmpty(req *http.Request) bool {
	if t.body == nil || t.body.finished.Load() && t.body.left.Load() == req.ContentLength {
		return false // it is empty
	}
	// request_buffers reads the body before we do, and gives our copy of the request a length.
	stated, _ := t.repl.GetString("http.request.header.Content-Length")
	return (req.ContentLength < 0 || stated == "") && (t.body.touched.Load() || t.proxy.handler.RequestBuffers != 0)
}

// EndUpload sees to an HTTP/1 client that is still sending when its outcome is known. res is nil for an error.
func (t *Trip) EndUpload(req *http.Request, res *http.Response, outcome *transport.Outcome) {
	if t.writer == nil || t.body == nil || !t.body.drains || t.body.finished.Load() {
		return
	}
	sending := res != nil && (outcome == nil || outcome.Attempts > 0)
	if !sending && !t.body.touched.Load() {
		return
	}
	subroute.CloseAfterResponse(t.writer, req)
	switch {
	case res == nil && outcome.Reason != policy.TimeExhausted:
		t.body.awaitRest(req, func() {})
	case res != nil && res.StatusCode != http.StatusSwitchingProtocols:
		res.Body = &earlyResponse{res.Body, t, req}
	}
}

// earlyResponse is a response body that came before the end of the upload.
type earlyResponse struct {
	io.ReadCloser
	trip *Trip
	req  *http.Request
}

func (r *earlyResponse) Close() error {
	defer r.trip.body.awaitRest(r.req, func() {
		// With either of these, Caddy may close the body before it has written a header.
		if h := r.trip.proxy.handler; len(h.HandleResponse) == 0 && h.ResponseBuffers == 0 {
			_ = http.NewResponseController(r.trip.writer).Flush()
		}
	})
	return r.ReadCloser.Close()
}

// clientBody notes how far the body has been read. Caddy's own cannot be closed during a read.
type clientBody struct {
	drains            bool
	touched, finished atomic.Bool
	left              atomic.Int64 // negative if unknown

	once            sync.Once
	closing, closed chan struct{}

	mu     sync.Mutex
	source io.ReadCloser
}

func (b *clientBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.touched.Store(true)
	n, err := b.source.Read(p)
	left := b.left.Add(-int64(n))
	if left == 0 || err != nil {
		b.finished.Store(true)
	}
	return n, err
}

func (b *clientBody) hasRest() bool {
	return b.drains && b.touched.Load() && !b.finished.Load() && b.left.Load() <= subroute.MaxDrain
}

// Close reads the rest of the body first. It comes on a goroutine of its own if the body is partly read.
func (b *clientBody) Close() error {
	b.once.Do(func() {
		close(b.closing)
		if b.hasRest() && !subroute.Drain(b) {
			close(b.closed) // The client has more to send, and closing the source may wait for that.
		} else {
			defer close(b.closed)
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		_ = b.source.Close()
	})
	return nil
}

// awaitRest waits for all of Close, so that no error route can take the drained body for an empty one.
func (b *clientBody) awaitRest(req *http.Request, before func()) {
	if !b.hasRest() {
		return
	}
	before()
	select {
	case <-b.closing:
	case <-time.After(subroute.DrainPatience):
		return
	}
	select {
	case <-b.closed:
	case <-req.Context().Done():
	}
}
