package store

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/replay"
)

// What a row holds of a value is its encoded form after one of two beginnings:
//
//	plain
//	encrypted, 8 bytes that name the key, 16 bytes of salt; the rest is then in AES-256-GCM
//
// The salt gives each value a key of its own, as one key would wear out after 2^32 random nonces.
const (
	plain     = 0
	encrypted = 1

	markSize = 9
	saltSize = 16
)

// encrypt binds a value to the id of its row, if there is a secret.
func (s *Store) encrypt(id string, encoded []byte) ([]byte, error) {
	keys := s.keyring.Load().keys
	if len(keys) == 0 {
		s.sealedPlain.Store(new(time.Now()))
		return append([]byte{plain}, encoded...), nil
	}
	salt := make([]byte, saltSize)
	rand.Read(salt)
	aead, err := keys[0].cipher(salt)
	if err != nil {
		return nil, err
	}
	return aead.Seal(slices.Concat(keys[0].mark, salt), nil, encoded, []byte(id)), nil
}

func (s *Store) decrypt(id string, sealed []byte) ([]byte, error) {
	if len(sealed) > 0 && sealed[0] == plain {
		return sealed[1:], s.refusePlain()
	}
	if len(sealed) < markSize+saltSize || sealed[0] != encrypted {
		return nil, ErrDamaged
	}
	key, ok := s.keyring.Load().find(sealed[:markSize])
	if !ok {
		return nil, s.unknownKey(sealed[:markSize])
	}
	aead, err := key.cipher(sealed[markSize:][:saltSize])
	if err != nil {
		return nil, err
	}
	encoded, err := aead.Open(nil, nil, sealed[markSize+saltSize:], []byte(id))
	if err != nil {
		return nil, ErrDamaged
	}
	return encoded, nil
}

// unknownKey tells a key that some instance has from a damaged name of one.
func (s *Store) unknownKey(mark []byte) error {
	registered, err := s.Exists(`SELECT 1 FROM retry_secrets WHERE id = $1`, mark)
	switch {
	case err != nil:
		return err
	case registered:
		return s.note(ErrNoSecret)
	}
	return ErrDamaged
}

func (k key) cipher(salt []byte) (cipher.AEAD, error) {
	derived, err := hkdf.Key(sha256.New, k.material, salt, "", 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(derived)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Hash stands in for values that are only ever compared. No two lists give the same input.
func Hash[T string | []byte](parts ...T) string { return hex.EncodeToString(digest(parts...)) }

// HashContent is the [Hash] of a body.
func HashContent(body replay.Content) (string, error) {
	hash := sha256.New()
	hash.Write(binary.BigEndian.AppendUint64(nil, uint64(body.Size())))
	err := replay.Copy(hash, body)
	return hex.EncodeToString(hash.Sum(nil)[:digestSize]), err
}

const digestSize = 20

func digest[T string | []byte](parts ...T) []byte {
	hash := sha256.New()
	for _, part := range parts {
		hash.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		hash.Write([]byte(part))
	}
	return hash.Sum(nil)[:digestSize]
}
