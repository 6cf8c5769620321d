// Package storetest gives tests an empty store of each kind. It starts PostgreSQL itself, on loopback.
package storetest

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest/postgres"
)

// Each runs a test on SQLite and on PostgreSQL, in parallel with others.
func Each(t *testing.T, test func(*testing.T, store.Location)) {
	t.Parallel()
	for name, create := range map[string]func(*testing.T) store.Location{"sqlite": SQLite, "postgres": Postgres} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, create(t))
		})
	}
}

// SQLite is a file that does not exist yet, in a folder that does not either.
func SQLite(t *testing.T) store.Location {
	return store.Location{Path: filepath.Join(t.TempDir(), "a folder?", "store.db")}
}

// Disk stands in for the measure of a disk. It is empty until it is filled.
type Disk struct{ used atomic.Int64 }

const diskSize = 1 << 30

// Leave fills all but so many bytes.
func (d *Disk) Leave(free int64) { d.used.Store(diskSize - free) }

// Measure is part of [store.DiskSpace].
func (d *Disk) Measure(string) (free, total int64, err error) {
	return diskSize - d.used.Load(), diskSize, nil
}

// SQLiteOnDisk is SQLite on such a disk.
func SQLiteOnDisk(t *testing.T) (store.Location, *Disk) {
	at, disk := SQLite(t), new(Disk)
	at.Disk = disk
	return at, disk
}

// shared is the server of the tests that are running now.
var shared struct {
	sync.Mutex
	server *postgres.Server
	users  int
}

// Postgres is an empty database on a server that tests share.
func Postgres(t *testing.T) store.Location {
	t.Helper()
	needServer(t)
	shared.Lock()
	defer shared.Unlock()
	if shared.users == 0 {
		var err error
		shared.server, err = postgres.Start()
		require.NoError(t, err)
	}
	shared.users++
	t.Cleanup(func() {
		shared.Lock()
		defer shared.Unlock()
		shared.users--
		if shared.users == 0 {
			shared.server.Remove()
		}
	})
	conn, err := pgx.Connect(t.Context(), shared.server.URL("postgres"))
	require.NoError(t, err)
	defer conn.Close(t.Context())
	name := "test_" + strings.ToLower(rand.Text())
	_, err = conn.Exec(t.Context(), "CREATE DATABASE "+name)
	require.NoError(t, err)
	return store.Location{URL: shared.server.URL(name)}
}

// OwnServer is for a test that crashes it.
func OwnServer(t *testing.T) *postgres.Server {
	t.Helper()
	needServer(t)
	server, err := postgres.Start()
	require.NoError(t, err)
	t.Cleanup(server.Remove)
	return server
}

func needServer(t *testing.T) {
	t.Helper()
	if !postgres.Installed() {
		require.NotEqual(t, "true", os.Getenv("CI"), "PostgreSQL is not installed")
		t.Skip("PostgreSQL is not installed; on Debian its package is postgresql")
	}
}
