package module_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

// chaoticTarget puts a rate limit and a check of credentials in front of the chaos.
type chaoticTarget struct {
	*chaos
	name  string
	hits  *atomic.Int64
	ranAt *sync.Map // the number of a POST to the target that may have carried it out
}

func (c chaoticTarget) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id := r.Header.Get("Id")
	assert.Equal(c.t, []string{c.name}, r.Header["Authorization"], "request %s", id)
	assert.Equal(c.t, "/"+c.name, r.URL.Path, "request %s", id)
	for name := range r.Header {
		assert.False(c.t, strings.HasPrefix(name, "Key-") && name != "Key-"+c.name, "request %s brought %s to %s", id, name, c.name)
	}
	if first, ran := c.ranAt.Load(id); ran {
		assert.Equal(c.t, first, c.name, "request %s may have run, and reached a second target", id)
	}
	if luck := dice(0, c.hits.Add(1)); luck.IntN(4) == 0 {
		_, _ = io.CopyN(io.Discard, r.Body, luck.Int64N(20_000))
		w.Header().Set("Retry-After-Ms", fmt.Sprint(luck.IntN(3)))
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	if r.Method == http.MethodPost {
		c.ranAt.Store(id, c.name)
		time.AfterFunc(caddytest.Patience, func() { c.ranAt.Delete(id) }) // a soak must not grow
	}
	c.chaos.ServeHTTP(w, r)
}

func TestChaosAcrossTargets(t *testing.T) {
	c, spill, ranAt := &chaos{t: t}, t.TempDir(), new(sync.Map)
	limits := "replay {; max_size 250KB; memory 16KiB; total_memory 256KiB; total_disk 1MiB; dir " + spill + "; }"
	site := "retry_fallback {; strategy rotate; bench 5ms; " + limits + "; target closed {; reverse_proxy " + closedPort(t) + "; }"
	for _, target := range [][3]string{
		// Over HTTP/2, plain Caddy has a data race of its own when an upstream answers in mid-upload.
		{"A", "", "http"}, {"B", "", "http"},
		{"C", "", "retry {; initial_delay 1ms; budget off; " + limits + "; }"},
		{"D", "h2c://", "retry {; initial_delay 1ms; preset ratelimited; hedge 60ms PUT; attempt_timeout 250ms; }"},
	} {
		listener := caddytest.Listen(t)
		caddytest.Serve(t, listener, chaoticTarget{c, target[0], new(atomic.Int64), ranAt})
		site += fmt.Sprintf("; target %s {; request_header +Authorization %[1]s; request_header Key-%[1]s 1; rewrite /%[1]s; "+
			"reverse_proxy %s%s {; transport %s; }; }", target[0], target[1], listener.Addr(), target[2])
	}
	caddy := start(t, lines(site+"; }"))

	c.run(caddy, 3000)
	for _, reason := range []string{"refused", "unreached", "status", "error"} {
		assert.Positive(t, caddy.Metric("caddy_retry_fallback_moves_total", `reason="`+reason), reason)
	}
	assertNothingIsLeft(t, caddy, spill)
}
