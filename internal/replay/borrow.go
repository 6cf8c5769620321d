package replay

import (
	"bytes"
	"errors"
	"io"
)

// Lender has a copy of a body, which a recording of the same body need not store again.
type Lender interface {
	// ReadAt gives the bytes that have been kept so far, and does not wait for more.
	io.ReaderAt
	// Lend keeps them readable until giveBack is called.
	Lend() (giveBack func())
}

// Borrow makes r store nothing for as long as its source agrees with from. It compares every byte,
// because a handler between the two may have changed the body. It comes before the first read.
func (r *Recording) Borrow(from Lender) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.kept.full {
		r.kept.loan = loan{from: from, giveBack: from.Lend(), growing: true}
	}
}

// Lend is part of [Lender].
func (r *Recording) Lend() (giveBack func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.loans++
	return func() {
		r.mu.Lock()
		defer r.unlockAndTidy()
		r.loans--
	}
}

var errNotKept = errors.New("this part of the request body has not been recorded")

// ReadAt is part of [Lender].
func (r *Recording) ReadAt(p []byte, offset int64) (n int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.kept.readAt(p, offset)
}

// loan is the first part of a body, which a lender has stored in its place.
type loan struct {
	from     Lender
	giveBack func()
	size     int64
	growing  bool // the source has agreed with the lender so far
}

// extend adds p if the lender's next bytes are the same. If not, the loan never grows again.
func (l *loan) extend(p []byte) bool {
	theirs := getBuffer(bufferSize(int64(len(p))))
	defer theirs.free()
	n, _ := l.from.ReadAt(theirs.bytes[:len(p)], l.size)
	l.growing = bytes.Equal(theirs.bytes[:n], p)
	if l.growing {
		l.size += int64(n)
	}
	return l.growing
}
