package replay

import (
	"io"
	"slices"

	"github.com/caddy-retry/caddy-retry/internal/nudge"
)

// Only the pump reads the source, on a goroutine of its own. A read of the source cannot be
// interrupted, and HTTP/1 does not give up an attempt while the read of its body blocks.
type pumpState int

const (
	stopped       pumpState = iota
	running                 // or waiting for a reader to ask
	fillingMemory           // a read into the last chunk is under way, so it must not be freed
)

func (r *Recording) wakePump() {
	if r.pump != stopped {
		r.demand.Signal()
	} else if r.end == nil && !r.abandoned() {
		r.pump = running
		go r.runPump()
	}
}

// runPump reads freely while there is memory, and after that only when a reader has had everything.
func (r *Recording) runPump() {
	r.mu.Lock()
	for r.end == nil && !r.abandoned() {
		if room := r.kept.room(r.length); room != nil {
			r.pump, r.window = fillingMemory, nil
			r.kept.filled(r.readSource(room))
			r.pump = running
		} else if r.wanted() || r.kept.borrowing() && r.size < r.kept.store.MemoryEach {
			r.readPastMemory()
		} else {
			r.demand.Wait()
			continue
		}
		for _, reader := range r.readers {
			nudge.Send(reader.wake)
		}
	}
	r.pump = stopped
	r.unlockAndTidy()
}

func (r *Recording) wanted() bool {
	return slices.ContainsFunc(r.readers, func(reader *Reader) bool { return reader.waiting && reader.offset == r.size })
}

func (r *Recording) readPastMemory() {
	if r.scratch == nil {
		r.scratch = getBuffer(largestBuffer)
	}
	r.window = nil
	into := r.scratch.bytes[:largestBuffer]
	if n := r.readSource(into); n > 0 {
		r.window = into[:n]
		r.kept.keep(r.window, r.length)
	}
}

// readSource lets go of the lock while it reads.
func (r *Recording) readSource(into []byte) int {
	r.touched = true
	r.mu.Unlock()
	n, err := r.source.Read(into)
	r.mu.Lock()

	r.size += int64(n)
	if err == io.EOF && r.size < r.length {
		err = io.ErrUnexpectedEOF
	}
	r.end = err
	return n
}
