package upstream

import (
	"time"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
)

// Credentials gives each attempt a key or a token. It holds requests briefly while all keys rest, at any upstream.
type Credentials struct {
	controlSpec
	source credential.Source
	gate   *gate.Gate
}

// NewCredentials makes a control of a source.
func NewCredentials(source credential.Source) *Credentials {
	c := &Credentials{source: source}
	c.controlSpec = controlSpec{
		subject: load.Subject{Control: load.Credentials}, reason: policy.NoCredential, order: [4]int64{credentialsNext},
		maxWait: min(source.MaxWait(), credential.LongestWaitForOthers), yields: true,
	}
	c.gate = gate.New(&c.group, c.subject, restRule{source})
	return c
}

func (c *Credentials) begin(caller credential.Caller) credential.Session {
	return wakingSession{c.source.Begin(caller), c}
}

// wakingSession lets the waiters go as soon as an attempt has ended a rest.
type wakingSession struct {
	credential.Session
	control *Credentials
}

func (s wakingSession) Report(g *credential.Grant, a credential.Answer) credential.Advice {
	advice := s.Session.Report(g, a)
	if s.control.group.MayHold() {
		s.control.refresh()
	}
	return advice
}

// gateAt is nil while some key is free, so that a healthy request takes no ticket.
func (c *Credentials) gateAt(at Place) *gate.Gate {
	if at.Vacant || c.source.RestsUntil().IsZero() {
		return nil
	}
	c.refresh()
	return c.gate
}

// refresh has the gate look at the keys, which change without its knowledge.
func (c *Credentials) refresh() { c.gate.With(func(time.Time, load.State, int) bool { return false }) }

// treat expects no wait, since this control never refuses a request for one.
func (*Credentials) treat(plannedRetry, gate.Outlook) treatment { return treatment{noWait: true} }

func (*Credentials) report(pass, AttemptResult) cover { return coversNone }

// restRule holds every request until the first key comes free.
type restRule struct{ source credential.Source }

func (r restRule) Advance(time.Time, int) (load.State, time.Time) {
	if until := r.source.RestsUntil(); !until.IsZero() {
		return load.Resting, until
	}
	return load.Calm, time.Time{}
}

func (r restRule) Opens(now time.Time, _ gate.Request) time.Duration { return r.Turn(now, 0) }
func (r restRule) Turn(now time.Time, _ int) time.Duration {
	return max(0, r.source.RestsUntil().Sub(now))
}

func (restRule) Rank(gate.Request) int                                    { return 0 }
func (restRule) Take(time.Time) (probe bool)                              { return false }
func (restRule) Return(time.Time, gate.Ticket)                            {}
func (restRule) Send(time.Time, gate.Ticket) uint64                       { return 0 }
func (restRule) Report(time.Time, gate.Ticket, gate.Feedback) gate.Effect { return gate.Effect{} }
func (restRule) End(time.Time, gate.Ticket)                               {}
func (restRule) Idle(time.Time) bool                                      { return false }
