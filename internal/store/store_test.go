package store_test

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

var quiet = slog.New(slog.DiscardHandler)

func open(t *testing.T, at store.Location) *store.Store {
	t.Helper()
	s, err := store.Open(at, quiet)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func exec(t *testing.T, s *store.Store, statement string, args ...any) {
	t.Helper()
	require.NoError(t, s.Write(func(tx *store.Tx) error { return tx.Exec(statement, args...) }))
}

func column[T any](t *testing.T, s *store.Store, query string) (values []T) {
	t.Helper()
	assert.NoError(t, s.Read(func(tx *store.Tx) (err error) {
		values, err = store.Column[T](tx, query)
		return err
	}))
	return values
}

func addKey(tx *store.Tx, id string, expiresAt int64, sealed []byte) error {
	return tx.Exec(`INSERT INTO retry_keys (id, name, fingerprint, state, run, instance, ttl, expires_at, sealed)
		VALUES ($1, '', '', 'answered', '', '', 0, $2, $3)`, id, expiresAt, sealed)
}

func TestInstancesMayStartAtOnce(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		var starts sync.WaitGroup
		for range 4 {
			starts.Go(func() {
				if s, err := store.Open(at, quiet); assert.NoError(t, err) {
					s.Close()
				}
			})
		}
		starts.Wait()
		s := open(t, at)
		assert.Equal(t, []int{2}, column[int](t, s, `SELECT version FROM retry_schema`))
		assert.Equal(t, []string{s.Instance()}, column[string](t, s, `SELECT id FROM retry_instances`))
	})
}

func TestReleasedMigrationsStayAsTheyAre(t *testing.T) {
	for file, hash := range map[string]string{
		"sqlite/001.sql": "b2aa2c3f55c2987927a91ad2ecd156e6f2f22303", "postgres/001.sql": "6b7adae43db2e6bd62356af58eba3a664f3061dc",
		"sqlite/002.sql": "57eea2ceae7c7146ca752d123afdfb4c8fd73a2a", "postgres/002.sql": "eb51d66e47663b2902c2a9d1635ea3fc375900ef",
	} {
		text, err := os.ReadFile("migrations/" + file)
		require.NoError(t, err)
		assert.Equal(t, hash, store.Hash(text), file)
	}
}

func TestANewerSchemaIsRefusedUntouched(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		newer := open(t, at)
		exec(t, newer, `UPDATE retry_schema SET version = 3`)
		_, err := store.Open(at, quiet)
		assert.ErrorContains(t, err, "its schema is version 3, and this release knows only up to 2")
		assert.NotContains(t, err.Error(), "hunter2")
		assert.Equal(t, []int{3}, column[int](t, newer, `SELECT version FROM retry_schema`))
		assert.Len(t, column[string](t, newer, `SELECT id FROM retry_instances`), 1)
	})
}

func TestAFileThatIsNoDatabaseIsLeftAlone(t *testing.T) {
	path, text := filepath.Join(t.TempDir(), "notes.txt"), []byte("Somebody's only copy of something.\n")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	_, err := store.Open(store.Location{Path: path}, quiet)
	assert.ErrorContains(t, err, path+": file is not a database")
	after, _ := os.ReadFile(path)
	assert.Equal(t, text, after)
}

func TestTheFilesArePrivateAndSynced(t *testing.T) {
	at := storetest.SQLite(t)
	s := open(t, at)
	for path, mode := range map[string]os.FileMode{filepath.Dir(at.Path): 0o700, at.Path: 0o600, at.Path + "-wal": 0o600} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, mode, info.Mode().Perm(), path)
	}
	require.NoError(t, s.Write(func(tx *store.Tx) error {
		level, err := store.Column[int](tx, `PRAGMA synchronous`)
		assert.Equal(t, []int{2}, level, "FULL")
		return err
	}))
}

func TestAServerThatWouldNotSyncIsOverruled(t *testing.T) {
	at := storetest.Postgres(t)
	at.URL += "&synchronous_commit=off"
	assert.Equal(t, []string{"on"}, column[string](t, open(t, at), `SHOW synchronous_commit`))
}

func TestAChangeThatFailsTakesNoOtherWithIt(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		s, failure := open(t, at), errors.New("it fails")
		var writers sync.WaitGroup
		for i := range 100 {
			writers.Go(func() {
				err := s.Write(func(tx *store.Tx) error {
					if err := addKey(tx, fmt.Sprint(i), 0, nil); err != nil || i%10 > 0 {
						return err
					}
					return failure
				})
				assert.Equal(t, i%10 == 0, err != nil, err)
			})
		}
		writers.Wait()
		assert.Len(t, column[string](t, s, `SELECT id FROM retry_keys`), 90)
	})
}

func TestExpiredRowsMakeRoomInAFullStore(t *testing.T) {
	s := open(t, storetest.SQLite(t))
	exec(t, s, fmt.Sprint(`PRAGMA max_page_count = `, column[int](t, s, `PRAGMA page_count`)[0]+100))
	add := func(id string, expiresAt int64) error {
		return s.Write(func(tx *store.Tx) error { return addKey(tx, id, expiresAt, make([]byte, 150<<10)) })
	}
	require.NoError(t, add("old", 1))
	require.NoError(t, add("young", time.Now().Add(time.Hour).UnixMilli()))
	assert.ErrorContains(t, add("new", 1), "disk is full")
	s.Expire("retry_keys")
	assert.NoError(t, add("new", 1))
	assert.ElementsMatch(t, []string{"young", "new"}, column[string](t, s, `SELECT id FROM retry_keys`))
}

func TestOnlyASilentInstanceIsBuried(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		a, b := open(t, at), open(t, at)
		began := a.Now()
		exec(t, a, `INSERT INTO retry_instances VALUES ('silent', $1)`, began.UnixMilli())
		living := func() []string { return column[string](t, a, `SELECT id FROM retry_instances`) }
		require.Eventually(t, func() bool { return len(living()) < 3 }, time.Minute, 20*time.Millisecond)
		assert.GreaterOrEqual(t, a.Now().Sub(began), 5*time.Second)
		assert.ElementsMatch(t, []string{a.Instance(), b.Instance()}, living())
	})
}

func TestCountsStayExactWhileTheyAreFolded(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		s := open(t, at)
		for _, id := range []string{"a", "b", "c"} {
			exec(t, s, `INSERT INTO retry_deliveries (id, queue, state, in_line, attempts, record, accepted_at, size)
				VALUES ($1, 'q', 'pending', false, 0, '{}', 0, 10)`, id)
		}
		exec(t, s, `UPDATE retry_deliveries SET state = 'delivering' WHERE id = 'a'`)
		exec(t, s, `UPDATE retry_deliveries SET state = 'dead', size = 7 WHERE id = 'b'`)
		check := func() {
			assert.NoError(t, s.Read(func(tx *store.Tx) error {
				counts, err := s.Counts(tx, "q")
				assert.ElementsMatch(t, []store.Count{{"q", "pending", 2, 20}, {"q", "dead", 1, 7}}, counts)
				return err
			}))
		}
		check()
		require.Eventually(t, func() bool { return len(column[int](t, s, `SELECT n FROM retry_counts WHERE n > 0`)) == 2 }, time.Minute, 20*time.Millisecond)
		check()
	})
}

func TestNoRowIsUpdatedByEveryAccept(t *testing.T) {
	s := open(t, storetest.Postgres(t))
	require.NoError(t, s.Write(func(tx *store.Tx) error {
		require.NoError(t, tx.Exec(`INSERT INTO retry_deliveries (id, queue, state, in_line, attempts, record, accepted_at)
			VALUES ('a', 'q', 'pending', false, 0, '{}', 0)`))
		locked, err := store.Column[string](tx, `SELECT CAST(CAST(relation AS regclass) AS text) FROM pg_locks WHERE pid = pg_backend_pid() AND relation IS NOT NULL`)
		assert.Contains(t, locked, "retry_deliveries")
		assert.NotContains(t, locked, "retry_counts")
		return err
	}))
}

func TestTheTablesOfAnApplicationsRiverAreLeftAlone(t *testing.T) {
	s := open(t, storetest.Postgres(t))
	assert.Empty(t, column[string](t, s, `SELECT CAST(tablename AS text) FROM pg_tables WHERE schemaname = current_schema() AND tablename NOT LIKE 'retry%'`))
}

func TestSessionsThatTurnReadOnlyAreDropped(t *testing.T) {
	s := open(t, storetest.Postgres(t))
	var inAll, sessions sync.WaitGroup
	inAll.Add(8)
	for range 8 {
		sessions.Go(func() {
			assert.NoError(t, s.Write(func(tx *store.Tx) error {
				inAll.Done()
				inAll.Wait()
				return tx.Exec(`SET default_transaction_read_only = on`)
			}))
		})
	}
	sessions.Wait()
	_ = s.Write(func(tx *store.Tx) error { return addKey(tx, "meets one", 0, nil) })
	for i := range 20 {
		require.NoError(t, s.Write(func(tx *store.Tx) error { return addKey(tx, fmt.Sprint(i), 0, nil) }))
	}
}

func TestAnAnnouncementReachesThoseWhoWaitOnAnotherInstance(t *testing.T) {
	at := storetest.Postgres(t)
	a, b := open(t, at), open(t, at)
	heard := make(chan string, 100)
	b.Follow(func(topic string) {
		if topic != store.Everything {
			heard <- topic
		}
	})
	require.Eventually(t, func() bool { a.Announce("news"); return len(heard) > 0 }, time.Minute, 20*time.Millisecond)
	assert.Equal(t, "news", <-heard)
	assert.False(t, b.MustPoll())
}

func TestAnInstanceThatHasJustReachedTheDatabaseBuriesNobody(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		began := time.Now()
		s := open(t, at)
		exec(t, s, `INSERT INTO retry_instances VALUES ('cut off too', 0)`)
		require.Eventually(t, func() bool { return len(column[string](t, s, `SELECT id FROM retry_instances`)) == 1 }, time.Minute, 20*time.Millisecond)
		assert.Greater(t, time.Since(began), 2500*time.Millisecond)
	})
}
