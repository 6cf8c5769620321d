package fallback

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/module/internal/jsonset"
	"github.com/caddy-retry/caddy-retry/module/internal/subroute"
)

// body is the client's, recorded once for all targets. A request without one has no recording.
type body struct {
	recording  *replay.Recording
	trailer    http.Header // as announced; the client's own map is written to at the body's end
	giveBack   []func()
	handedBack bool
	closing    bool // the connection ends with this request, whose body was still arriving
}

func record(store *replay.Store, r *http.Request) body {
	// The body of a CONNECT is a tunnel, which nobody reads until a target has accepted it.
	if r.Body == nil || r.Body == http.NoBody || r.ContentLength == 0 || r.Method == http.MethodConnect {
		return body{}
	}
	// The server closes its own body, and an error route may want one that no target has touched.
	return body{recording: store.Record(r.Context(), io.NopCloser(r.Body), r.ContentLength, r.Trailer, true), trailer: r.Trailer.Clone()}
}

func (b *body) replayable() bool { return b.recording == nil || b.recording.Replayable() }
func (b *body) rewind() bool     { return b.recording == nil || b.recording.Rewind() }
func (b *body) broken() bool     { return b.recording != nil && b.recording.Err() != nil }

// give sets the body of a target's request. It returns what the target's transport can borrow, or else a refusal.
func (b *body) give(req *http.Request, edits []jsonset.Edit, h *Handler, expand func(string) string) (replay.Lender, *outcome.Refusal, error) {
	if b.recording == nil {
		return nil, nil, nil
	}
	req.Trailer = b.trailer.Clone()
	reader := b.recording.NewReader(req.Trailer)
	if reader == nil {
		return nil, nil, errGone
	}
	req.Body = reader
	if edits == nil {
		return b.recording, nil, nil
	}

	return b.change(req, edits, h, expand)
}

// readAhead lets an HTTP/1.1 server notice a client that leaves during a wait, which it does only after the body.
func (b *body) readAhead(r *http.Request) {
	if b.recording != nil && r.Header.Get("Expect") == "" {
		b.recording.ReadAhead()
	}
}

// protect stops an HTTP/1 server from reading on in a body that the recording is still reading.
func (b *body) protect(w http.ResponseWriter, r *http.Request) {
	b.closing = r.ProtoMajor == 1 && b.recording != nil && b.recording.Arriving() && subroute.CloseAfterResponse(w, r)
}

// drain follows protect, once the outcome is complete. written is nil if that is an error.
func (b *body) drain(written http.ResponseWriter) {
	if !b.closing || !b.recording.Arriving() {
		return
	}
	if written != nil {
		_ = http.NewResponseController(written).Flush()
	}
	if rest := b.recording.Rest(subroute.MaxDrain); rest != nil {
		defer rest.Abort()
		subroute.Drain(rest)
	}
}

// seal says that no other target will need the body.
func (b *body) seal() {
	if b.recording != nil {
		b.recording.Seal()
	}
}

var errGone = errors.New("the request body has been sent to a target, and cannot be sent again")

// handBack gives an error route the whole body or, if it must not be sent again, one that fails.
// What is left of the client's would pass for a shorter request.
func (b *body) handBack(r *http.Request, maySend bool) {
	if b.recording == nil {
		return
	}
	r.Body = io.NopCloser(failing{})
	if maySend && b.recording.Rewind() {
		r.Body, b.handedBack = b.recording.NewReader(nil), true
		b.recording.Seal()
		context.AfterFunc(r.Context(), b.recording.Release)
	}
}

type failing struct{}

func (failing) Read([]byte) (int, error) { return 0, errGone }

func (b *body) end() {
	for _, giveBack := range b.giveBack {
		giveBack()
	}
	if b.recording != nil && !b.handedBack {
		b.recording.Release()
	}
}
