package durable_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
)

// eachOpening runs a test on a file that a release has written, and on its copy in PostgreSQL.
func eachOpening(t *testing.T, name string, test func(*testing.T, store.Location)) {
	t.Parallel()
	file, err := os.ReadFile("../../testdata/store/" + name)
	require.NoError(t, err)
	for _, way := range []string{"in place", "copied"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			at := store.Location{Path: filepath.Join(t.TempDir(), "store.db")}
			require.NoError(t, os.WriteFile(at.Path, file, 0o600))
			if way == "copied" {
				at = copied(t, at)
			}
			test(t, at)
		})
	}
}

func TestAStoreOfSchemaOneOpensWhole(t *testing.T) { eachOpening(t, "schema1.db", checkSchemaOne) }
func TestAStoreOfSchemaTwoOpensWhole(t *testing.T) { eachOpening(t, "schema2.db", checkSchemaTwo) }

// The file was written by the first release with a store, and is never written again. Its secret is
// "schema one", and nothing in it expires for a hundred years. The queue q is paused and stops on dead.
func checkSchemaOne(t *testing.T, at store.Location) {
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

// The file was written by the release that brought schema 2, and is never written again. Its secret is "schema two", and nothing in it
// expires for a hundred years. The group a has a dead delivery, and the paused group b a large one and then a small one, in one line.
func checkSchemaTwo(t *testing.T, at store.Location) {
	u := caddytest.StartUpstream(t, caddytest.Echo)
	p := start(t, storeAt(at, `secret "schema two"`), lines("handle /pay {; %s; }", dedupeTo(u.Addr, ""))+
		queueTo(u.Addr, "group_by {header.Group}; order_by {header.Group}; show_content"))

	assert.Equal(t, `[2,1,1]`, gjson.Get(p.Ask("/retry/queues"), "0.[pending,dead,paused_groups]").Raw)
	dead, paused := p.listed("label=order:7&group=a"), p.listed("group=b")
	require.Len(t, dead, 1)
	require.Len(t, paused, 2)
	assert.Equal(t, `["dead",{"status":400,"body":"no"}]`, p.content(dead[0]).Get("[body,answer]").Raw)
	assert.Equal(t, "201 made", summary(p.post("/pay", "10", "Idempotency-Key: answered")))
	assert.Equal(t, "409 outcome_unknown", summary(p.post("/pay", "10", "Idempotency-Key: unknown")))
	assert.Len(t, gjson.Get(p.Ask("/retry/keys/default?label=order:8"), "keys").Array(), 1)

	later := p.enqueue("/b", "later", "Group: b")
	assert.Empty(t, u.Hits("/b"))
	p.admin("POST", "/retry/queues/q/resume?group=b")
	p.await(later, "state", "delivered")
	for i, id := range append(paused, later) {
		assert.Equal(t, id, u.Hits("/b")[i].Header.Get("Retry-Delivery-Id"))
	}
	assert.True(t, strings.Repeat("large ", 25_000) == p.Call("GET", "/?retry_response="+paused[0]).Body)
}
