package store_test

import (
	"bytes"
	"encoding/gob"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

// keep stores an answer under a key, and returns what its row holds.
func keep(t *testing.T, s *store.Store, id string, answer *store.Response) []byte {
	t.Helper()
	staged, err := store.Stage(t.Context(), s, store.KindAnswer, answer)
	require.NoError(t, err)
	sealed, err := staged.Seal(id)
	require.NoError(t, err)
	require.NoError(t, s.Write(func(tx *store.Tx) error {
		require.NoError(t, addKey(tx, id, 0, sealed))
		return store.Attach(tx, staged, id)
	}))
	return sealed
}

func text(t *testing.T, r *store.Response) string {
	t.Helper()
	body, err := io.ReadAll(replay.Open(r.Content))
	require.NoError(t, err)
	return string(body)
}

var large = strings.Repeat("a private line\n", 30_000)

func TestNoFlippedBitOfAValueGoesUnnoticed(t *testing.T) {
	s := open(t, storetest.SQLite(t))
	sealed := keep(t, s, "id", &store.Response{Status: 200, Content: strings.NewReader("pay 100")})
	for bit := range 8 * len(sealed) {
		flipped := slices.Clone(sealed)
		flipped[bit/8] ^= 1 << (bit % 8)
		_, err := store.Unseal[store.Response](s, store.KindAnswer, "id", flipped)
		require.ErrorIs(t, err, store.ErrDamaged, "bit %d", bit)
	}
	_, err := store.Unseal[store.Response](s, store.KindResponse, "id", sealed)
	assert.ErrorIs(t, err, store.ErrDamaged, "as another kind")
	_, err = store.Unseal[store.Response](s, store.KindAnswer, "another", sealed)
	assert.ErrorIs(t, err, store.ErrDamaged, "in another row")
}

func TestALargeBodyIsKeptInPartsForAsLongAsItsRow(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		s := open(t, at)
		ring, err := s.Unlock([]string{"secret"})
		require.NoError(t, err)
		s.Use(ring)
		sealed := keep(t, s, "id", &store.Response{Content: strings.NewReader(large)})
		abandoned, err := store.Stage(t.Context(), s, store.KindAnswer, &store.Response{Content: strings.NewReader(large)})
		require.NoError(t, err)
		abandoned.Discard()
		bodies := func(n int) {
			require.Eventually(t, func() bool { return len(column[string](t, s, `SELECT id FROM retry_bodies`)) == n }, time.Minute, 20*time.Millisecond)
		}
		bodies(1)

		got, err := store.Unseal[store.Response](s, store.KindAnswer, "id", sealed)
		require.NoError(t, err)
		assert.Equal(t, large, text(t, got))
		assert.NotContains(t, string(bytes.Join(column[[]byte](t, s, `SELECT data FROM retry_parts`), nil)), "private")

		exec(t, s, `UPDATE retry_parts SET data = (SELECT data FROM retry_parts WHERE n = 1) WHERE n = 2`)
		_, err = store.Unseal[store.Response](s, store.KindAnswer, "id", sealed)
		assert.ErrorIs(t, err, store.ErrDamaged)

		exec(t, s, `DELETE FROM retry_keys`)
		bodies(0)
		assert.Empty(t, column[int](t, s, `SELECT n FROM retry_parts`))
	})
}

func TestTheFirstReleaseReadsASmallValueAndNeverHalfALargeOne(t *testing.T) {
	s := open(t, storetest.SQLite(t))
	asThen := func(id, body string) (string, error) {
		var value struct {
			Status int
			Body   []byte
		}
		sealed := keep(t, s, id, &store.Response{Status: 200, Content: strings.NewReader(body)})
		err := gob.NewDecoder(bytes.NewReader(sealed[1:])).Decode(&value)
		return string(value.Body), err
	}
	body, err := asThen("small", "small")
	require.NoError(t, err)
	assert.Equal(t, "small", body)
	_, err = asThen("large", large)
	assert.Error(t, err)
}

func TestAnOutcomeIsStoredThoughItsAnswerHasNoRoom(t *testing.T) {
	at, disk := storetest.SQLiteOnDisk(t)
	s := open(t, at)
	disk.Leave(1 << 20)
	assert.ErrorIs(t, s.CheckRoom(0), store.ErrNoSpace)
	err := s.WriteWithAnswer(t.Context(), store.KindAnswer, &store.Response{Content: strings.NewReader(large)}, func(tx *store.Tx, answer *store.Staged) error {
		assert.Nil(t, answer)
		return addKey(tx, "id", 0, nil)
	})
	require.NoError(t, err)
	assert.Len(t, column[string](t, s, `SELECT id FROM retry_keys`), 1)
}
