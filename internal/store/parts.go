package store

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/gob"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/replay"
)

const (
	// partSize bounds the memory that a body takes on its way to or from the database, and how long it holds up other writes.
	partSize = 128 << 10
	// partsAtOnce is how many parts may be waiting to be written, so that a small request never queues behind many.
	partsAtOnce = 8
	// stagedFor is how long the parts of a body are kept for a row that has yet to own them.
	stagedFor = time.Hour
)

// partList stands in a sealed value for a body that is stored in parts. The names of its fields are part of the stored format.
type partList struct {
	ID      string
	Size    int64
	Key     []byte // for AES-256-GCM, with a part's number as its nonce; nil if the parts are plain
	Digests [][sha256.Size]byte
}

func (l *partList) encode(to *bytes.Buffer) error {
	to.WriteByte(inParts)
	return gob.NewEncoder(to).Encode(l)
}

func (l *partList) cipher() (cipher.AEAD, error) {
	block, err := aes.NewCipher(l.Key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

func nonce(part int64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 4), uint64(part)) }

// writeParts stores a body that no row owns yet. After an error, the list still names what must be discarded.
func (s *Store) writeParts(ctx context.Context, body replay.Content) (*partList, error) {
	list := &partList{ID: rand.Text(), Size: body.Size()}
	if len(s.keyring.Load().keys) > 0 {
		list.Key = make([]byte, 32)
		rand.Read(list.Key)
	}
	err := s.writeOne(`INSERT INTO retry_bodies (id, staged_until) VALUES ($1, $2)`, list.ID, s.Now().Add(stagedFor).UnixMilli())
	for n := int64(0); err == nil && n*partSize < list.Size; n++ {
		err = s.writePart(ctx, list, n, body)
	}
	return list, err
}

func (s *Store) writePart(ctx context.Context, list *partList, n int64, body replay.Content) error {
	select {
	case s.partWriters <- struct{}{}:
		defer func() { <-s.partWriters }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := s.CheckRoom(partSize); err != nil {
		return err
	}
	data := make([]byte, min(partSize, list.Size-n*partSize), partSize+aes.BlockSize)
	if err := readFully(body, data, n*partSize); err != nil {
		return err
	}
	if list.Key != nil {
		aead, err := list.cipher()
		if err != nil {
			return err
		}
		data = aead.Seal(data[:0], nonce(n), data, nil)
	}
	list.Digests = append(list.Digests, sha256.Sum256(data))
	return s.writeOne(`INSERT INTO retry_parts VALUES ($1, $2, $3)`, list.ID, n, data)
}

// storedBody reads a body from its parts, and holds one of them at a time.
type storedBody struct {
	store *Store
	list  *partList

	mu   sync.Mutex
	n    int64
	part []byte // nil if none is held
}

func (b *storedBody) Size() int64 { return b.list.Size }

func (b *storedBody) ReadAt(p []byte, offset int64) (n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for n < len(p) {
		at := offset + int64(n)
		if at >= b.list.Size {
			return n, io.EOF
		}
		if err := b.load(at / partSize); err != nil {
			return n, err
		}
		n += copy(p[n:], b.part[at%partSize:])
	}
	return n, nil
}

// check reads every part, so that a body with a damaged one is not even begun.
func (b *storedBody) check() error {
	for n := int64(len(b.list.Digests)) - 1; n >= 0; n-- { // That leaves the first part at hand.
		if err := b.load(n); err != nil {
			return err
		}
	}
	return nil
}

func (b *storedBody) load(n int64) error {
	if b.part != nil && b.n == n {
		return nil
	}
	var data []byte
	err := b.store.Read(func(tx *Tx) error {
		_, err := tx.Get([]any{&data}, `SELECT data FROM retry_parts WHERE body = $1 AND n = $2`, b.list.ID, n)
		return err
	})
	if err != nil {
		return err
	}
	if sha256.Sum256(data) != b.list.Digests[n] {
		return fmt.Errorf("part %d of its body: %w", n, ErrDamaged)
	}
	if b.list.Key != nil {
		aead, err := b.list.cipher()
		if err != nil {
			return err
		}
		if data, err = aead.Open(data[:0], nonce(n), data, nil); err != nil {
			return err
		}
	}
	b.n, b.part = n, data
	return nil
}
