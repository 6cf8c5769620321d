package durable_test

import (
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func sharedLimitTo(upstream, options string) string {
	return lines("%s {; transport retry {; limit {; %s; shared; }; }; }", upstream, options)
}

func TestInstancesCountTogetherThroughReloadsAndRestarts(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		u := caddytest.StartUpstream(t, ok)
		site := "reverse_proxy " + sharedLimitTo(u.Addr, "rate 3/h; key {header.Team}")
		a, b := start(t, storeAt(at, ""), site), start(t, storeAt(at, ""), site)
		ask := func(p proxy, team string) string { return summary(p.post("/", "", "Team: "+team)) }
		assert.Equal(t, []string{"200 ok", "200 ok"}, []string{ask(a, "secret"), ask(b, "secret")})
		a.Reload()
		assert.Equal(t, []string{"200 ok", "429 limited", "429 limited", "200 ok"}, []string{ask(a, "secret"), ask(a, "secret"), ask(b, "secret"), ask(b, "other")})

		eventually(t, "the fleet's use is known", func() bool { return gjson.Get(a.Ask("/retry/upstreams"), "0.limits.0.fleet.in_window").Int() == 4 })
		assert.Contains(t, caddytest.Run(t, "", "retry-status", "--address", a.Admin).Stdout, " 67%, fleet 100% ")
		assert.InDelta(t, 1, a.Metric("caddy_retry_limit_fleet_used_ratio"), 0)

		a.Stop()
		b.Kill()
		assert.Equal(t, "429 limited", ask(start(t, storeAt(at, ""), site), "secret"))
		assert.Equal(t, "200 ok", ask(start(t, storeAt(at, ""), "reverse_proxy "+sharedLimitTo(u.Addr, "rate 4/h; key {header.Team}")), "secret"))
		assert.Empty(t, a.Entries("cannot share"))
	})
}

func TestAStopLeavesTheOthersAllThatWasNotUsed(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		u := caddytest.StartUpstream(t, ok)
		for _, requests := range []int{20, 110} {
			p := start(t, storeAt(at, ""), "reverse_proxy "+sharedLimitTo(u.Addr, "rate 100/d"))
			for range requests {
				p.Call("GET", "/")
			}
			p.Stop()
		}
		assert.Len(t, u.Hits("/"), 100)
	})
}

func TestTheSlotOfAKilledInstanceComesFree(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		u := caddytest.StartUpstream(t, caddytest.Hang, ok)
		site := "reverse_proxy " + sharedLimitTo(u.Addr, "concurrency 1; max_wait 0")
		a, b := start(t, storeAt(at, ""), site), start(t, storeAt(at, ""), site)
		var stuck sync.WaitGroup
		defer stuck.Wait()
		stuck.Go(func() { a.Call("GET", "/") })
		awaitHits(t, u, "/", 1)
		assert.Equal(t, "429 limited", summary(b.Call("GET", "/")))
		a.Kill()
		eventually(t, "the other gets the slot", func() bool { return b.Call("GET", "/").Status == http.StatusOK })
	})
}

func TestASharedLimitOutlivesItsDatabase(t *testing.T) {
	t.Parallel()
	server, u := storetest.OwnServer(t), caddytest.StartUpstream(t, ok)
	global, site := storeAt(store.Location{URL: server.URL("postgres")}, ""), "reverse_proxy "+sharedLimitTo(u.Addr, "rate 10/h")
	start(t, global, site)
	p := start(t, global, site)
	require.NoError(t, server.Crash())
	for range 8 {
		p.Call("GET", "/")
	}
	assert.Len(t, u.Hits("/"), 5)
	assert.InDelta(t, 1, p.Metric("caddy_retry_limit_unshared"), 0)
	assert.Contains(t, caddytest.Run(t, "", "retry-status", "--address", p.Admin).Stdout, "keeping to 1/2 of 10/h, shared")

	require.NoError(t, server.Up())
	eventually(t, "it has the whole limit", func() bool { return p.Call("GET", "/").Status == http.StatusTooManyRequests && len(u.Hits("/")) == 10 })
	assert.Len(t, p.Entries("cannot share a limit"), 1)
	assert.Len(t, p.Entries("limit is shared again"), 1)
	assert.NotContains(t, p.Log(), "hunter2")
}

func TestAQueueDrainsThroughASharedLimitWithoutLosingAttempts(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		u := caddytest.StartUpstream(t, ok)
		site := queueTo(sharedLimitTo(u.Addr, "rate 10/s; concurrency 2"), "max_attempts 1")
		both := []proxy{start(t, storeAt(at, ""), site), start(t, storeAt(at, ""), site)}
		for i := range 40 {
			both[i%2].enqueue("/", "")
		}
		eventually(t, "all are delivered", func() bool { return gjson.Get(both[0].Ask("/retry/queues"), "0.delivered").Int() == 40 })
		assert.Len(t, u.Hits("/"), 40)
	})
}
