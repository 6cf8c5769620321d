package attempt

import (
	"io"
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/replay"
)

// Upload gives each attempt the request's body: none, a new one from GetBody, or a reader of the recording.
type Upload struct {
	recording *replay.Recording
	getBody   func() (io.ReadCloser, error)
	trailer   http.Header
	ready     sentBody // for the next attempt
}

// sentBody is the body of one attempt.
type sentBody struct {
	io.ReadCloser
	trailer http.Header
	reader  *replay.Reader // ReadCloser, if it comes from a recording
}

func (b sentBody) abort() {
	if b.reader != nil {
		b.reader.Abort()
	}
}

// abortable reports that no read of the body can outlast abort. A round trip may wait for one that does.
func (b sentBody) abortable() bool {
	return b.reader != nil || b.ReadCloser == nil || b.ReadCloser == http.NoBody
}

// close ends a body that no round trip has been given.
func (b sentBody) close() {
	b.abort()
	if b.ReadCloser != nil {
		_ = b.Close()
	}
}

// starved is how long the attempt has waited for the client's bytes.
func (b sentBody) starved() time.Duration {
	if b.reader == nil {
		return 0
	}
	return b.reader.Starved()
}

// Take takes over the body of req. Without spill, its recording stays in memory.
func (u *Upload) Take(req *http.Request, store *replay.Store, spill bool) {
	u.trailer = req.Trailer
	u.ready = sentBody{ReadCloser: req.Body, trailer: req.Trailer}
	switch {
	case req.Body == nil || req.Body == http.NoBody:
	case req.GetBody != nil:
		u.getBody = req.GetBody
	default:
		length := req.ContentLength
		if length == 0 { // with a body, that means unknown
			length = -1
		}
		u.trailer = req.Trailer.Clone() // the body writes to the original at its end
		u.recording = store.Record(req.Context(), req.Body, length, req.Trailer, spill)
		u.ready, _ = u.another()
	}
}

// Borrow spares the recording the bytes that a handler around the transport has recorded. from may be nil.
func (u *Upload) Borrow(from replay.Lender) {
	if from != nil && u.recording != nil {
		u.recording.Borrow(from)
	}
}

func (u *Upload) present() bool { return u.recording != nil || u.getBody != nil }

// Absent reports a request without a body.
func (u *Upload) Absent() bool { return !u.present() }

// Arrived reports that the client has no more to send.
func (u *Upload) Arrived() bool { return u.recording == nil || u.recording.Complete() }

// Recorded reports whether the body comes from the client as it is sent.
func (u *Upload) Recorded() bool { return u.recording != nil }

// ReadAhead starts to read a recorded body, as far as memory allows, without an attempt having asked.
func (u *Upload) ReadAhead() { u.recording.ReadAhead() }

// next hands over the body that Take or Rewind made ready. The attempt closes it.
func (u *Upload) next() sentBody {
	body := u.ready
	if u.present() {
		u.ready = sentBody{}
	}
	return body
}

// another opens the body once more, leaving those that are in use alone.
func (u *Upload) another() (body sentBody, ok bool) {
	switch {
	case u.recording != nil:
		trailer := u.trailer.Clone()
		reader := u.recording.NewReader(trailer)
		return sentBody{reader, trailer, reader}, reader != nil
	case u.getBody != nil:
		fresh, err := u.getBody()
		return sentBody{ReadCloser: fresh, trailer: u.trailer}, err == nil
	}
	return u.ready, true
}

// Rewind makes the body ready for a retry. If it cannot, the last attempt goes on undisturbed.
func (u *Upload) Rewind() bool {
	if u.recording != nil && !u.recording.Rewind() {
		return false
	}
	body, ok := u.another()
	if ok {
		u.ready = body
	}
	return ok
}

// Lost reports that the body cannot be sent again.
func (u *Upload) Lost() bool { return u.recording != nil && !u.recording.Replayable() }

// Err is what broke the client's body, if anything has.
func (u *Upload) Err() error {
	if u.recording == nil {
		return nil
	}
	return u.recording.Err()
}

// Seal says that no attempt will follow, and reports whether the last is still reading the recording.
func (u *Upload) Seal() (uploading bool) {
	if u.present() {
		u.next().close()
	}
	return u.recording != nil && u.recording.Seal()
}

// Release ends every reader, and gives back what the recording holds.
func (u *Upload) Release() {
	if u.Seal() {
		u.recording.Release()
	}
}
