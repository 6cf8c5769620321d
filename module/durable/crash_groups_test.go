package durable_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

const groupConcurrency = 2

// customers is the receivers of a queue with groups, and of its notices.
type customers struct {
	mu      sync.Mutex
	dice    *rand.Rand
	open    map[string]int // attempts in flight, by process and group
	most    int
	notices map[string]map[string]bool // their own ids, by the id of the delivery that has died
}

func (c *customers) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.URL.Path == "/notice" {
		if id := gjson.GetBytes(body, "id").Str; err == nil {
			if c.notices[id] == nil {
				c.notices[id] = map[string]bool{}
			}
			c.notices[id][r.Header.Get("Retry-Delivery-Id")] = true
		}
		return
	}
	who, status := r.Header.Get("Process")+" "+r.Header.Get("Customer"), []int{200, 200, 200, 200, 400, 503}[c.dice.IntN(6)]
	c.open[who]++
	c.most = max(c.most, c.open[who])
	c.mu.Unlock()
	time.Sleep(20 * time.Millisecond)
	c.mu.Lock()
	c.open[who]--
	w.WriteHeader(status)
}

func TestCrashesLeaveEachDeathItsNoticeAndEachGroupItsBound(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		c := &customers{dice: rand.New(rand.NewPCG(*seed, 3)), open: map[string]int{}, notices: map[string]map[string]bool{}}
		listener := caddytest.Listen(t)
		caddytest.Serve(t, listener, c)
		site := queueTo(lines("%s {; header_up Process {env.PROCESS}; }", listener.Addr()),
			lines("max_attempts 2; group_by {header.Customer} {; concurrency %d; max_pending 30; }", groupConcurrency)+
				lines("notify {; rewrite * /notice; reverse_proxy %s; }", listener.Addr()))
		var running atomic.Pointer[proxy]
		kills := 0
		launch := func() { running.Store(new(start(t, storeAt(at, ""), site, fmt.Sprint("PROCESS=", kills)))) }
		launch()

		var stop atomic.Bool
		var senders sync.WaitGroup
		stopSenders := func() { stop.Store(true); senders.Wait() }
		defer stopSenders()
		for customer := range 3 {
			senders.Go(func() {
				for ; !stop.Load(); time.Sleep(10 * time.Millisecond) {
					running.Load().post("/", "event", fmt.Sprint("Customer: ", customer))
				}
			})
		}
		moments := rand.New(rand.NewPCG(*seed, 4))
		for end := caddytest.SoakEnd(); kills < 3 || time.Now().Before(end); launch() {
			eventually(t, "a delivery dies", func() bool { return len(running.Load().Entries("delivery is dead")) > 0 })
			running.Load().Reload()
			time.Sleep(time.Duration(moments.IntN(1000)) * time.Millisecond)
			running.Load().Kill()
			kills++
		}
		stopSenders()
		p := running.Load()
		eventually(t, "both queues are empty", func() bool { return gjson.Get(p.Ask("/retry/queues"), "#.[pending,delivering]").Raw == "[[0,0],[0,0]]" })

		c.mu.Lock()
		defer c.mu.Unlock()
		assert.Len(t, c.notices, int(gjson.Get(p.Ask("/retry/queues"), "0.dead").Int()))
		for id, notices := range c.notices {
			assert.Len(t, notices, 1, id)
			assert.Equal(t, "dead", p.status(id).Get("state").Str)
		}
		assert.Equal(t, groupConcurrency, c.most)
		var dead int64
		for _, n := range gjson.Get(p.Ask("/retry/queues/q/groups"), "groups.#.dead").Array() {
			dead += n.Int()
		}
		assert.Len(t, c.notices, int(dead), "the groups' counts are right")
		t.Logf("%d kills, %d deaths", kills, dead)
	})
}
