package module_test

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

// weather adds to the chaos what the load controls and stream act on: throttles, outages, a dead key and event streams.
// None of its own answers follows any work.
type weather struct {
	*chaos
	hits    atomic.Int64
	outage  atomic.Pointer[time.Time] // its end
	charged *sync.Map
}

func (c *weather) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, hit := r.Header.Get("Id"), c.hits.Add(1)
	if hit%500 == 0 {
		c.outage.Store(new(time.Now().Add(200 * time.Millisecond)))
	}
	switch end := c.outage.Load(); {
	case end != nil && time.Now().Before(*end):
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	case r.Header.Get("Authorization") == "Bearer sk-dead":
		w.WriteHeader(http.StatusUnauthorized)
		return
	case dice(0, hit).IntN(30) == 0:
		w.Header().Set("Retry-After-Ms", "20")
		w.WriteHeader(http.StatusTooManyRequests)
		return
	case r.Method == http.MethodGet && strings.HasSuffix(id, "5"):
		w.Header().Set("Content-Type", "text/event-stream")
	case r.Method == http.MethodPost && r.URL.Path == "/0":
		_, twice := c.charged.LoadOrStore(id, true)
		assert.False(c.t, twice, "request %s was carried out twice behind retry_dedupe", id)
		time.AfterFunc(caddytest.Patience, func() { c.charged.Delete(id) }) // a soak must not grow
	}
	c.chaos.ServeHTTP(w, r)
}

func TestChaosWithEveryFeature(t *testing.T) {
	c, spill, charged := &chaos{t: t}, t.TempDir(), new(sync.Map)
	var upstreams [3]string
	for i, scheme := range []string{"", "", "h2c://"} {
		listener := caddytest.Listen(t)
		caddytest.Serve(t, listener, &weather{chaos: c, charged: charged})
		upstreams[i] = scheme + listener.Addr().String()
	}
	limits := "replay {; max_size 250KB; memory 16KiB; total_memory 256KiB; total_disk 1MiB; dir " + spill + "; }"
	options := "max_attempts 6; " + limits + "; preset ratelimited; on_exhausted flag; hedge 60ms PUT POST; hold_response 32KiB" +
		"; attempt_timeout 250ms; idle_timeout 2s; stream {; max_hold 100ms; }" +
		"; cooldown {; max_wait 500ms; }; breaker {; max_wait 500ms; }; limit {; rate 2000/s; concurrency 4; max_wait 2s; }" +
		"; limit {; rate 5000/s; concurrency 12; max_wait 2s; shared; }; credentials {; key a sk-a; key b sk-b; key dead sk-dead; }"
	pool := proxy(upstreams[0]+" "+upstreams[1]+" "+closedPort(t), options)
	fallback := lines("retry_fallback {; strategy rotate; bench 20ms; max_wait 2s; "+limits+"; target pool {") + pool +
		lines("}; target single {") + proxy(upstreams[2], options) + lines("}; }")
	caddy := start(t,
		under("/0", lines("retry_dedupe {; ttl 1m; }")+fallback), under("/1", fallback), under("/2", pool),
		under("/3", lines("retry_queue q {; wait 1s; initial_delay 5ms; max_attempts 6; keep 1m; keep_dead 1m; label id {header.Id}; group_by {method}; show_content; deliver {")+fallback+lines("}; }")))

	c.disturb = func(id int64) {
		if id%700 == 0 {
			move := caddytest.Send(t, caddytest.HTTP1, "POST", "http://"+caddy.Admin+"/retry/switch",
				strings.NewReader(`{"state": "off", "for": "200ms"}`), "Connection: close")
			assert.NotContains(t, move.Body, "error")
		}
	}
	c.run(caddy, 1000)
	for _, metric := range []string{"saved_total", "fallback_moves_total", "credential_refusals_total", "queue_delivered_total"} {
		assert.Positive(t, caddy.Metric("caddy_retry_"+metric), metric)
	}
	assert.NotContains(t, caddy.Log(), "cannot share a limit")
	assertNothingIsLeft(t, caddy, spill)
}
