package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"
)

const (
	customers = 10_000
	// Of each hundred customers, the first hangs and the second is dead.
	troubledEvery = 100
)

const webhooksConfig = `{
	admin off
	` + localOnly + `
	retry_store %s
	log {
		level error
	}
}
http://%s {
	retry_queue out {
		send_to {query.to} {
			allow 127.0.0.1
		}
		sign whsec_YmVuY2htYXJr
		group_by {query.customer}
		concurrency 256
		policy later {
			status 409
			initial_delay 1h
		}
	}
}`

// webhooks measures what healthy customers notice of broken ones, on each store.
func (b *bench) webhooks(ctx context.Context) (string, error) {
	t := newTable("Webhooks for 10,000 customers", "Store", "Healthy deliveries, median", "p99", "Peak memory", "Of one core", "Idle, with a delivery waiting for each")
	err := onEachStore(func(name, store string) error { return b.webhooksOn(ctx, name, store, t) })
	return t.String(), err
}

// outbox is an application that sends events to its customers through the proxy.
type outbox struct {
	*storing
	dead string // an address on which nothing listens
}

func (b *bench) webhooksOn(ctx context.Context, name, store string, t *table) error {
	addresses, err := freeAddresses(2)
	if err != nil {
		return err
	}
	p, err := launch(ctx, []string{b.caddy, "run"}, "Caddyfile", fmt.Sprintf(webhooksConfig, store, addresses[0]), addresses[0])
	if err != nil {
		return err
	}
	defer p.stop()
	o := outbox{&storing{ctx: ctx, url: "http://" + addresses[0], upstream: b.upstream}, addresses[1]}
	idle := o.idleShare(p)

	var mu sync.Mutex
	var delays []time.Duration
	b.upstream.behave(func(w http.ResponseWriter, r *http.Request) {
		if sent, err := strconv.ParseInt(r.URL.Path[1:], 10, 64); err == nil {
			mu.Lock()
			defer mu.Unlock()
			delays = append(delays, time.Since(time.Unix(0, sent)))
		} else {
			taking(time.Hour)(w, r)
		}
	})
	fromClients(senders, backlog, func(i int) {
		customer := i / 2 * troubledEvery % customers
		if i%2 == 0 {
			o.send(customer, b.upstream.address+"/hangs")
		} else {
			o.send(customer+1, o.dead)
		}
	})
	began, before := time.Now(), p.cpu()
	sent := o.sendToHealthy()
	busy := float64(p.cpu()-before) / float64(time.Since(began))
	time.Sleep(5 * time.Second)

	mu.Lock()
	defer mu.Unlock()
	if len(delays) != sent {
		return fmt.Errorf("%d of %d events have reached their healthy customers", len(delays), sent)
	}
	peak, err := p.peakMiB()
	t.row("%s|%.0f ms|**%.0f ms**|**%.0f MiB**|%.0f%%|**%.1f%%**", name, ms(quantile(delays, 0.5)), ms(quantile(delays, 0.99)), peak, 100*busy, 100*idle)
	return errors.Join(err, o.failure())
}

// idleShare gives as many other customers a delivery that waits for an hour, and then watches the proxy.
func (o outbox) idleShare(p *process) float64 {
	o.upstream.behave(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusConflict) })
	fromClients(senders, customers, func(i int) { o.send(customers+i, o.upstream.address) })
	o.awaitHits(customers)
	return (p.cpuShare() + p.cpuShare() + p.cpuShare()) / 3 // A poll comes about once in that time.
}

// sendToHealthy lasts for longer than attempt_timeout, so that the customers that hang are seen to time out.
func (o outbox) sendToHealthy() (sent int) {
	const perSecond, seconds = 200, 60
	var running sync.WaitGroup
	defer running.Wait()
	began := time.Now()
	for i := 0; sent < perSecond*seconds; i++ {
		if customer := i % customers; customer%troubledEvery > 1 {
			due := began.Add(time.Duration(sent) * time.Second / perSecond)
			time.Sleep(time.Until(due))
			running.Go(func() { o.send(customer, fmt.Sprint(o.upstream.address, "/", due.UnixNano())) })
			sent++
		}
	}
	return sent
}

func (o outbox) send(customer int, to string) {
	o.postOne(fmt.Sprintf("/?customer=%d&to=http://%s", customer, to), page, false)
}
