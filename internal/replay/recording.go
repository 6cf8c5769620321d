package replay

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
)

// Recording is one request body. It is safe for concurrent use.
type Recording struct {
	ctx     context.Context
	source  io.ReadCloser
	length  int64
	trailer http.Header

	mu      sync.Mutex
	demand  sync.Cond // wakes the pump
	kept    storage
	window  []byte // the bytes just before size, when the latest read did not go to memory
	scratch *buffer
	size    int64 // how much has been read from source
	end     error // io.EOF, or what broke the source
	readers []*Reader
	loans   int // other recordings that rely on kept

	pump    pumpState
	touched bool // source has been read from
	spent   bool // a reader has had bytes that were not kept
	sealed  bool // there will be no more readers
	closed  bool // source has been closed
}

// NewReader returns a reader from the start of the body. At the body's end it fills trailer.
// It returns nil if the body cannot be reproduced.
func (r *Recording) NewReader(trailer http.Header) *Reader {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.replayable() {
		return nil
	}
	reader := &Reader{recording: r, trailer: trailer, wake: make(chan struct{}, 1)}
	r.readers = append(r.readers, reader)
	return reader
}

// Replayable reports whether a new reader would get the whole body, as things stand.
func (r *Recording) Replayable() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.replayable()
}

func (r *Recording) replayable() bool { return !r.spent && !r.sealed }

// Arriving reports that reading the source has begun, and has not come to the end.
func (r *Recording) Arriving() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return (r.touched || r.pump != stopped) && r.end == nil && r.size != r.length
}

// Rest returns a reader of what has not come from the source yet, or nil if that is known to be more than limit.
func (r *Recording) Rest(limit int64) *Reader {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.length-r.size > limit {
		return nil
	}
	rest := &Reader{recording: r, offset: r.size, wake: make(chan struct{}, 1)}
	r.readers = append(r.readers, rest)
	return rest
}

// Rewind ends every reader if the body is replayable, so that it stays so. If not, it changes nothing.
func (r *Recording) Rewind() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.replayable() {
		return false
	}
	r.abortReaders()
	return true
}

// Err is the error that broke the source, if one has.
func (r *Recording) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.end == io.EOF {
		return nil
	}
	return r.end
}

// Complete reports whether the whole body has arrived.
func (r *Recording) Complete() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.end == io.EOF || r.size == r.length
}

// ReadAhead starts to read the source, as far as memory allows, without a reader having asked.
func (r *Recording) ReadAhead() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.kept.full {
		r.wakePump()
	}
}

// Seal says that there will be no more readers, and reports whether one is still open.
// Everything is given back, and the source closed, when none is.
func (r *Recording) Seal() (open bool) {
	r.mu.Lock()
	defer r.unlockAndTidy()
	r.sealed, r.kept.full = true, true
	return len(r.readers) > 0
}

// Release seals the recording and ends every reader.
func (r *Recording) Release() {
	r.mu.Lock()
	defer r.unlockAndTidy()
	r.sealed, r.kept.full = true, true
	r.abortReaders()
}

var errAborted = errors.New("the attempt that was reading this request body has ended")

func (r *Recording) abortReaders() {
	for len(r.readers) > 0 {
		r.readers[0].finish(errAborted)
	}
}

func (r *Recording) abandoned() bool { return r.sealed && len(r.readers) == 0 }

// unlockAndTidy gives back whatever no reader can need any more.
func (r *Recording) unlockAndTidy() {
	if !r.replayable() && r.loans == 0 && r.pump != fillingMemory &&
		!slices.ContainsFunc(r.readers, func(reader *Reader) bool { return reader.offset < r.kept.size() }) {
		r.kept.free()
	}
	if r.scratch != nil && r.pump == stopped && (r.abandoned() || r.size == r.kept.size()) {
		r.scratch.free()
		r.scratch, r.window = nil, nil
	}
	closing := r.abandoned() && !r.closed
	midway := r.touched && r.end == nil
	if closing {
		r.closed = true
		r.demand.Signal()
	}
	r.mu.Unlock()

	switch {
	case closing && midway: // a server's body may wait in Close for the rest of the upload
		go r.source.Close()
	case closing:
		_ = r.source.Close()
	}
}
