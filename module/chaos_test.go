package module_test

import (
	"context"
	"flag"
	"fmt"
	"hash/fnv"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

var seed = flag.Uint64("seed", 1, "seed of TestChaos")

// chaos is both ends of its requests. The seed and a request's number settle all that they do.
type chaos struct {
	t    *testing.T
	hits sync.Map // request number to *atomic.Int64

	disturb func(id int64) // optional; runs before each request

	sent, succeeded, reloads atomic.Int64
}

func dice(id int, attempt int64) *rand.Rand {
	mix := fnv.New64()
	_, _ = fmt.Fprint(mix, id, attempt)
	return rand.New(rand.NewPCG(*seed, mix.Sum64()))
}

// payload is the body of a request, and of its response.
func payload(id int) string {
	r := dice(id, -1)
	return noise(id, 1+r.IntN([]int{100, 10_000, 300_000}[r.IntN(3)]))
}

func (c *chaos) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var id int
	_, _ = fmt.Sscan(r.Header.Get("Id"), &id)
	counter, _ := c.hits.LoadOrStore(id, new(atomic.Int64))
	hit := counter.(*atomic.Int64).Add(1)
	assert.False(c.t, hit > 1 && r.Method == http.MethodPost && r.Header.Get("Idempotency-Key") == "", "request %d was repeated", id)

	luck, data := dice(id, hit), payload(id)
	fate, stopAt := luck.IntN(16), int64(len(data))+1
	if fate < 2 {
		stopAt = luck.Int64N(stopAt)
	}
	if r.Method != http.MethodGet {
		body, err := io.ReadAll(io.LimitReader(r.Body, stopAt))
		assert.True(c.t, strings.HasPrefix(data, string(body)), "request %d arrived with wrong bytes", id)
		assert.False(c.t, err == nil && fate >= 2 && len(body) < len(data), "request %d arrived clean and short", id)
	}
	switch fate {
	case 0, 2:
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	case 1, 3:
		panic(http.ErrAbortHandler)
	case 4:
		time.Sleep(time.Duration(luck.IntN(300)) * time.Millisecond)
	case 5, 6:
		w = &cutWriter{w, luck.IntN(len(data))}
	}
	if id%2 == 0 {
		w.Header().Set("ETag", `"v1"`)
	}
	http.ServeContent(w, r, "a.bin", time.Time{}, strings.NewReader(data))
}

func (c *chaos) send(base string, id int) {
	luck, data := dice(id, 0), payload(id)
	ctx, leave := context.WithTimeout(c.t.Context(), caddytest.Patience)
	defer leave()
	method := []string{"GET", "PUT", "POST"}[luck.IntN(3)]
	var body io.Reader
	switch framing := luck.IntN(12); {
	case method == http.MethodGet:
	case framing == 0:
		body = io.MultiReader(strings.NewReader(data[:len(data)/2]), iotest.ErrReader(io.ErrClosedPipe))
	case framing < 6:
		body = chunked(data)
	default:
		body = strings.NewReader(data)
	}
	req, _ := http.NewRequestWithContext(ctx, method, fmt.Sprint(base, "/", luck.IntN(4)), body)
	req.GetBody = nil
	req.Header.Set("Id", fmt.Sprint(id))
	if luck.IntN(2) == 0 {
		req.Header.Set("Idempotency-Key", fmt.Sprint(id))
	}
	if luck.IntN(12) == 0 {
		defer time.AfterFunc(time.Duration(luck.IntN(60))*time.Millisecond, leave).Stop()
	}

	reply := caddytest.Do([]*http.Transport{caddytest.HTTP1, caddytest.HTTP2}[luck.IntN(2)], req)
	assert.NotErrorIs(c.t, reply.Err, context.DeadlineExceeded, "request %d is stuck", id)
	if reply.Status == http.StatusOK {
		assert.True(c.t, strings.HasPrefix(data, reply.Body), "response %d has wrong bytes", id)
		if reply.Err == nil && assert.True(c.t, reply.Body == data, "response %d is clean and short", id) {
			c.succeeded.Add(1)
		}
	}
	c.hits.Delete(id - 100_000) // a soak must not grow
}

func TestChaos(t *testing.T) {
	c, spill := &chaos{t: t}, t.TempDir()
	var h1, h2 string
	for range 2 {
		listener := caddytest.Listen(t)
		caddytest.Serve(t, listener, c)
		h1, h2 = h1+" "+listener.Addr().String(), h2+" h2c://"+listener.Addr().String()
	}
	options := "max_attempts 6; budget off; replay {; max_size 250KB; memory 16KiB; total_memory 256KiB; total_disk 1MiB; dir " + spill + "; }"
	const extras = "; hedge 60ms PUT POST; hold_response 32KiB; attempt_timeout 250ms; deny d {; rule input.output.contains('never'); }"
	caddy := start(t,
		under("/0", proxy(h1+" "+closedPort(t), options)), under("/1", proxy(h1, options+extras)),
		under("/2", proxy(h2, options)), under("/3", proxy(h2, options+extras)))

	c.run(caddy, 3000)
	for _, metric := range []string{"saved_total", "hedges_won_total", "resumes_total"} {
		assert.Positive(t, caddy.Metric("caddy_retry_"+metric), metric)
	}
	assertNothingIsLeft(t, caddy, spill)
}

// run sends requests, and reloads among them.
func (c *chaos) run(caddy *caddytest.Caddy, requests int64) {
	t := c.t
	end := caddytest.SoakEnd()
	var senders sync.WaitGroup
	for range 16 {
		senders.Go(func() {
			for id := c.sent.Add(1); (id <= requests || time.Now().Before(end)) && !t.Failed(); id = c.sent.Add(1) {
				if id%400 == 0 {
					caddy.Reload()
					c.reloads.Add(1)
				}
				if c.disturb != nil {
					c.disturb(id)
				}
				c.send(caddy.URL, int(id))
			}
		})
	}
	senders.Wait()

	t.Logf("%d of %d requests succeeded, through %d reloads", c.succeeded.Load(), c.sent.Load(), c.reloads.Load())
	assert.Greater(t, c.succeeded.Load(), c.sent.Load()/2)
}

func assertNothingIsLeft(t *testing.T, caddy *caddytest.Caddy, spill string) {
	t.Helper()
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Zero(t, caddy.Metric("caddy_retry_replay_bytes")+caddy.Metric("caddy_retry_fallback_replay_bytes"))
		assert.Zero(t, caddy.Metric("caddy_retry_in_flight"))
		for stack := range strings.SplitSeq(caddy.Ask("/debug/pprof/goroutine?debug=1"), "\n\n") {
			assert.NotContains(t, stack, "caddy-retry/transport")
			assert.NotContains(t, stack, "caddy-retry/module.")
			assert.NotContains(t, stack, "caddy-retry/module/internal/fallback")
			assert.NotContains(t, stack, "caddy-retry/internal/replay")
		}
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", caddy.Pid()))
		for _, descriptor := range descriptors {
			target, _ := os.Readlink(descriptor)
			assert.NotContains(t, target, spill)
		}
	}, caddytest.Patience, 100*time.Millisecond)
}
