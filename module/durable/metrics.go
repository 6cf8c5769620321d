package durable

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

// queueCounts are what one queue has done on this instance since it started.
type queueCounts struct {
	Accepted, Refused, Attempts, Delivered, Dead atomic.Int64
	TimeToDelivery                               prometheus.Histogram // in seconds
}

// dedupeCounts are the same for one name of retry_dedupe.
type dedupeCounts struct{ FirstRuns, Replays, Mismatches, Unknown atomic.Int64 }

func countsOfQueue(name string) *queueCounts {
	return lifecycle.Keep(nil, name, &queueCounts{TimeToDelivery: observe.NewHistogram("queue_delivery_seconds",
		"The time from acceptance to delivery.", name, 0.05, 0.25, 1, 5, 30, 120, 600, 3600, 6*3600, 24*3600, 72*3600)})
}

func countsOfDedupe(name string) *dedupeCounts { return lifecycle.Keep(nil, name, new(dedupeCounts)) }

func (a *app) collect(scrape observe.Scrape) {
	for name := range a.queues {
		q, named := countsOfQueue(name), scrape.With("name", name)
		named.Counter("queue_accepted_total", "Requests that were stored.", q.Accepted.Load())
		named.Counter("queue_refused_total", "Requests that got 503, as the queue was full or the store failed.", q.Refused.Load())
		named.Counter("queue_attempts_total", "Attempts to deliver.", q.Attempts.Load())
		named.Counter("queue_delivered_total", "Deliveries that succeeded.", q.Delivered.Load())
		named.Counter("queue_dead_total", "Deliveries that were given up.", q.Dead.Load())
		scrape.Add(q.TimeToDelivery)
	}
	for _, name := range a.dedupes {
		d, named := countsOfDedupe(name), scrape.With("name", name)
		named.Counter("dedupe_first_runs_total", "Requests that claimed their key and were sent on.", d.FirstRuns.Load())
		named.Counter("dedupe_replays_total", "Repeats that got a stored answer.", d.Replays.Load())
		named.Counter("dedupe_mismatches_total", "Requests that reused the key of another.", d.Mismatches.Load())
		named.Counter("dedupe_unknown_total", "Requests whose outcome became unknown.", d.Unknown.Load())
	}
	if !a.needed() {
		return
	}
	read := make(chan storeGauges, 1)
	go func() { read <- a.readGauges() }()
	select {
	case g := <-read:
		g.collect(scrape)
	case <-time.After(2 * time.Second): // A store that hangs must not cost a scrape all of Caddy's metrics.
	}
}

// storeGauges are what the store says at a scrape. They are empty while it is away.
type storeGauges struct {
	queues      []*queue.Summary
	unknownKeys map[string]int64
}

func (a *app) readGauges() storeGauges {
	e, err := a.hold(context.Background())
	if err != nil {
		return storeGauges{}
	}
	defer e.release()
	g := storeGauges{unknownKeys: map[string]int64{}}
	if g.queues, err = e.queues.Summaries(); err != nil {
		return storeGauges{}
	}
	for _, name := range a.dedupes {
		if n, err := e.keys.Unsettled(name); err == nil {
			g.unknownKeys[name] = n
		}
	}
	return g
}

func (g storeGauges) collect(scrape observe.Scrape) {
	for _, s := range g.queues {
		named := scrape.With("name", s.Name)
		named.Gauge("queue_pending", "Deliveries in the store that have not ended.", float64(s.Counts[queue.Pending]+s.Counts[queue.Delivering]))
		named.Gauge("queue_oldest_pending_seconds", "The age of the oldest of them.", s.Oldest.Seconds())
		named.Gauge("queue_dead_kept", "Dead deliveries in the store.", float64(s.Counts[queue.Dead]))
	}
	for name, n := range g.unknownKeys {
		scrape.With("name", name).Gauge("dedupe_unknown_kept", "Keys in the store whose outcome is unknown.", float64(n))
	}
}
