package durable

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

// queueCounts are what one queue has done on this instance since it started.
type queueCounts struct {
	Accepted, Refused, Unverified, Attempts, Delivered, Dead atomic.Int64
	TimeToDelivery                                           prometheus.Histogram // in seconds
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
		named.Counter("queue_unverified_total", "Requests that got 401, as their signature was missing, expired or wrong.", q.Unverified.Load())
		named.Counter("queue_attempts_total", "Attempts to deliver.", q.Attempts.Load())
		named.Counter("queue_delivered_total", "Deliveries that succeeded.", q.Delivered.Load())
		named.Counter("queue_dead_total", "Deliveries that were given up.", q.Dead.Load())
		scrape.Add(q.TimeToDelivery)
	}
	for name := range a.dedupes {
		d, named := countsOfDedupe(name), scrape.With("name", name)
		named.Counter("dedupe_first_runs_total", "Requests that claimed their key and were sent on.", d.FirstRuns.Load())
		named.Counter("dedupe_replays_total", "Repeats that got a stored answer.", d.Replays.Load())
		named.Counter("dedupe_mismatches_total", "Requests that reused the key of another.", d.Mismatches.Load())
		named.Counter("dedupe_unknown_total", "Requests whose outcome became unknown.", d.Unknown.Load())
	}
	if a.needed() || a.hasConsole {
		operate.Collect(scrape)
	}
	if !a.needed() {
		return
	}
	scrape.ByMedium("store_buffered_bytes", "Bytes of large bodies on their way to or from the store.", message.InMemory.Load(), message.OnDisk.Load())

	read, up := make(chan error, 1), 0.0
	go func() { read <- a.readGauges() }()
	select {
	case err := <-read:
		if err == nil {
			up = 1
		}
	case <-time.After(2 * time.Second): // A store that hangs must not cost a scrape all of Caddy's metrics.
	}
	scrape.Gauge("store_up", "1 if the store answered this scrape. At 0, its other gauges are as they were last read.", up)
	if e := a.engine.Load(); e != nil && e.gauges.Load() != nil {
		e.gauges.Load().collect(scrape)
	}
}

// storeGauges are what the store has said at a scrape.
type storeGauges struct {
	queues      []*queue.Summary
	unknownKeys map[string]int64
}

func (a *app) readGauges() error {
	e, err := a.retain(context.Background())
	if err != nil {
		return err
	}
	defer e.release()
	g := new(storeGauges)
	if g.queues, err = e.queues.Summaries(); err != nil {
		return err
	}
	if g.unknownKeys, err = e.keys.Unsettled(); err != nil {
		return err
	}
	for name := range a.dedupes {
		g.unknownKeys[name] += 0 // The series must be there before it rises.
	}
	e.gauges.Store(g)
	return nil
}

func (g *storeGauges) collect(scrape observe.Scrape) {
	for _, s := range g.queues {
		named := scrape.With("name", s.Name)
		named.Gauge("queue_pending", "Deliveries in the store that have not ended.", float64(s.Counts[queue.Pending]+s.Counts[queue.Delivering]))
		named.Gauge("queue_oldest_pending_seconds", "The age of the oldest of them.", s.Oldest.Seconds())
		named.Gauge("queue_dead_kept", "Dead deliveries in the store.", float64(s.Counts[queue.Dead]))
		named.Gauge("queue_kept_bytes", "The size of the requests' bodies in the store.", float64(s.Bytes))
		named.Gauge("queue_groups_paused", "Groups that wait for an operator to resume them.", float64(s.PausedGroups))
		named.Gauge("queue_groups_failing", "Other groups whose last attempt has failed.", float64(s.FailingGroups))
	}
	for name, n := range g.unknownKeys {
		scrape.With("name", name).Gauge("dedupe_unknown_kept", "Keys in the store whose outcome is unknown.", float64(n))
	}
}
