package upstream

import (
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/circuit"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
)

// Breaker holds requests while an upstream is down, or while there is none.
type Breaker struct{ gates[*circuit.Circuit] }

// NewBreaker returns one that is closed at every upstream.
func NewBreaker(maxWait time.Duration) *Breaker {
	b := new(Breaker)
	b.controlSpec = controlSpec{subject: load.Subject{Control: load.Breaker}, reason: policy.BreakerOpen, maxWait: maxWait, order: [4]int64{breakersFirst}}
	b.newRule = func() *circuit.Circuit { return new(circuit.Circuit) }
	return b
}

func (b *Breaker) gateAt(at Place) *gate.Gate { return b.ensure(gateKey{upstream: at.Address}).Gate }

// treat bounds the probes that cost no attempt, which could otherwise go on for ever.
func (*Breaker) treat(r plannedRetry, o gate.Outlook) treatment {
	if o.State == load.Open && r.spared {
		return treatment{charge: gate.Never, refuse: r.waitLeft <= 0}
	}
	return treatment{}
}

// waited gives back a retry's token, since the breaker has now bounded its load.
func (*Breaker) waited(t *tokens) { t.refund() }

// report takes any answer that is no server error for a sign of life.
func (*Breaker) report(p pass, r AttemptResult) cover {
	var f gate.Feedback
	switch {
	case r.Matched && (r.Status == 0 || r.Status >= http.StatusInternalServerError):
		f = gate.Feedback{Sign: gate.Bad, Unreached: r.Delivery == wire.Unreached, TimedOut: r.TimedOut, Last: r.Last}
	case r.Status != 0:
		f.Sign = gate.Good
	}
	if p.report(f).Covered {
		return coversOutage
	}
	return coversNone
}

// Status describes the upstreams at which the breaker is not closed.
func (b *Breaker) Status() (all []load.Status) {
	b.each(func(s load.Status, _ *circuit.Circuit) {
		if s.State != load.Calm {
			all = append(all, s)
		}
	})
	return all
}
