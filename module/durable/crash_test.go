package durable_test

import (
	"encoding/base64"
	"flag"
	"fmt"
	"hash/fnv"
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

var seed = flag.Uint64("seed", 1, "seed of TestCrashes")

const (
	crashConcurrency = 4
	crashRate        = 1000 // It is not reached, but each attempt needs a place from the store.
	crashSecret      = "whsec_c2lnbmluZw=="
)

// event is a request for the queue. Those of one sender are in order.
type event struct{ sender, n int }

func (e event) body() string {
	mix := fnv.New64()
	_, _ = fmt.Fprint(mix, e)
	dice := rand.New(rand.NewPCG(*seed, mix.Sum64()))
	body := make([]byte, dice.IntN([]int{100, 5000, 100_000}[dice.IntN(3)]))
	for i := range body {
		body[i] = byte(dice.Uint32())
	}
	return string(body)
}

// ledger is both ends of all requests, and holds the promises against what they see.
type ledger struct {
	t         *testing.T
	instances []atomic.Pointer[proxy]
	stop      atomic.Bool
	requests  atomic.Int64

	mu         sync.Mutex
	dice       *rand.Rand
	violations int
	accepted   map[event]bool
	taken      map[event]string // by the process that last delivered it
	latest     map[int]int      // for each sender
	repeated   map[string]int   // deliveries that came again, by the process that made the earlier one
	charged    map[string]bool
	answers    map[string]string
}

func (l *ledger) check(holds bool, format string, args ...any) {
	if !holds {
		l.violations++
		l.t.Errorf(format, args...)
	}
}

func (l *ledger) roll(n int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dice.IntN(n)
}

func (l *ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	time.Sleep(time.Duration(l.roll(30)) * time.Millisecond)
	l.mu.Lock()
	defer l.mu.Unlock()
	key, fate := r.Header.Get("Idempotency-Key"), l.dice.IntN(12)
	switch {
	case err != nil || fate == 0:
		w.WriteHeader(http.StatusTooManyRequests)
	case r.URL.Path == "/pay":
		l.check(!l.charged[key], "the key %s was charged twice", key)
		l.charged[key] = true
		if fate == 1 {
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, "charge ", l.dice.Uint64())
	case fate == 1:
		panic(http.ErrAbortHandler)
	default:
		var e event
		_, _ = fmt.Sscan(key, &e.sender, &e.n)
		l.check(string(body) == e.body(), "%v came with another body", e)
		signed := mac("signing", r.Header.Get("Webhook-Id")+"."+r.Header.Get("Webhook-Timestamp")+"."+string(body))
		l.check(r.Header.Get("Webhook-Signature") == "v1,"+base64.StdEncoding.EncodeToString(signed), "%v came with a wrong signature", e)
		if r.Header.Get("Line") != "" {
			l.check(e.n == l.latest[e.sender] || e.n == l.latest[e.sender]+1, "%v came after number %d", e, l.latest[e.sender])
		}
		if earlier, twice := l.taken[e]; twice {
			l.repeated[earlier]++
		}
		l.taken[e], l.latest[e.sender] = r.Header.Get("Process"), max(e.n, l.latest[e.sender])
	}
}

func (l *ledger) post(path, body string, header ...string) caddytest.Reply {
	time.Sleep(time.Duration(l.roll(60)) * time.Millisecond)
	l.requests.Add(1)
	return l.instances[l.roll(len(l.instances))].Load().post(path, body, header...)
}

// send repeats each event until it has a 202, and never gets far ahead of the receiver. Odd senders ask for order.
func (l *ledger) send(sender int) {
	for e := (event{sender, 1}); !l.stop.Load(); {
		header := []string{
			fmt.Sprint("Idempotency-Key: ", e.sender, " ", e.n), fmt.Sprintf("X-Hub-Signature-256: sha256=%x", mac("proof", e.body())),
			fmt.Sprint("Sender: ", sender), fmt.Sprint("Line: ", sender),
		}
		reply := l.post("/", e.body(), header[:3+sender%2]...)
		l.mu.Lock()
		l.check(reply.Err != nil || reply.Status == 202, "%v got %s", e, summary(reply))
		if reply.Status == 202 {
			l.accepted[e] = true
			if e.n < l.latest[sender]+20 {
				e.n++
			}
		}
		l.mu.Unlock()
	}
}

// pay uses one of the last few keys, as other payers do at the same time.
func (l *ledger) pay() {
	for !l.stop.Load() {
		key := fmt.Sprint(int(l.requests.Load())/8 + l.roll(4))
		reply := l.post("/pay", "10", "Idempotency-Key: "+key)
		l.mu.Lock()
		if reply.Err == nil && reply.Status == 200 {
			l.check(l.answers[key] == "" || l.answers[key] == reply.Body, "the key %s got two answers", key)
			l.answers[key] = reply.Body
		}
		l.mu.Unlock()
	}
}

func TestCrashes(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		l := &ledger{
			t: t, instances: make([]atomic.Pointer[proxy], 1), dice: rand.New(rand.NewPCG(*seed, 1)),
			accepted: map[event]bool{}, taken: map[event]string{}, latest: map[int]int{}, repeated: map[string]int{},
			charged: map[string]bool{}, answers: map[string]string{},
		}
		if at.URL != "" {
			l.instances = make([]atomic.Pointer[proxy], 2)
		}
		listener := caddytest.Listen(t)
		caddytest.Serve(t, listener, l)
		upstream := lines("%s {; header_up Process {env.PROCESS}; transport retry {; credentials {; key a a; key b b; }; limit {; rate %d/s; shared; }; }; }",
			listener.Addr(), crashRate)
		site := lines("handle /pay {; %s; }", dedupeTo(upstream, "max_wait 500ms")) +
			queueTo(upstream, fmt.Sprint("order_by {header.Line}; max_delay 100ms; concurrency ", crashConcurrency,
				"; verify github proof; unique_by {header.Idempotency-Key}; sign ", crashSecret, "; group_by {header.Sender}; label sender {header.Sender}"))

		names, killed, started := make([]string, len(l.instances)), map[string]bool{}, 0
		launch := func(i int) {
			started++
			names[i] = fmt.Sprint("process ", started)
			l.instances[i].Store(new(start(t, storeAt(at, "secret s"), site, "PROCESS="+names[i])))
		}
		for i := range l.instances {
			launch(i)
		}
		var clients sync.WaitGroup
		stopClients := func() { l.stop.Store(true); clients.Wait() }
		defer stopClients()
		for sender := range 4 {
			clients.Go(func() { l.send(sender) })
			clients.Go(l.pay)
		}

		moments, reloads, restarting := rand.New(rand.NewPCG(*seed, 2)), 0, time.Duration(0)
		pause := func(most int) { time.Sleep(time.Duration(moments.IntN(most)) * time.Millisecond) }
		for end := caddytest.SoakEnd(); len(killed) < 4 || time.Now().Before(end); {
			i := moments.IntN(len(l.instances))
			for range 1 + moments.IntN(2) {
				pause([]int{1000, 1000, 8000}[moments.IntN(3)]) // at times long enough for a takeover
				l.instances[i].Load().Reload()
				reloads++
			}
			pause(1000)
			l.instances[i].Load().Kill()
			killed[names[i]] = true
			killedAt := time.Now()
			launch(i)
			restarting += time.Since(killedAt)
		}
		stopClients()
		eventually(t, "the queue is empty", func() bool {
			return gjson.Get(l.instances[0].Load().Ask("/retry/queues"), "0.[pending,delivering,dead]").Raw == "[0,0,0]"
		})

		assert.NotEmpty(t, l.instances[0].Load().listed("label=sender:1&group=1&state=delivered"))

		l.mu.Lock()
		defer l.mu.Unlock()
		for e := range l.accepted {
			l.check(l.taken[e] != "", "%v got a 202 and was lost", e)
		}
		twice := 0
		for process, n := range l.repeated {
			twice += n
			l.check(killed[process] && n <= crashConcurrency, "%d deliveries of %s came again", n, process)
		}
		assert.NotEmpty(t, l.accepted)
		assert.NotEmpty(t, l.answers)
		t.Logf("%d requests, %d reloads, %d kills with %.0f s of restarting, %d violations; %d accepted, %d came twice, %d keys charged",
			l.requests.Load(), reloads, len(killed), restarting.Seconds(), l.violations, len(l.accepted), twice, len(l.charged))
	})
}
