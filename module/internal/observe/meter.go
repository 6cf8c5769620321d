package observe

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Placeholders can make any number of upstreams. Those past the cap share one label.
const (
	maxUpstreams  = 100
	otherUpstream = "other"
	forgetAfter   = time.Hour
)

// meter counts what the transports of one name do.
type meter struct {
	name string

	requests, retries, saved, hedges, hedgesWon, resumes, broken, opened *prometheus.CounterVec
	wait                                                                 prometheus.Histogram
	inMemory, onDisk                                                     atomic.Int64

	upstreams atomic.Pointer[map[string]*upstreamCounts] // copied on write
	nextSweep atomic.Int64                               // in Unix seconds

	mu sync.Mutex // for changes to upstreams
}

type upstreamCounts struct {
	unsettled atomic.Int64 // healthy requests that have not been added to successes and recent yet
	label     string
	successes prometheus.Counter
	observer  atomic.Pointer[Observer] // the latest to use it
	recent    window
	flights   flights
	lockout   lockoutDetector
	slowdown  slowdownDetector
}

func newMeter(name string) *meter {
	labels := prometheus.Labels{"name": name}
	counter := func(name, help string, more ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + name, Help: help, ConstLabels: labels},
			append([]string{"upstream"}, more...))
	}
	m := &meter{
		name:      name,
		requests:  counter("requests_total", "Requests, by their last upstream and why their attempts ended.", "reason"),
		retries:   counter("retries_total", "Retries, by the upstream that failed and how.", "policy", "kind"),
		saved:     counter("saved_total", "Requests that succeeded after a retry, by the upstream that last failed."),
		hedges:    counter("hedges_total", "Second attempts started beside a slow one."),
		hedgesWon: counter("hedges_won_total", "Requests that a hedge answered."),
		resumes:   counter("resumes_total", "Breaks in resumable downloads, by how resuming ended.", "reason"),
		broken:    counter("broken_total", "Responses that broke off after they were handed on."),
		opened:    counter("breaker_opened_total", "Times that the breaker opened."),
		wait:      NewHistogram("wait_seconds", "The wait before each retry.", name, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60),
	}
	m.upstreams.Store(&map[string]*upstreamCounts{})
	return m
}

func (m *meter) counters() []*prometheus.CounterVec {
	return []*prometheus.CounterVec{m.requests, m.retries, m.saved, m.hedges, m.hedgesWon, m.resumes, m.broken, m.opened}
}

// settle moves the healthy requests into the counters.
func (m *meter) settle() {
	for _, u := range *m.upstreams.Load() {
		u.flights.sweep()
		if n := u.unsettled.Swap(0); n > 0 {
			u.successes.Add(float64(n))
			u.recent.current().requests.Add(n)
			u.recent.ended(policy.Success, n)
		}
	}
}

// keepSettling puts healthy requests in about the right step even if nobody looks.
func (m *meter) keepSettling(ctx context.Context) {
	ticks := time.Tick(time.Second)
	for {
		select {
		case <-ticks:
			m.settle()
		case <-ctx.Done():
			return
		}
	}
}

func (m *meter) upstream(address string) *upstreamCounts {
	known := *m.upstreams.Load()
	if u := known[address]; u != nil {
		return u
	}
	if other := known[otherUpstream]; other != nil && len(known) > maxUpstreams && time.Now().Unix() < m.nextSweep.Load() {
		return other
	}
	return m.addUpstream(strings.ToValidUTF8(address, "?"))
}

func (m *meter) addUpstream(label string) *upstreamCounts {
	m.mu.Lock()
	defer m.mu.Unlock()
	known := maps.Clone(*m.upstreams.Load())
	defer m.upstreams.Store(&known)
	if len(known) >= maxUpstreams {
		m.forgetUnused(known)
	}
	if known[label] == nil && len(known) >= maxUpstreams {
		label = otherUpstream
	}
	if known[label] == nil {
		known[label] = &upstreamCounts{label: label, successes: m.requests.WithLabelValues(label, string(policy.Success))}
		known[label].recent.current()
		m.broken.WithLabelValues(label)
		m.opened.WithLabelValues(label)
	}
	return known[label]
}

func (m *meter) forgetUnused(known map[string]*upstreamCounts) {
	m.nextSweep.Store(time.Now().Add(time.Minute).Unix())
	for label, u := range known {
		if time.Since(u.recent.lastUsed()) > forgetAfter && u.flights.empty() {
			delete(known, label)
			for _, counter := range m.counters() {
				counter.DeletePartialMatch(prometheus.Labels{"upstream": label})
			}
		}
	}
}

// observers are the transports that count here now.
func (m *meter) observers() []*Observer {
	return slices.DeleteFunc(lifecycle.All[Observer](), func(o *Observer) bool { return o.meter != m })
}
