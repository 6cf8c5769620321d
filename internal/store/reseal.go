package store

import (
	"bytes"
	"errors"
	"time"
)

// Once every live instance encrypts, the values that are still plain are encrypted too, and this flag is set.
// From then on a plain value can only have been put there by somebody else, and does not open.
const allEncrypted = "all values are encrypted"

// plainInFlight is how long a value that was sealed without a secret may take to reach its row.
const plainInFlight = 3 * patience

// encrypts reports that this instance has a secret, and has no plain value on its way to the store.
func (s *Store) encrypts() bool {
	latest := s.sealedPlain.Load()
	return len(s.keyring.Load().keys) > 0 && (latest == nil || time.Since(*latest) > plainInFlight)
}

func (s *Store) isFlagged() (bool, error) {
	return s.Exists(`SELECT 1 FROM retry_flags WHERE name = $1`, allEncrypted)
}

// refusePlain says why a plain value does not open, or nil if it does.
func (s *Store) refusePlain() error {
	if !s.keyring.Load().refusesPlain.Load() {
		return nil
	}
	flagged, err := s.isFlagged()
	switch {
	case err != nil:
		return err
	case flagged:
		return errors.Join(ErrDamaged, errors.New("it is not encrypted, though every instance has a secret"))
	}
	return ErrNoSecret // An instance without one has started, and will read it.
}

// ReadSealed runs a function that reads a row and unseals its value, and runs it once more if that seems damaged.
// A plain value does, if its row has been encrypted between the two steps.
func ReadSealed[T any](read func() (T, error)) (T, error) {
	value, err := read()
	if errors.Is(err, ErrDamaged) {
		return read()
	}
	return value, err
}

// sealedTables are the tables that hold values. Each has the name of its primary key, and a query without a condition
// that selects that key, the id for which a value is sealed, and the value.
var sealedTables = map[string]struct {
	kind      Kind
	key, rows string
}{
	"retry_requests":  {KindRequest, "seq", `SELECT t.seq, d.id, t.sealed FROM retry_requests t JOIN retry_deliveries d ON d.seq = t.seq`},
	"retry_responses": {KindResponse, "seq", `SELECT t.seq, d.id, t.sealed FROM retry_responses t JOIN retry_deliveries d ON d.seq = t.seq`},
	"retry_excerpts":  {KindExcerpt, "seq", `SELECT t.seq, d.id, t.sealed FROM retry_excerpts t JOIN retry_deliveries d ON d.seq = t.seq`},
	"retry_keys":      {KindAnswer, "id", `SELECT t.id, t.id, t.sealed FROM retry_keys t`},
}

func (s *Store) encryptPlainValues() {
	ring := s.keyring.Load()
	if len(ring.keys) == 0 || ring.refusesPlain.Load() {
		return
	}
	if flagged, err := s.isFlagged(); flagged || err != nil {
		ring.refusesPlain.Store(flagged)
		return
	}
	if s.meetPeers() != nil || !s.encrypts() || s.presence.peers.Load().plain > 0 {
		return
	}
	for name, table := range sealedTables {
		encrypt := encryptTable[int64]
		if table.key == "id" {
			encrypt = encryptTable[string]
		}
		if encrypt(s, name) != nil {
			return
		}
	}
	var flagged int64
	err := s.Write(func(tx *Tx) (err error) {
		flagged, err = tx.Count(`INSERT INTO retry_flags SELECT CAST($1 AS TEXT) WHERE NOT EXISTS
			(SELECT 1 FROM retry_instances WHERE id NOT IN (SELECT id FROM retry_members WHERE encrypts)) ON CONFLICT DO NOTHING`, allEncrypted)
		return err
	})
	ring.refusesPlain.Store(err == nil && flagged > 0)
}

// encryptTable goes through a table once. It looks at many rows in a query, and holds one value at a time.
func encryptTable[K int64 | string](s *Store, name string) error {
	table := sealedTables[name]
	for after := *new(K); s.open.Err() == nil; {
		var plainRows []K
		seen := 0
		err := s.Read(func(tx *Tx) error {
			return tx.Each(func(row Row) error {
				var isPlain bool
				err := row.Scan(&after, &isPlain)
				if isPlain {
					plainRows = append(plainRows, after)
				}
				seen++
				return err
			}, `SELECT `+table.key+`, coalesce(substr(sealed, 1, 1) = $2, false) FROM `+name+` WHERE `+table.key+` > $1 ORDER BY 1 LIMIT 100`, after, []byte{plain})
		})
		for i := 0; err == nil && i < len(plainRows); i++ {
			err = encryptRow(s, name, plainRows[i])
		}
		if err != nil || seen == 0 {
			return err
		}
	}
	return s.open.Err()
}

func encryptRow[K int64 | string](s *Store, name string, key K) error {
	table := sealedTables[name]
	var id string
	var value []byte
	err := s.Read(func(tx *Tx) error {
		_, err := tx.Get([]any{new(K), &id, &value}, table.rows+` WHERE t.`+table.key+` = $1`, key)
		return err
	})
	if err != nil || len(value) == 0 || value[0] != plain {
		return err
	}
	moved, err := s.encryptParts(table.kind, id, value[1:])
	defer moved.Discard()
	var sealed []byte
	switch {
	case moved != nil && err == nil:
		sealed, err = moved.Seal(id)
	case err == nil, errors.Is(err, ErrDamaged): // A damaged value stays so.
		moved = nil
		sealed, err = s.encrypt(id, value[1:])
	}
	if err != nil {
		return err
	}
	return s.Write(func(tx *Tx) error {
		n, err := tx.Count(`UPDATE `+name+` SET sealed = $2 WHERE `+table.key+` = $1 AND sealed = $3`, key, sealed, value)
		if err != nil || n == 0 || moved == nil {
			return err
		}
		// An attempt may still be reading the plain parts.
		if err := Detach(tx, table.kind, key, s.Now().Add(stagedFor)); err != nil {
			return err
		}
		return Attach(tx, moved, key)
	})
}

// encryptParts stages a plain value again, with its body in encrypted parts. It is nil for one that has no plain parts.
func (s *Store) encryptParts(kind Kind, id string, data []byte) (*Staged, error) {
	parts, rest, err := split(kind, id, data)
	if err != nil || parts == nil || parts.Key != nil {
		return nil, err
	}
	staged := &Staged{store: s, kind: kind}
	var encoded bytes.Buffer
	if staged.parts, err = s.writeParts(s.open, &storedBody{store: s, list: parts}); err == nil {
		err = staged.parts.encode(&encoded)
	}
	_, _ = rest.WriteTo(&encoded) // Neither can fail.
	staged.encoded = encoded.Bytes()
	return staged, err
}
