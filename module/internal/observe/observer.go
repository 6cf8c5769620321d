// Package observe turns what the features do into logs, metrics, traces, placeholders and admin routes.
// The handlers use its [Throttle], [Scrape] and [AdminRoute]. The rest is the signals of `transport retry`.
package observe

import (
	"context"
	"net/http"
	"strconv"

	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/replacers"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

// Observer is the signals of one transport. Most of its methods are the transport's hooks.
type Observer struct {
	log   transportLog
	meter *meter

	controls Controls
	replay   transport.Replay
}

// New returns the observer of a transport. Those of one name count together, and their counts survive a reload.
func New(holder *lifecycle.Holder, name string, logger *zap.Logger) *Observer {
	return &Observer{log: newTransportLog(logger), meter: lifecycle.Keep(holder, name, newMeter(name))}
}

// Start shows the transport's controls and limits in the gauges, until holder is released.
func (o *Observer) Start(holder *lifecycle.Holder, controls Controls, replay transport.Replay) {
	o.controls, o.replay = controls, replay
	lifecycle.Keep(holder, o, o)
	ctx, stop := context.WithCancel(context.Background())
	holder.OnRelease(stop)
	go o.meter.keepSettling(ctx)
}

func (o *Observer) upstream(address string) *upstreamCounts {
	u := o.meter.upstream(address)
	if u.observer.Load() != o {
		u.observer.Store(o)
	}
	return u
}

// Attempt numbers an attempt for its span.
func (*Observer) Attempt(ctx context.Context, number int) context.Context {
	if number == 1 {
		return ctx
	}
	return context.WithValue(ctx, resendKey{}, number-1)
}

// Retry notes a failure that another attempt will follow.
func (o *Observer) Retry(r transport.Retry) {
	u := o.upstream(r.Failure.Upstream)
	o.meter.retries.WithLabelValues(u.label, r.Policy, string(r.Failure.Kind)).Inc()
	o.meter.wait.Observe(r.Wait.Seconds())
	u.recent.failed(failureLabel(r.Failure))
	o.log.retrying(r)
	traceRetry(r)
}

// Done notes the end of a request. One that succeeded at its first attempt costs one addition.
func (o *Observer) Done(end transport.Outcome) {
	if end.Credential != "" {
		replacers.From(end.Request.Context()).Set(credentialKey, end.Credential)
	}
	if end.Attempts == 1 && end.Reason == policy.Success {
		o.upstream(end.Upstream).unsettled.Add(1)
		return
	}
	o.countTroubled(end)
	o.log.ended(end)
}

// countTroubled counts a request that did not succeed at its first attempt.
func (o *Observer) countTroubled(end transport.Outcome) {
	m, last := o.meter, o.upstream(end.Upstream)
	m.requests.WithLabelValues(last.label, string(end.Reason)).Inc()
	last.recent.ended(end.Reason, 1)
	if end.Refused {
		last.recent.current().refused.Add(1)
	}
	callersOwn := false
	switch {
	case end.Reason == policy.NoMatch && (end.Failure.Status == 0 || end.Failure.Status >= http.StatusInternalServerError):
		last.recent.current().serverErrors.Add(1)
	case end.Reason == policy.NoMatch:
		callersOwn = true
	case end.Reason == policy.Denied && rejectsCredentials(end.Failure.Status):
		callersOwn = true
		last.recent.current().deniedCredentials.Add(1)
	}
	succeeded := end.Reason == policy.Success
	if !succeeded && end.Failure.Kind != "" && end.Reason != policy.Canceled && !end.Refused {
		last.recent.failed(failureLabel(end.Failure))
	}
	if end.Hedges > 0 {
		m.hedges.WithLabelValues(last.label).Add(float64(end.Hedges))
	}
	if end.HedgeWon {
		m.hedgesWon.WithLabelValues(last.label).Inc()
	}
	if end.Retries == 0 {
		step := last.recent.current()
		step.requests.Add(1)
		if !succeeded && !callersOwn {
			step.failed.Add(1)
		}
		return
	}
	// After a failover, the upstream that needed the retry is not the one that answered.
	failed := o.upstream(end.Failure.Upstream)
	step := failed.recent.current()
	step.requests.Add(1)
	step.retried.Add(1)
	if !succeeded {
		step.failed.Add(1)
		return
	}
	step.saved.Add(1)
	m.saved.WithLabelValues(failed.label).Inc()
}

// Resumed notes a break in a download.
func (o *Observer) Resumed(end transport.Outcome) {
	o.meter.resumes.WithLabelValues(o.upstream(end.Upstream).label, string(end.Reason)).Inc()
	o.log.ended(end)
	Publish(replacers.From(end.Request.Context()), &end)
}

// Buffered follows the bytes that bodies take up.
func (o *Observer) Buffered(memory, disk int64) {
	o.meter.inMemory.Add(memory)
	o.meter.onDisk.Add(disk)
}

// SpillFailed logs why a request's body could not be kept on disk.
func (o *Observer) SpillFailed(err error) {
	o.log.usual.Error("cannot keep a request body on disk, so it will not be sent again", zap.Error(err))
}

// ControlChanged notes a load control's new state. An opening is counted, since it can be over between two scrapes.
func (o *Observer) ControlChanged(c load.Change) {
	if c.To == load.Open {
		o.meter.opened.WithLabelValues(o.meter.upstream(c.Upstream).label).Inc()
	}
	o.log.controlChanged(c)
}

// TableFull logs that a load control has no room for another upstream or key.
func (o *Observer) TableFull(control load.Control) {
	o.log.rare.Warn("too many upstreams or keys; further ones share one limit, and get no breaker or cool-down", zap.String("control", string(control)))
}

// SharingChanged logs that a shared limit has lost its store, or has it back.
func (o *Observer) SharingChanged(limit string, parts int, err error) {
	if err == nil {
		o.log.usual.Info("limit is shared again", zap.String("limit", limit))
		return
	}
	o.log.usual.Warn("cannot share a limit while the store is away; this instance keeps to its part",
		zap.String("limit", limit), zap.Int("instances", parts), zap.Error(err))
}

// EmptyKey logs a key that came out empty.
func (o *Observer) EmptyKey(control load.Control, placeholder string) {
	o.log.rare.Warn("key is empty, so all such requests share one quota; check the placeholder",
		zap.String("control", string(control)), zap.String("key", placeholder))
}

func failureLabel(f transport.Failure) string {
	if f.Kind == policy.KindStatus {
		return strconv.Itoa(f.Status)
	}
	return string(f.Kind)
}
