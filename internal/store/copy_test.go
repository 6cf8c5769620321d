package store_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

const aDelivery = `INSERT INTO retry_deliveries (id, queue, state, in_line, attempts, record, accepted_at, size) VALUES ('1', 'q', 'delivering', true, 0, '{}', 0, 7)`

// stopped runs statements in a store, and closes it.
func stopped(t *testing.T, at store.Location, statements ...string) store.Location {
	t.Helper()
	s, err := store.Open(at, quiet)
	require.NoError(t, err)
	defer s.Close()
	for _, statement := range statements {
		exec(t, s, statement)
	}
	return at
}

func TestACopyKnowsEveryTable(t *testing.T) {
	t.Parallel()
	tables := column[string](t, open(t, storetest.Postgres(t)), `SELECT CAST(tablename AS text) FROM pg_tables WHERE schemaname = current_schema()`)
	assert.ElementsMatch(t, tables, store.KnownTables)
}

func TestACopyCountsWhatItBringsAndWhatFollows(t *testing.T) {
	t.Parallel()
	from, to := stopped(t, storetest.SQLite(t), aDelivery), stopped(t, storetest.Postgres(t))
	_, err := store.Copy(t.Context(), from.Path, to.URL)
	require.NoError(t, err)
	s := open(t, to)
	exec(t, s, `INSERT INTO retry_deliveries (id, queue, state, in_line, attempts, record, accepted_at) VALUES ('2', 'q', 'pending', true, 0, '{}', 0)`)
	assert.Equal(t, []string{"1", "2"}, column[string](t, s, `SELECT id FROM retry_deliveries ORDER BY seq`))
	assert.NoError(t, s.Read(func(tx *store.Tx) error {
		counts, err := s.Counts(tx, "")
		assert.Equal(t, []store.Count{{Queue: "q", State: "pending", N: 2, Bytes: 7}}, counts)
		return err
	}))
}

func TestACopyRefusesWhatWouldLoseOrRepeatSomething(t *testing.T) {
	t.Parallel()
	fit, empty := stopped(t, storetest.SQLite(t), aDelivery), stopped(t, storetest.Postgres(t))
	running, used := storetest.SQLite(t), storetest.Postgres(t)
	frozen := open(t, running)
	exec(t, frozen, `CREATE TRIGGER silent BEFORE INSERT ON retry_instances BEGIN SELECT RAISE(IGNORE); END`)
	exec(t, frozen, `DELETE FROM retry_instances`)
	open(t, used)
	notes := filepath.Join(t.TempDir(), "notes.txt")
	require.NoError(t, os.WriteFile(notes, []byte("Somebody's only copy of something.\n"), 0o600))
	for _, c := range []struct {
		from, to store.Location
		says     string
	}{
		{running, empty, "an instance is using it"},
		{stopped(t, storetest.SQLite(t), `INSERT INTO retry_instances VALUES ('first release', 9999999999999)`), empty, "an instance is using it"},
		{fit, used, "an instance is using it"},
		{fit, stopped(t, storetest.Postgres(t), aDelivery), "it is not empty: it has deliveries"},
		{fit, stopped(t, storetest.Postgres(t), `INSERT INTO retry_paused VALUES ('q')`), "it has a paused queue"},
		{fit, stopped(t, storetest.Postgres(t), `INSERT INTO retry_keys VALUES ('k', '', '', 'unknown', '', '', 0)`), "it has idempotency keys"},
		{fit, stopped(t, storetest.Postgres(t), `UPDATE retry_schema SET version = 3`), "run the newer release"},
		{stopped(t, storetest.SQLite(t), `UPDATE retry_schema SET version = 3`), empty, "run the newer release"},
		{store.Location{Path: notes}, empty, "it cannot be read as a store"},
		{store.Location{Path: notes + ".db"}, empty, "no such file"},
		{stopped(t, storetest.SQLite(t), aDelivery, `INSERT INTO retry_paused VALUES (CAST(x'ff' AS TEXT))`), empty, "retry_paused: "},
	} {
		_, err := store.Copy(t.Context(), c.from.Path, c.to.URL)
		require.ErrorContains(t, err, c.says)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	assert.NoFileExists(t, notes+".db")
	assert.Empty(t, column[string](t, open(t, empty), `SELECT id FROM retry_deliveries`))
}

func TestALoneInstanceOnSQLiteDoesNotWaitForItsPredecessor(t *testing.T) {
	t.Parallel()
	const alive = `SELECT id FROM retry_instances`
	at := stopped(t, storetest.SQLite(t), `INSERT INTO retry_instances VALUES ('killed', 9999999999999), ('first release', 9999999999999)`, `INSERT INTO retry_members VALUES ('killed', false)`)
	first := open(t, at)
	assert.ElementsMatch(t, []string{first.Instance(), "first release"}, column[string](t, first, alive))

	link := filepath.Join(t.TempDir(), "link.db")
	require.NoError(t, os.Symlink(at.Path, link))
	second := open(t, store.Location{Path: link})
	assert.ElementsMatch(t, []string{first.Instance(), second.Instance(), "first release"}, column[string](t, first, alive))
}
