package subroute

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/replay"
)

// Recorder is the writer of a run whose response is kept, up to a limit on its body.
type Recorder struct {
	// OnComplete, if set, is called before the last bytes of a response that has stated its length go to the client.
	OnComplete func()
	// OnOverflow, if set, is called when a body passes the limit before its stated end. From then on writes wait for the client.
	OnOverflow func()

	run            *Run
	client         *relay
	header, before http.Header
	limit          int64

	response outcome.Response
	body     *replay.Buffer
	written  int64
	declared int64 // the Content-Length, or -1
}

// Recorder passes the response on to client. Up to the limit it records at the routes' pace, whether client reads slowly,
// not at all, or has left. The header that client has already is no part of the response. If client is nil, a response is
// cut off once it has passed the limit; if not, Close must follow. What does not fit in body is past the limit too.
func (r *Run) Recorder(client http.ResponseWriter, body *replay.Buffer, limit int64) *Recorder {
	w := &Recorder{run: r, body: body, header: http.Header{}, limit: limit, declared: -1}
	if client != nil {
		w.client = newRelay(client, body)
		w.header, w.before = w.client.header, client.Header().Clone()
	}
	return w
}

// Header is part of [http.ResponseWriter].
func (w *Recorder) Header() http.Header {
	if w.client != nil {
		return w.client.Header()
	}
	return w.header
}

// WriteHeader is part of [http.ResponseWriter].
func (w *Recorder) WriteHeader(status int) {
	w.recordHeader(status)
	w.noteIfComplete()
	if w.client != nil {
		w.client.WriteHeader(status)
	}
}

// Write is part of [http.ResponseWriter].
func (w *Recorder) Write(p []byte) (int, error) {
	w.recordHeader(http.StatusOK)
	fitted := w.written <= w.limit
	if _, err := w.body.Write(p[:min(int64(len(p)), max(0, w.limit-w.written))]); err != nil {
		w.limit = w.body.Size()
	}
	w.written += int64(len(p))
	if w.OnOverflow != nil && fitted && w.written > w.limit && !w.complete() {
		w.OnOverflow()
	}
	w.noteIfComplete()
	if w.client != nil {
		_, _ = w.client.Write(p)
	} else if w.written > w.limit {
		w.run.CutOff()
		return len(p), w.run.WriteError()
	}
	return len(p), nil
}

// Flush is part of [http.Flusher].
func (w *Recorder) Flush() {
	if w.client == nil {
		return
	}
	if w.response.Status == 0 {
		w.WriteHeader(http.StatusOK)
	}
	w.client.Flush()
}

// Close waits until the client has all that was written, or has left. It comes before the handler returns,
// and before the body is released.
func (w *Recorder) Close() { w.client.close() }

// Unwrap is for [http.ResponseController].
func (w *Recorder) Unwrap() http.ResponseWriter {
	if w.client == nil {
		return nil
	}
	return w.client
}

// recordHeader takes the first status that is not informational.
func (w *Recorder) recordHeader(status int) {
	if w.response.Status != 0 || IsInformational(status) {
		return
	}
	w.run.Answered()
	w.response.Status, w.response.Header = status, http.Header{}
	for name, values := range w.header {
		switch before := w.before[name]; {
		case slices.Equal(values, before):
		case len(before) > 0 && len(values) > len(before) && slices.Equal(values[:len(before)], before):
			w.response.Header[name] = slices.Clone(values[len(before):])
			w.response.Appended = append(w.response.Appended, name)
		default:
			w.response.Header[name] = slices.Clone(values)
		}
	}
	n, err := strconv.ParseInt(w.header.Get("Content-Length"), 10, 64)
	if status == http.StatusNoContent || status == http.StatusNotModified {
		w.declared = 0
	} else if err == nil {
		w.declared = n
	}
}

func (w *Recorder) complete() bool {
	return w.written == w.declared && w.response.Header["Trailer"] == nil
}

func (w *Recorder) noteIfComplete() {
	if w.OnComplete != nil && w.complete() {
		w.OnComplete()
	}
}

// Recorded is how a recorded run ended.
type Recorded struct {
	outcome.Report
	Response *outcome.Response // nil if the routes gave none
	BrokeOff bool              // the response stopped before its end
	Overdue  bool              // the deadline of the run's context has passed
}

// Result takes the error of the routes.
func (w *Recorder) Result(err error) Recorded {
	// This goes by the clock, since a handler's own copy of the deadline may fire before the context's.
	deadline, limited := w.run.Context.Deadline()
	result := Recorded{Overdue: limited && !time.Now().Before(deadline)}
	interrupted := result.Overdue || w.run.Context.Err() != nil
	// For a canceled round trip, reverse_proxy writes a bare 499 in place of an error.
	canceled := w.response.Status == StatusClientLeft && w.response.Header["Date"] == nil
	if canceled || w.response.Status == 0 && (err != nil || interrupted) {
		result.Report = w.run.reportFailure(cmp.Or(err, context.Canceled))
		return result
	}
	result.Response = w.finish()
	result.Report = w.run.Report(result.Response.Status, nil)
	result.BrokeOff = err != nil || w.written < w.declared || interrupted && w.declared < 0
	return result
}

// finish returns what has been written. If that is nothing, it is the empty 200 that a server would send.
func (w *Recorder) finish() *outcome.Response {
	w.recordHeader(http.StatusOK)
	response := w.response
	response.Content, response.Truncated, response.Trailer = w.body, w.written > w.limit, http.Header{}
	for name := range strings.SplitSeq(strings.Join(response.Header["Trailer"], ","), ",") {
		name = http.CanonicalHeaderKey(strings.TrimSpace(name))
		if w.header[name] != nil {
			response.Trailer[name] = w.header[name]
		}
	}
	for key, values := range w.header {
		if name, ok := strings.CutPrefix(key, http.TrailerPrefix); ok {
			response.Trailer[name] = values
		}
	}
	return &response
}
