package observe

import (
	"errors"

	"github.com/caddyserver/caddy/v2"
	"github.com/prometheus/client_golang/prometheus"
)

const metricPrefix = "caddy_retry_"

// RegisterMetrics has collect called at each scrape of a configuration. Only the first call for a feature counts,
// so collect must speak for all the modules of that feature.
func RegisterMetrics(ctx caddy.Context, feature string, collect func(Scrape)) error {
	// A registry knows a repeat only by the metrics that it describes, and a collector describes none.
	marker := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: metricPrefix + feature + "_registered"}, nil)
	err := ctx.GetMetricsRegistry().Register(marker)
	if errors.As(err, new(prometheus.AlreadyRegisteredError)) {
		return nil
	}
	return errors.Join(err, ctx.GetMetricsRegistry().Register(collector(collect)))
}

type collector func(Scrape)

func (collector) Describe(chan<- *prometheus.Desc)       {}
func (c collector) Collect(out chan<- prometheus.Metric) { c(Scrape{out: out}) }

// Scrape takes the present values of metrics. Their names are given without the prefix caddy_retry_.
type Scrape struct {
	out            chan<- prometheus.Metric
	labels, values []string
}

// With returns a scrape that adds a label to all that it is given.
func (s Scrape) With(label, value string) Scrape {
	return Scrape{s.out, append([]string{label}, s.labels...), append([]string{value}, s.values...)}
}

// Counter gives a count that only grows.
func (s Scrape) Counter(name, help string, n int64) {
	s.send(prometheus.CounterValue, name, help, float64(n))
}

// Gauge gives a value that can fall.
func (s Scrape) Gauge(name, help string, value float64) {
	s.send(prometheus.GaugeValue, name, help, value)
}

// Flag gives a gauge that is 1 or 0.
func (s Scrape) Flag(name, help string, set bool) {
	s.Gauge(name, help, map[bool]float64{true: 1}[set])
}

// ByMedium gives a gauge of bytes, once for memory and once for disk.
func (s Scrape) ByMedium(name, help string, memory, disk int64) {
	s.With("medium", "memory").Gauge(name, help, float64(memory))
	s.With("medium", "disk").Gauge(name, help, float64(disk))
}

// Add gives the metrics of a collector, which has labels of its own.
func (s Scrape) Add(c prometheus.Collector) { c.Collect(s.out) }

// send leaves out a metric with a label that is not UTF-8, as an address from a placeholder can be.
func (s Scrape) send(kind prometheus.ValueType, name, help string, value float64) {
	if metric, err := prometheus.NewConstMetric(prometheus.NewDesc(metricPrefix+name, help, s.labels, nil), kind, value, s.values...); err == nil {
		s.out <- metric
	}
}

// NewHistogram returns one for the feature with this name.
func NewHistogram(metric, help, name string, buckets ...float64) prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{Name: metricPrefix + metric, Help: help, ConstLabels: prometheus.Labels{"name": name}, Buckets: buckets})
}
