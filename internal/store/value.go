package store

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/replay"
)

// A value is stored as a gob, which keeps bytes that are not UTF-8, and then a checksum:
//
//	gob of the value, with its body          checksum
//	inParts, gob of a partList, of the value checksum
//
// The checksum covers the value's kind and the id of its row too. The first release wrote none, and ignores it.
// It cannot read the second form, and so never takes such a value for one with an empty body.
const inParts = 0

// Kind is what a stored value is for. One cannot be opened as another.
type Kind struct {
	owner    string // the column of retry_bodies that points to its row
	typeName string // with which its gob starts
}

// The kinds.
var (
	KindRequest  = Kind{"request", "Request"}
	KindResponse = Kind{"response", "Response"} // that ended a delivery
	KindExcerpt  = Kind{"excerpt", "Response"}  // the start of a delivery's latest answer, too small to be in parts
	KindAnswer   = Kind{"answer", "Response"}   // under an idempotency key
)

// Response is a stored answer.
type Response = outcome.Response

// Message is a pointer to a request or a response. In memory its body is content. Only its stored form has it inline.
type Message[T any] interface {
	*T
	Bodies() (inline *[]byte, content *replay.Content)
}

// Staged is a value that is ready for its row. If its body is large, that is in the store already.
type Staged struct {
	store   *Store
	kind    Kind
	encoded []byte
	parts   *partList // nil for a small body
}

// Stage encodes a value. Unless a row comes to own it, Discard should follow.
func Stage[T any, M Message[T]](ctx context.Context, s *Store, kind Kind, value M) (*Staged, error) {
	stored, staged := M(new(*value)), &Staged{store: s, kind: kind}
	inline, content := stored.Bodies()
	body := replay.Open(*content)
	*content = nil
	var encoded bytes.Buffer
	var err error
	if body.Size() <= replay.SmallBody {
		*inline = make([]byte, body.Size())
		err = readFully(body, *inline, 0)
	} else if staged.parts, err = s.writeParts(ctx, body); err == nil {
		err = staged.parts.encode(&encoded)
	}
	if err == nil {
		err = gob.NewEncoder(&encoded).Encode(stored)
	}
	if err != nil {
		staged.Discard()
		return nil, err
	}
	staged.encoded = encoded.Bytes()
	return staged, nil
}

// Seal returns the bytes for the row with this id, which alone can open them. They are encrypted if there is a secret.
func (v *Staged) Seal(id string) ([]byte, error) {
	return v.store.encrypt(id, slices.Concat(v.encoded, checksum(v.kind, id, v.encoded)))
}

var (
	errUnstaged   = errors.New("a body was deleted before its row was written")
	errUnreadBody = errors.New("a body that is to be stored cannot be read")
)

func readFully(body replay.Content, into []byte, offset int64) error {
	if n, err := body.ReadAt(into, offset); n < len(into) {
		return fmt.Errorf("%w: %w", errUnreadBody, err)
	}
	return nil
}

// Attach makes a large body live as long as the row with this primary key, which tx has written.
func Attach[K int64 | string](tx *Tx, v *Staged, row K) error {
	if v.parts == nil {
		return nil
	}
	// The last condition lets this follow a commit that was not confirmed.
	n, err := tx.Count(`UPDATE retry_bodies SET staged_until = 0, `+v.kind.owner+` = $2 WHERE id = $1 AND (staged_until > $3 OR `+v.kind.owner+` = $2)`,
		v.parts.ID, row, v.store.Now().UnixMilli())
	if err == nil && n == 0 {
		return errUnstaged
	}
	return err
}

// Detach undoes Attach, for a row that stays and whose value is gone. The body is deleted after the time given.
func Detach[K int64 | string](tx *Tx, kind Kind, row K, keepUntil time.Time) error {
	return tx.Exec(`UPDATE retry_bodies SET staged_until = $2, `+kind.owner+` = NULL WHERE `+kind.owner+` = $1`, row, keepUntil.UnixMilli())
}

// Discard lets a large body that no row owns be deleted now, and not only after an hour. v may be nil.
func (v *Staged) Discard() {
	if v != nil && v.parts != nil {
		go func() { _ = v.store.writeOne(`UPDATE retry_bodies SET staged_until = 0 WHERE id = $1`, v.parts.ID) }()
	}
}

// WriteWithAnswer is Write for the outcome of a request, which must not be lost. It tries until that works, or until
// ctx has ended. The answer, if there is one, is given up if it stands in the way: change then gets nil.
func (s *Store) WriteWithAnswer(ctx context.Context, kind Kind, answer *Response, change func(*Tx, *Staged) error) error {
	var staged *Staged
	defer func() { staged.Discard() }()
	write := func() (err error) {
		if answer != nil && staged == nil {
			if staged, err = Stage(context.Background(), s, kind, answer); err != nil {
				return err
			}
		}
		return s.Write(func(tx *Tx) error { return change(tx, staged) })
	}
	return retry(ctx, func() error {
		err := write()
		hopeless := []error{ErrNoSpace, ErrDamaged, errUnstaged, errUnreadBody}
		if answer == nil || !slices.ContainsFunc(hopeless, func(e error) bool { return errors.Is(err, e) }) {
			return err
		}
		staged.Discard()
		answer, staged = nil, nil
		return write()
	})
}

// Unseal reads a value back, and checks all of it. A large body stays in the store until it is read.
func Unseal[T any, M Message[T]](s *Store, kind Kind, id string, sealed []byte) (M, error) {
	value := M(new(T))
	encoded, err := s.decrypt(id, sealed)
	var parts *partList
	if err == nil {
		parts, err = decode(kind, id, encoded, value)
	}
	inline, content := value.Bodies()
	*content = bytes.NewReader(*inline)
	*inline = nil
	if err == nil && parts != nil {
		body := &storedBody{store: s, list: parts}
		*content = body
		err = body.check()
	}
	if err != nil {
		return nil, fmt.Errorf("reading what is stored for %s: %w", id, err)
	}
	return value, nil
}

func checksum(kind Kind, id string, encoded []byte) []byte {
	return digest([]byte(kind.owner), []byte(id), encoded)
}

// split checks a value, and takes it apart.
func split(kind Kind, id string, data []byte) (parts *partList, rest *bytes.Reader, err error) {
	end := len(data) - digestSize
	if end <= 0 || !bytes.Equal(data[end:], checksum(kind, id, data[:end])) {
		if !bytes.Contains(data[:min(len(data), 32)], []byte(kind.typeName)) {
			return nil, nil, ErrDamaged
		}
		return nil, bytes.NewReader(data), nil // It may be of the first release, and have no checksum.
	}
	if data[0] != inParts {
		return nil, bytes.NewReader(data[:end]), nil
	}
	parts, rest = new(partList), bytes.NewReader(data[1:end])
	if gob.NewDecoder(rest).Decode(parts) != nil {
		return nil, nil, ErrDamaged
	}
	return parts, rest, nil
}

func decode[M any](kind Kind, id string, data []byte, value M) (*partList, error) {
	parts, rest, err := split(kind, id, data)
	if err != nil || gob.NewDecoder(rest).Decode(value) != nil || rest.Len() > 0 { // What is left over is a checksum that does not fit.
		return nil, ErrDamaged
	}
	return parts, nil
}
