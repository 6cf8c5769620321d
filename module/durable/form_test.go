package durable_test

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func form(boundary, amount string) string {
	return fmt.Sprintf("--%s\r\nContent-Disposition: form-data; name=amount\r\n\r\n%s\r\n--%[1]s--\r\n", boundary, amount)
}

func (p proxy) postForm(path, boundary, amount string) string {
	p.t.Helper()
	return summary(p.post(path, form(boundary, amount), key, "Content-Type: multipart/form-data; boundary="+boundary))
}

// keysAndQueue has retry_dedupe at /keys, and a queue at any other path.
func keysAndQueue(upstream, keyOptions, queueOptions string) string {
	return lines("handle /keys {; %s; }", dedupeTo(upstream, keyOptions)) + queueTo(upstream, queueOptions)
}

func TestAFormWithANewBoundaryIsARepeat(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		u := caddytest.StartUpstream(t, charges())
		p := start(t, storeAt(at, ""), keysAndQueue(u.Addr, "", "wait 25s"))
		for _, path := range []string{"/keys", "/queue"} {
			first := p.postForm(path, "one", "10")
			assert.Equal(t, first, p.postForm(path, "another", "10"), path)
			assert.Equal(t, "422 idempotency_key_reused", p.postForm(path, "one", "11"), path)
			assert.Equal(t, "422 idempotency_key_reused", p.postForm(path+"?to=bob", "another", "10"), path)
			assert.Len(t, u.Hits(path), 1, path)
		}
	})
}

// releasedFingerprint is that of the first release, for an anonymous POST.
func releasedFingerprint(path, body string) string {
	return store.Hash("POST", "127.0.0.1", path, "", "", store.Hash(body))
}

func TestAFormThatTheFirstReleaseStoredIsStillKnown(t *testing.T) {
	t.Parallel()
	at := storetest.SQLite(t)
	u := caddytest.StartUpstream(t, charges())
	p := start(t, storeAt(at, ""), keysAndQueue(u.Addr, "upstream_dedupes; max_wait 2s", "wait 25s"))
	db := openSQLite(t, at)
	for path, table := range map[string]string{"/keys": "retry_keys", "/queue": "retry_deliveries"} {
		first := p.postForm(path, "one", "10")
		_, err := db.ExecContext(t.Context(), `UPDATE `+table+` SET fingerprint = ?`, releasedFingerprint(path, form("one", "10")))
		require.NoError(t, err)
		assert.Equal(t, first, p.postForm(path, "one", "10"), path)
		assert.Equal(t, "422 idempotency_key_reused", p.postForm(path, "one", "11"), path)
	}
	_, err := db.ExecContext(t.Context(), `UPDATE retry_keys SET state = 'unknown'`)
	require.NoError(t, err)
	assert.Equal(t, "201 charge 3", p.postForm("/keys", "one", "10"), "an unknown outcome runs again")
}

func TestBesideTheFirstReleaseAFormIsStoredAsThatKnowsIt(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		s, err := store.Open(at, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		defer s.Close()
		require.NoError(t, s.Write(func(tx *store.Tx) error { // The first release has a heartbeat, and no row in retry_members.
			return tx.Exec(`INSERT INTO retry_instances VALUES ('released', $1)`, s.Now().Add(time.Hour).UnixMilli())
		}))
		u := caddytest.StartUpstream(t, charges())
		p := start(t, storeAt(at, ""), keysAndQueue(u.Addr, "", ""))
		for path, table := range map[string]string{"/keys": "retry_keys", "/queue": "retry_deliveries"} {
			p.postForm(path, "one", "10")
			found, err := s.Exists(`SELECT 1 FROM `+table+` WHERE fingerprint = $1`, releasedFingerprint(path, form("one", "10")))
			require.NoError(t, err)
			assert.True(t, found, path)
		}
	})
}
