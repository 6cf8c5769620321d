package store_test

import (
	"bytes"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func TestSecretsEncryptAndCanBeChanged(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		s := open(t, at)
		use := func(secrets ...string) error {
			ring, err := s.Unlock(secrets)
			if err == nil {
				s.Use(ring)
			}
			return err
		}
		answer := &store.Response{Status: 200, Header: http.Header{"X": {"private \xff"}}, Content: strings.NewReader("private \x00")}
		seal := func(id string) []byte {
			return keep(t, s, id, answer)
		}
		opens := func(id string, sealed []byte) bool {
			got, err := store.Unseal[store.Response](s, store.KindAnswer, id, sealed)
			return err == nil && assert.Equal(t, answer.Header, got.Header) && assert.Equal(t, "private \x00", text(t, got))
		}

		plain := seal("plain")
		require.NoError(t, use("old"))
		old := seal("old")
		assert.Contains(t, string(plain), "private")
		assert.NotContains(t, string(old), "private")
		assert.False(t, opens("another row", old))
		assert.False(t, opens("old", old[:len(old)-1]))
		assert.False(t, opens("old", old[:3]))

		assert.ErrorContains(t, use(), "the store is encrypted")
		assert.ErrorContains(t, use("wrong"), "the secret is not this store's")
		require.NoError(t, use("new", "old"))
		young := seal("new")
		assert.True(t, opens("plain", plain) && opens("old", old) && opens("new", young))

		assert.ErrorContains(t, use("new"), "need an older secret")
		exec(t, s, `DELETE FROM retry_keys WHERE id = 'old'`)
		require.NoError(t, use("new"))
		assert.True(t, opens("new", young))
		assert.False(t, opens("old", old))
		assert.ErrorContains(t, use("old"), "the secret is not this store's")
	})
}

func TestASecretThatNoRowUsesCanBeLeftOut(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		s := open(t, at)
		add := func(id string) { keep(t, s, id, &store.Response{Status: 200}) }
		unlock := func(secrets ...string) *store.Keyring {
			ring, err := s.Unlock(secrets)
			require.NoError(t, err)
			return ring
		}
		add("plain")
		unlock("of a reload that failed")
		unlock()

		s.Use(unlock("another"))
		unlock() // a reload that fails too, so the secret stays in use
		add("encrypted")
		assert.EventuallyWithT(t, func(t *assert.CollectT) {
			_, err := s.Unlock(nil)
			assert.ErrorContains(t, err, "the store is encrypted")
		}, 30*time.Second, 50*time.Millisecond)
	})
}

func TestOnceAllHaveASecretNoPlainValueOpens(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		without, err := store.Open(at, quiet)
		require.NoError(t, err)
		plain := keep(t, without, "early", &store.Response{Content: strings.NewReader("private")})
		keep(t, without, "large", &store.Response{Content: strings.NewReader(large)})
		s := open(t, at)
		ring, err := s.Unlock([]string{"secret"})
		require.NoError(t, err)
		s.Use(ring)
		unseal := func(sealed []byte) error {
			_, err := store.Unseal[store.Response](s, store.KindAnswer, "early", sealed)
			return err
		}
		assert.Never(t, func() bool { return unseal(plain) != nil }, 1500*time.Millisecond, 50*time.Millisecond, "an instance may still write one")

		without.Close()
		require.Eventually(t, func() bool { return errors.Is(unseal(plain), store.ErrDamaged) }, time.Minute, 20*time.Millisecond)
		stored := column[[]byte](t, s, `SELECT sealed FROM retry_keys ORDER BY id`)
		parts := column[[]byte](t, s, `SELECT data FROM retry_parts WHERE body IN (SELECT id FROM retry_bodies WHERE answer = 'large')`)
		assert.NotContains(t, string(bytes.Join(slices.Concat(stored, parts), nil)), "private")
		assert.NoError(t, unseal(stored[0]))
		got, err := store.Unseal[store.Response](s, store.KindAnswer, "large", stored[1])
		require.NoError(t, err)
		assert.Equal(t, large, text(t, got))
	})
}

func TestHashKeepsItsPartsApart(t *testing.T) {
	assert.NotEqual(t, store.Hash("ab", "c"), store.Hash("a", "bc"))
}

func TestABodyHashesAlikeWhereverItIsHeld(t *testing.T) {
	hash, err := store.HashContent(strings.NewReader("body"))
	require.NoError(t, err)
	assert.Equal(t, store.Hash("body"), hash)
}
