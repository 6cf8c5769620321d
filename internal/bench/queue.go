package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
)

const harderConfig = `{
	admin %s
	` + localOnly + `
	retry_store %s
	log {
		level error
	}
}
(deliver) {
	deliver {
		reverse_proxy %s
	}
}
http://%s {
	retry_queue /one one {
		concurrency 1
		import deliver
	}
	retry_queue /line line {
		order_by {host}
		import deliver
	}
	retry_queue /waits waits {
		wait 40s
		initial_delay 1h
		import deliver
	}
	retry_queue /dies dies {
		concurrency 64
		max_attempts 1
		import deliver
	}
	%s
}`

// harderCases measures what is cheap for one queue and one caller, and must stay so for many.
func (b *bench) harderCases(ctx context.Context, name, store string, t *table) error {
	addresses, err := freeAddresses(2)
	if err != nil {
		return err
	}
	var idleQueues strings.Builder
	for i := range 196 {
		fmt.Fprintf(&idleQueues, "retry_queue /idle%d idle%[1]d {\nimport deliver\n}\n", i)
	}
	config := fmt.Sprintf(harderConfig, addresses[1], store, b.upstream.address, addresses[0], &idleQueues)
	p, err := launch(ctx, []string{b.caddy, "run"}, "Caddyfile", config, addresses[0])
	if err != nil {
		return err
	}
	defer p.stop()
	s := &storing{ctx: ctx, url: "http://" + addresses[0], upstream: b.upstream}
	admin := &storing{ctx: ctx, url: "http://" + addresses[1] + "/retry/queues"}

	time.Sleep(5 * time.Second)
	idle := p.cpuShare()
	s.uploadLarge()
	peak, err := p.peakMiB()
	one, line := s.drain(admin, "one"), s.drain(admin, "line")
	waiting := s.whileClientsWait(p)
	t.row("%s|%.0f|**%.0f**|**%.1f%%**|**%.1f%%**|**%.1f s**|**%.0f MiB**", name, one, line, 100*idle, 100*waiting, s.redeliver(admin).Seconds(), peak)
	return errors.Join(err, s.failure(), admin.failure())
}

func (s *storing) uploadLarge() {
	const uploads = 200
	s.upstream.behave(healthy)
	body := make([]byte, 10<<20)
	var clients sync.WaitGroup
	for range uploads {
		clients.Go(func() { s.postOne("/dies", body, false) })
	}
	clients.Wait()
	s.awaitHits(uploads)
}

// drain is the deliveries a second of a backlog.
func (s *storing) drain(admin *storing, queue string) float64 {
	const deliveries = 2000
	s.upstream.behave(healthy)
	admin.postOne("/"+queue+"/pause", nil, false)
	s.post("/"+queue, deliveries, senders, false)
	began := time.Now()
	admin.postOne("/"+queue+"/resume", nil, false)
	s.awaitHits(deliveries)
	return deliveries / time.Since(began).Seconds()
}

func (s *storing) whileClientsWait(p *process) (cpuShare float64) {
	const clients = 3000
	s.upstream.behave(down)
	var waiting sync.WaitGroup
	defer waiting.Wait()
	waiting.Go(func() { s.post("/waits", clients, clients, false) })
	s.awaitHits(clients)
	time.Sleep(2 * time.Second)
	return p.cpuShare()
}

// redeliver is how long the operator's request takes, while the deliveries begin.
func (s *storing) redeliver(admin *storing) time.Duration {
	const dead = 50_000
	s.upstream.behave(down)
	s.post("/dies", dead, senders, false)
	s.awaitHits(dead)
	time.Sleep(time.Second)
	s.upstream.behave(healthy)
	began := time.Now()
	admin.postOne("/dies/redeliver", nil, false)
	return time.Since(began)
}
