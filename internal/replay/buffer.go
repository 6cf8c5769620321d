package replay

import (
	"errors"
	"io"
	"strings"
	"sync"
)

// Content is a whole body, wherever it is held.
type Content interface {
	io.ReaderAt
	Size() int64
}

// Open returns a reader of all of c, which may be nil for an empty body.
func Open(c Content) *io.SectionReader {
	if c == nil {
		c = strings.NewReader("")
	}
	return io.NewSectionReader(c, 0, c.Size())
}

// Copy writes all of c to w, through a buffer that is no larger than c needs.
func Copy(w io.Writer, c Content) error {
	whole := Open(c)
	_, err := io.CopyBuffer(w, whole, make([]byte, min(whole.Size()+1, 32<<10)))
	return err
}

// SmallBody is the size up to which a [Buffer] takes nothing from its store, so that large bodies cannot crowd
// out small ones. It is about what a connection's own buffers take up.
const SmallBody = 64 << 10

// ErrNoRoom means that a store's memory and disk are taken, or that its disk cannot be written.
var ErrNoRoom = errors.New("there is no room for the body")

// Buffer is a body that is written whole and then read: in memory while its store has some, and then in a file.
// It is a [Content] and a [Lender], and is safe for concurrent use.
type Buffer struct {
	mu    sync.Mutex
	start []byte
	rest  storage
	users int
}

// NewBuffer returns an empty one. Release must follow.
func (s *Store) NewBuffer() *Buffer { return &Buffer{rest: storage{store: s, spill: true}, users: 1} }

// Write fails with [ErrNoRoom], and from then on takes nothing more.
func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rest.full {
		return 0, ErrNoRoom
	}
	before, small := b.size(), min(len(p), SmallBody-len(b.start))
	b.start = append(b.start, p[:small]...)
	b.rest.append(p[small:], -1)
	if b.rest.full {
		return int(b.size() - before), ErrNoRoom
	}
	return len(p), nil
}

// Size is how much has been written.
func (b *Buffer) Size() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.size()
}

func (b *Buffer) size() int64 { return int64(len(b.start)) + b.rest.size() }

// ReadAt fails once the buffer has been released, so that what is gone cannot pass for the end of the body.
func (b *Buffer) ReadAt(p []byte, offset int64) (n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.users == 0 {
		return 0, errNotKept
	}
	if offset < int64(len(b.start)) {
		n = copy(p, b.start[offset:])
	}
	more, err := b.rest.readAt(p[n:], offset+int64(n)-int64(len(b.start)))
	if err == errNotKept {
		err = io.EOF
	}
	return n + more, err
}

// Lend is part of [Lender].
func (b *Buffer) Lend() (giveBack func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.users == 0 {
		return func() {}
	}
	b.users++
	return b.Release
}

// Release gives back the buffer's memory and disk, once all that have borrowed it are done too.
func (b *Buffer) Release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.users--
	if b.users == 0 {
		b.start = nil
		b.rest.free()
	}
}
