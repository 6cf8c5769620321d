package store

import (
	"bytes"
	"crypto/pbkdf2"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/caddy-retry/caddy-retry/internal/nudge"
)

// Keyring is the keys made from the secrets of one configuration. The first encrypts, and all decrypt.
type Keyring struct {
	keys         []key
	refusesPlain atomic.Bool // stays set, whatever is later done to the store
}

type key struct {
	mark     []byte // starts each value that it encrypted
	material []byte
}

func (k *Keyring) find(mark []byte) (key, bool) {
	i := slices.IndexFunc(k.keys, func(k key) bool { return bytes.Equal(k.mark, mark) })
	if i < 0 {
		return key{}, false
	}
	return k.keys[i], true
}

// Unlock checks that secrets open all that is stored, and changes nothing if they do not.
// The keyring takes effect with [Store.Use].
func (s *Store) Unlock(secrets []string) (*Keyring, error) {
	var known [][]byte
	err := s.Read(func(tx *Tx) (err error) {
		known, err = Column[[]byte](tx, `SELECT id FROM retry_secrets`)
		return err
	})
	if err != nil {
		return nil, err
	}
	ring := new(Keyring)
	if len(secrets) > 0 {
		flagged, err := s.isFlagged()
		if err != nil {
			return nil, err
		}
		ring.refusesPlain.Store(flagged || s.keyring.Load().refusesPlain.Load())
	}
	for _, secret := range secrets {
		derived, err := pbkdf2.Key(sha256.New, secret, []byte(s.salt), 100_000, 32)
		if err != nil {
			return nil, err
		}
		hash := sha256.Sum256(derived)
		ring.keys = append(ring.keys, key{append([]byte{encrypted}, hash[:markSize-1]...), derived})
	}

	dropped := slices.DeleteFunc(slices.Clone(known), func(mark []byte) bool { _, ok := ring.find(mark); return ok })
	switch {
	case len(known) == 0 && len(secrets) == 0:
		return ring, nil
	case len(known) > 0 && len(secrets) > 0 && len(dropped) == len(known):
		return nil, errors.New("the secret is not this store's; to change it, write the new one and then the old one")
	}
	for _, mark := range dropped {
		switch used, err := s.uses(mark); {
		case err != nil:
			return nil, err
		case used && len(secrets) == 0:
			return nil, errors.New("the store is encrypted; give its secret")
		case used:
			return nil, errors.New("stored requests or answers need an older secret; keep it after the new one until they have expired")
		}
	}
	return ring, s.Write(func(tx *Tx) error {
		for _, mark := range dropped {
			if err := tx.Exec(`DELETE FROM retry_secrets WHERE id = $1`, mark); err != nil {
				return err
			}
		}
		if len(secrets) == 0 {
			return tx.Exec(`DELETE FROM retry_flags WHERE name = $1`, allEncrypted)
		}
		return ring.register(tx)
	})
}

// register notes the key that encrypts, so that a start without it can be refused.
func (k *Keyring) register(tx *Tx) error {
	if len(k.keys) == 0 {
		return nil
	}
	return tx.Exec(`INSERT INTO retry_secrets VALUES ($1) ON CONFLICT DO NOTHING`, k.keys[0].mark)
}

// keepRegistered puts back the key in use. Another instance, or a reload that then failed, drops it if no row has it yet.
func (s *Store) keepRegistered() {
	ring := s.keyring.Load()
	if len(ring.keys) == 0 {
		return
	}
	registered, err := s.Exists(`SELECT 1 FROM retry_secrets WHERE id = $1`, ring.keys[0].mark)
	if err == nil && !registered {
		_ = s.Write(ring.register)
	}
}

// uses reports whether any row is encrypted with the key that has this mark.
func (s *Store) uses(mark []byte) (used bool, err error) {
	for table := range sealedTables {
		used, err = s.Exists(fmt.Sprintf(`SELECT 1 FROM %s WHERE substr(sealed, 1, %d) = $1`, table, markSize), mark)
		if used || err != nil {
			break
		}
	}
	return used, err
}

// Use puts a keyring into effect.
func (s *Store) Use(ring *Keyring) {
	s.keyring.Store(ring)
	nudge.Send(s.keyringChanged)
}
