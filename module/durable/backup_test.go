package durable_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
	"github.com/caddy-retry/caddy-retry/internal/storetest/postgres"
)

func TestTheDocumentedBackupEndsUnderLoadAndCanBeRestored(t *testing.T) {
	t.Parallel()
	docs, err := os.ReadFile("../../docs/running.md")
	require.NoError(t, err)
	statement := regexp.MustCompile(`sqlite3 store.db "(.+?)"`).FindSubmatch(docs)[1]

	at, backup := storetest.SQLite(t), store.Location{Path: filepath.Join(t.TempDir(), "copy.db")}
	p := start(t, storeAt(at, ""), queueTo(closedPort(t), "initial_delay 1h"))
	before := p.enqueue("/before", "body")
	var load sync.WaitGroup
	var done atomic.Bool
	load.Go(func() {
		for !done.Load() {
			assert.Equal(t, 202, p.post("/", "").Status)
		}
	})
	_, err = openSQLite(t, at).ExecContext(t.Context(), strings.Replace(string(statement), "copy.db", backup.Path, 1))
	done.Store(true)
	load.Wait()
	require.NoError(t, err)

	u := caddytest.StartUpstream(t, caddytest.Echo)
	restored := start(t, storeAt(backup, ""), queueTo(u.Addr, ""))
	eventually(t, "it is redelivered", func() bool {
		return restored.admin("POST", "/retry/queues/q/deliveries/"+before+"/redeliver").Status == 200
	})
	restored.await(before, "state", "delivered")
	assert.Equal(t, "body", restored.Call("GET", "/?retry_response="+before).Body)
}

func TestADumpOfPostgreSQLCanBeRestoredInAnotherDatabase(t *testing.T) {
	t.Parallel()
	at, backup, u := storetest.Postgres(t), storetest.Postgres(t), caddytest.StartUpstream(t, caddytest.Echo)
	site := queueTo(u.Addr, "order_by {path}")
	p := start(t, storeAt(at, "secret s"), site)
	p.admin("POST", "/retry/queues/q/pause")
	before := p.enqueue("/", "body")
	dump := filepath.Join(t.TempDir(), "store.dump")
	for _, command := range [][]string{{"pg_dump", "-Fc", "-f", dump, at.URL}, {"pg_restore", "-d", backup.URL, dump}} {
		out, err := exec.CommandContext(t.Context(), postgres.Program(command[0]), command[1:]...).CombinedOutput()
		require.NoError(t, err, string(out))
	}
	p.Stop()

	restored := start(t, storeAt(backup, "secret s"), site)
	after := restored.enqueue("/", "")
	assert.Contains(t, restored.admin("POST", "/retry/queues/q/resume").Body, `"pending":2`)
	restored.await(after, "state", "delivered")
	assert.Equal(t, before, u.Hits("/")[0].Header.Get("Retry-Delivery-Id"))
	assert.Equal(t, "body", restored.Call("GET", "/?retry_response="+before).Body)
}

func TestTheGaugesStayWhileTheDatabaseIsAway(t *testing.T) {
	t.Parallel()
	server := storetest.OwnServer(t)
	p := start(t, storeAt(store.Location{URL: server.URL("postgres")}, ""), queueTo(closedPort(t), "initial_delay 1h"))
	p.enqueue("/", "")
	gauges := func() []float64 {
		return []float64{p.Metric("caddy_retry_queue_pending"), p.Metric("caddy_retry_store_up")}
	}
	assert.Equal(t, []float64{1, 1}, gauges())
	require.NoError(t, server.Crash())
	assert.Equal(t, []float64{1, 0}, gauges())
}
