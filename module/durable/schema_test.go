package durable_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
)

// The file was written by the first release with a store, and is never written again. Its secret is
// "schema one", and nothing in it expires for a hundred years. The queue q is paused and stops on dead.
func TestAStoreOfSchemaOneOpensWhole(t *testing.T) {
	t.Parallel()
	file, err := os.ReadFile("../../testdata/store/schema1.db")
	require.NoError(t, err)
	at := store.Location{Path: filepath.Join(t.TempDir(), "store.db")}
	require.NoError(t, os.WriteFile(at.Path, file, 0o600))
	u := caddytest.StartUpstream(t, caddytest.Echo)
	p := start(t, storeAt(at, `secret "schema one"`),
		lines("handle /pay {; %s; }", dedupeTo(u.Addr, ""))+queueTo(u.Addr, "order_by {header.Line}; on_dead stop"))

	assert.Equal(t, `[true,2,1,1]`, gjson.Get(p.Ask("/retry/queues"), "0.[paused,pending,delivered,dead]").Raw)
	ids := gjson.Get(p.Ask("/retry/queues/q/deliveries"), "deliveries.#.id").Array()
	require.Len(t, ids, 4)
	delivered, dead, held, waiting := ids[0].Str, ids[1].Str, ids[2].Str, ids[3].Str
	assert.Equal(t, delivered, p.enqueue("/delivered", "delivered", key))
	assert.Equal(t, "201 made", summary(p.Call("GET", "/?retry_response="+delivered)))
	assert.Equal(t, `[503,400]`, gjson.Get(p.Ask("/retry/queues/q/deliveries/"+dead), "history.#.status").Raw)
	assert.Equal(t, "201 made", summary(p.post("/pay", "10", "Idempotency-Key: answered")))
	assert.Equal(t, "409 outcome_unknown", summary(p.post("/pay", "10", "Idempotency-Key: unknown")))

	unknown := gjson.Get(p.Ask("/retry/keys/default"), "keys").Array()
	require.Len(t, unknown, 1)
	assert.Equal(t, 2026, unknown[0].Get("at").Time().Year())
	assert.Equal(t, []string{dead}, p.listed("state=dead&since=2026-01-01T00:00:00Z&group="))

	later := p.enqueue("/line", "later", "Line: 1")
	p.admin("POST", "/retry/queues/q/resume")
	p.await(waiting, "state", "delivered")
	assert.Equal(t, "\x00\xff", p.Call("GET", "/?retry_response="+waiting).Body)
	assert.Equal(t, "abc", u.Hits("/waiting")[0].Header.Get("Signature"))
	p.admin("POST", "/retry/queues/q/redeliver")
	p.await(later, "state", "delivered")
	for i, id := range []string{dead, held, later} {
		assert.Equal(t, id, u.Hits("/line")[i].Header.Get("Retry-Delivery-Id"))
	}
}
