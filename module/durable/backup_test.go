package durable_test

import (
	"os"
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
)

func TestTheDocumentedBackupEndsUnderLoadAndCanBeRestored(t *testing.T) {
	t.Parallel()
	docs, err := os.ReadFile("../../docs/store.md")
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
