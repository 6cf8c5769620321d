package fallback

import (
	"bufio"
	"maps"
	"net"
	"net/http"

	"github.com/caddy-retry/caddy-retry/module/internal/subroute"
)

// writer keeps a target's response from the client until its status shows that the client is to have it.
type writer struct {
	run     *targetRun
	client  http.ResponseWriter
	before  http.Header // the client's header, as it was before the target wrote to it
	interim []interimResponse
	state   writerState
}

type writerState int

const (
	undecided writerState = iota
	passing
	discarding
)

// interimResponse is a 1xx, such as Early Hints.
type interimResponse struct {
	status int
	header http.Header
}

const mostInterimResponses = 16

func (w *writer) Header() http.Header { return w.client.Header() }

func (w *writer) WriteHeader(status int) {
	switch {
	case w.state == passing:
		w.client.WriteHeader(status)
	case w.state == discarding:
	case status == http.StatusContinue: // the client waits for it, and gets it without the target's headers
		if x := w.run.x; !x.continued {
			x.continued = true
			w.writeInterim(interimResponse{status, nil})
		}
	case subroute.IsInformational(status):
		if len(w.interim) < mostInterimResponses {
			w.interim = append(w.interim, interimResponse{status, w.Header().Clone()})
		}
	case w.decide(status):
		w.client.WriteHeader(status)
	}
}

func (w *writer) decide(status int) (commit bool) {
	if !w.run.decide(status, nil) {
		w.state = discarding
		return false
	}
	for _, interim := range w.interim {
		w.writeInterim(interim)
	}
	w.state = passing
	return true
}

func (w *writer) writeInterim(interim interimResponse) {
	defer w.replaceHeader(maps.Clone(w.Header()))
	w.replaceHeader(interim.header)
	w.client.WriteHeader(interim.status)
}

// undo takes a failed target's header and trailers out again, once it has returned.
func (w *writer) undo() { w.replaceHeader(w.before) }

func (w *writer) replaceHeader(with http.Header) {
	clear(w.Header())
	maps.Copy(w.Header(), with)
}

func (w *writer) Write(p []byte) (int, error) {
	if w.state == undecided && w.decide(http.StatusOK) || w.state == passing {
		return w.client.Write(p)
	}
	return len(p), w.run.inner.WriteError()
}

// FlushError is for [http.ResponseController].
func (w *writer) FlushError() error {
	if w.state == undecided && w.decide(http.StatusOK) || w.state == passing {
		return http.NewResponseController(w.client).Flush()
	}
	return nil
}

func (w *writer) Flush() { _ = w.FlushError() }

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.state == undecided && w.decide(http.StatusSwitchingProtocols) || w.state == passing {
		return http.NewResponseController(w.client).Hijack()
	}
	return nil, nil, http.ErrNotSupported
}

// Unwrap lets a target set deadlines and full duplex.
func (w *writer) Unwrap() http.ResponseWriter { return w.client }
