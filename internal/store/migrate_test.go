package store_test

import (
	"os"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func TestAMigrationCountsWhatIsThereAndWaitsForNoAcceptThatWouldWaitForIt(t *testing.T) {
	at := storetest.Postgres(t)
	first, err := pgx.Connect(t.Context(), at.URL)
	require.NoError(t, err)
	defer first.Close(t.Context())
	schema, err := os.ReadFile("migrations/postgres/001.sql")
	require.NoError(t, err)
	const insert = `INSERT INTO retry_deliveries (id, queue, state, in_line, attempts, record, accepted_at) VALUES (random(), 'q', 'delivering', false, 0, '{}', 0);`
	run := func(script string) {
		_, err := first.Exec(t.Context(), script)
		require.NoError(t, err)
	}
	run(string(schema) + insert + `INSERT INTO retry_requests VALUES (1, 'five!');
		CREATE TABLE retry_schema (version INTEGER PRIMARY KEY, salt TEXT NOT NULL); INSERT INTO retry_schema VALUES (1, 'salt')`)

	run(`BEGIN; SET LOCAL idle_in_transaction_session_timeout = '20s'; SELECT sum(n) FROM retry_counts`)
	s := open(t, at)
	run(insert + `COMMIT`)
	assert.NoError(t, s.Read(func(tx *store.Tx) error {
		counts, err := s.Counts(tx, "")
		assert.Equal(t, []store.Count{{Queue: "q", State: "pending", N: 2, Bytes: 5}}, counts)
		return err
	}))
}
