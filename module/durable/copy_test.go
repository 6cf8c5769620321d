package durable_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

// copied moves a file's store to PostgreSQL.
func copied(t *testing.T, from store.Location) store.Location {
	t.Helper()
	to := storetest.Postgres(t)
	before, err := os.ReadFile(from.Path)
	require.NoError(t, err)
	out := caddytest.Run(t, "", "retry-store", "copy", "--from", from.Path, "--to", to.URL)
	require.Zero(t, out.Exit, out.Stderr)
	after, err := os.ReadFile(from.Path)
	require.NoError(t, err)
	assert.Equal(t, store.Hash(before), store.Hash(after), "the file stays as it was")
	return to
}

func TestACopyTakesWhatAKilledInstanceLeftInFlight(t *testing.T) {
	t.Parallel()
	from, to := storetest.SQLite(t), storetest.Postgres(t)
	u := caddytest.StartUpstream(t, caddytest.Hang, ok)
	site := queueTo(u.Addr, "order_by {path}")
	p := start(t, storeAt(from, ""), site)
	first, second := p.enqueue("/", "1"), p.enqueue("/", "2")
	awaitHits(t, u, "/", 1)
	copyIt := func() caddytest.Output {
		return caddytest.Run(t, "", "retry-store", "copy", "--from", "SQLite "+from.Path, "--to", "postgres "+to.URL)
	}
	assertSays(t, copyIt(), "an instance is using it; stop that first")
	p.Kill()
	assert.Contains(t, copyIt().Stdout, "Deliveries copied: 2")
	assertSays(t, copyIt(), "it is not empty")

	start(t, storeAt(to, ""), site).await(second, "state", "delivered")
	for i, id := range []string{first, first, second} {
		assert.Equal(t, id, u.Hits("/")[i].Header.Get("Retry-Delivery-Id"))
	}
}

func TestACopySaysWhatIsWrongWithItsFlags(t *testing.T) {
	t.Parallel()
	const url = "postgres://u:hunter2@127.0.0.1:1/d"
	for want, flags := range map[string][2]string{
		"use pg_dump": {url, url}, "--to: want the URL": {"a.db", "b.db"}, "--from is empty": {" ", url},
		"{env.UNSET} is empty": {"sqlite:a.db", "{env.UNSET}"}, "a.db: no such file": {"sqlite:a.db", url},
	} {
		out := caddytest.Run(t, t.TempDir(), "retry-store", "copy", "--from", flags[0], "--to", flags[1])
		assertSays(t, out, want)
		assert.NotContains(t, out.Stderr, "hunter2")
	}
}
