package store

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/gob"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
)

// A stored value is a gob, which keeps bytes that are not UTF-8, after one of two beginnings:
//
//	plain
//	encrypted, 8 bytes that name the key, 16 bytes of salt; the gob is then in AES-256-GCM
//
// The salt gives each value a key of its own, as one key would wear out after 2^32 random nonces.
const (
	plain     = 0
	encrypted = 1

	markSize = 9
	saltSize = 16
)

// Response is a stored answer.
type Response = outcome.Response

// Seal encodes a value, and encrypts it if there is a secret. Only the row with this id can unseal it.
func Seal[T any](s *Store, id string, value *T) ([]byte, error) {
	encoded := bytes.NewBuffer([]byte{plain})
	if err := gob.NewEncoder(encoded).Encode(value); err != nil {
		return nil, err
	}
	keys := s.keyring.Load().keys
	if len(keys) == 0 {
		return encoded.Bytes(), nil
	}
	salt := make([]byte, saltSize)
	rand.Read(salt)
	aead, err := keys[0].cipher(salt)
	if err != nil {
		return nil, err
	}
	return aead.Seal(slices.Concat(keys[0].mark, salt), nil, encoded.Bytes()[1:], []byte(id)), nil
}

// Unseal undoes Seal.
func Unseal[T any](s *Store, id string, sealed []byte) (*T, error) {
	encoded, err := s.keyring.Load().open(id, sealed)
	value := new(T)
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(encoded)).Decode(value)
	}
	if err != nil {
		return nil, s.note(fmt.Errorf("reading what is stored for %s: %w", id, err))
	}
	return value, nil
}

func (k *Keyring) open(id string, sealed []byte) ([]byte, error) {
	if len(sealed) > 0 && sealed[0] == plain {
		return sealed[1:], nil
	}
	if len(sealed) < markSize+saltSize {
		return nil, errors.New("it is damaged")
	}
	key, ok := k.find(sealed[:markSize])
	if !ok {
		return nil, errors.New("it needs a secret that this instance lacks")
	}
	aead, err := key.cipher(sealed[markSize:][:saltSize])
	if err != nil {
		return nil, err
	}
	return aead.Open(nil, nil, sealed[markSize+saltSize:], []byte(id))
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
func Hash[T string | []byte](parts ...T) string {
	hash := sha256.New()
	for _, part := range parts {
		hash.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		hash.Write([]byte(part))
	}
	return hex.EncodeToString(hash.Sum(nil)[:20])
}
