package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/storetest/postgres"
)

const (
	senders = 64
	burst   = 10_000
	backlog = 100_000
)

// onEachStore measures on SQLite, and on PostgreSQL if that is installed. store is the arguments of retry_store.
func onEachStore(measure func(name, store string) error) error {
	if err := measure("SQLite", "sqlite"); err != nil {
		return fmt.Errorf("SQLite: %w", err)
	}
	if !postgres.Installed() {
		fmt.Fprintln(os.Stderr, "PostgreSQL is not installed, so it is left out")
		return nil
	}
	server, err := postgres.Start()
	if err == nil {
		defer server.Remove()
		err = measure("PostgreSQL", "postgres "+server.URL("postgres"))
	}
	if err != nil {
		return fmt.Errorf("PostgreSQL: %w", err)
	}
	return nil
}

// durable measures retry_queue and retry_dedupe on each store, with POSTs of 1 KiB.
func (b *bench) durable(ctx context.Context) (string, error) {
	tables := durableTables{
		speed: newTable("Storing, with 64 senders", "Store", "Plain proxying, a second", "Accepts a second", "Deliveries a second", "Keyed requests a second"),
		keys:  newTable("A key's cost for one client, at the median", "Store", "Plain proxying", "`retry_dedupe`, no key", "With a key", "Added"),
		idle:  newTable("With 100,000 deliveries waiting", "Store", "Memory", "Of one core", "A fresh delivery, median", "Slowest of 50"),
		shared: newTable("A queue's harder cases", "Store", "`concurrency 1`, a second", "One `order_by` value", "200 idle queues, of one core",
			"3,000 clients that wait", "Redelivering 50,000 dead", "Peak memory for 200 POSTs of 10 MiB"),
	}
	err := onEachStore(func(name, store string) error {
		if err := b.onStore(ctx, name, store, tables); err != nil {
			return err
		}
		return b.harderCases(ctx, name, store, tables.shared)
	})
	return tables.speed.String() + "\n" + tables.keys.String() + "\n" + tables.idle.String() + "\n" + tables.shared.String(), err
}

type durableTables struct{ speed, keys, idle, shared *table }

func (b *bench) onStore(ctx context.Context, name, store string, tables durableTables) error {
	addresses, err := freeAddresses(1)
	if err != nil {
		return err
	}
	p, err := launch(ctx, []string{b.caddy, "run"}, "Caddyfile", fmt.Sprintf(`{
		admin off
	`+localOnly+`
		retry_store %s
	}
	http://%s {
		retry_dedupe /dedupe
		retry_queue /queue bench {
			concurrency 64
			initial_delay 1h
			deliver {
				reverse_proxy %s
			}
		}
		reverse_proxy %[3]s
	}`, store, addresses[0], b.upstream.address), addresses[0])
	if err != nil {
		return err
	}
	defer p.stop()
	s := &storing{ctx: ctx, url: "http://" + addresses[0], upstream: b.upstream}

	b.upstream.behave(healthy)
	plain, _ := s.post("/plain", burst, senders, false)
	keyed, _ := s.post("/dedupe", burst, senders, true)
	b.upstream.behave(healthy)
	began := time.Now()
	accepts, _ := s.post("/queue", burst, senders, false)
	s.awaitHits(burst)
	tables.speed.row("%s|%.0f|**%.0f**|**%.0f**|**%.0f**", name, plain, accepts, burst/time.Since(began).Seconds(), keyed)

	_, without := s.post("/plain", 1000, 1, false)
	_, unkeyed := s.post("/dedupe", 1000, 1, false)
	_, with := s.post("/dedupe", 1000, 1, true)
	tables.keys.row("%s|%.2f ms|%.2f ms|%.2f ms|**%.2f ms**", name, ms(without), ms(unkeyed), ms(with), ms(with-without))

	return errors.Join(s.backlog(p, name, tables.idle), s.failure())
}

// backlog fails each of many deliveries once, after which they wait for an hour.
func (s *storing) backlog(p *process, name string, t *table) error {
	s.upstream.behave(down)
	s.post("/queue", backlog, senders, false)
	s.awaitHits(backlog)
	time.Sleep(5 * time.Second)
	share := p.cpuShare()
	memory, err := p.residentMiB()

	s.upstream.behave(healthy)
	times := make([]time.Duration, 50)
	for i := range times {
		time.Sleep(37 * time.Millisecond) // out of step with any polling
		sent := time.Now()
		s.post("/queue", 1, 1, false)
		s.awaitHits(int64(i + 1))
		times[i] = time.Since(sent)
	}
	t.row("%s|**%.0f MiB**|**%.1f%%**|%.0f ms|**%.0f ms**", name, memory, 100*share, ms(quantile(times, 0.5)), ms(quantile(times, 0.99)))
	return err
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }

// storing is the clients of one proxy.
type storing struct {
	ctx      context.Context
	url      string
	upstream *upstream

	failures     atomic.Int64
	firstFailure atomic.Pointer[error]
}

func (s *storing) fail(err error) {
	s.firstFailure.CompareAndSwap(nil, &err)
	s.failures.Add(1)
}

func (s *storing) failure() error {
	if n := s.failures.Load(); n > 0 {
		return fmt.Errorf("%d failed, and the first was: %w", n, *s.firstFailure.Load())
	}
	return nil
}

func (s *storing) post(path string, requests, clients int, withKeys bool) (perSecond float64, median time.Duration) {
	times, began := make([]time.Duration, requests), time.Now()
	fromClients(clients, requests, func(i int) {
		sent := time.Now()
		s.postOne(path, page, withKeys)
		times[i] = time.Since(sent)
	})
	return float64(requests) / time.Since(began).Seconds(), quantile(times, 0.5)
}

// fromClients shares requests out among clients that each send one after another.
func fromClients(clients, requests int, send func(i int)) {
	var running sync.WaitGroup
	for first := range clients {
		running.Go(func() {
			for i := first; i < requests; i += clients {
				send(i)
			}
		})
	}
	running.Wait()
}

func (s *storing) postOne(path string, body []byte, withKey bool) {
	if err := s.exchange(path, body, withKey); err != nil {
		s.fail(err)
	}
}

func (s *storing) exchange(path string, body []byte, withKey bool) error {
	req, err := http.NewRequestWithContext(s.ctx, http.MethodPost, s.url+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	if withKey {
		req.Header.Set("Idempotency-Key", rand.Text())
	}
	res, err := client.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode/100 != 2 {
		text, _ := io.ReadAll(io.LimitReader(res.Body, 512))
		return fmt.Errorf("POST %s: %s: %q", path, res.Status, text)
	}
	_, err = io.Copy(io.Discard, res.Body)
	return err
}

func (s *storing) awaitHits(n int64) {
	for deadline := time.Now().Add(10 * time.Minute); s.upstream.hits.Load() < n; time.Sleep(time.Millisecond) {
		if s.ctx.Err() != nil || s.failures.Load() > 0 || time.Now().After(deadline) {
			s.fail(fmt.Errorf("the upstream got %d of %d deliveries", s.upstream.hits.Load(), n))
			return
		}
	}
}
