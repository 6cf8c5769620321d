// Package upstream is all that requests share about an upstream, which decides whether and when an attempt may go.
//
// A request opens an [Account]. It asks for a forecast before it plans a retry, acquires a permit before
// every attempt, and afterwards reports on that permit.
package upstream

import (
	"slices"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
)

// Controls is all that one transport's requests share.
type Controls struct {
	budget *Budget   // nil if off
	hedges *Hedges   // nil if off
	steps  []Control // in the order in which a request passes them

	coolsDown bool // one of them is a cool-down, which sees to the retries after a 429
}

// maxSteps bounds the controls of one transport, so that a request needs no allocation to keep track of them.
const maxSteps = 3 + load.MaxLimits

// New puts the controls in order. From now on they report to listener, unless that is nil.
func New(budget *Budget, hedges *Hedges, controls []Control, listener load.Listener) *Controls {
	slices.SortStableFunc(controls, func(a, b Control) int { return slices.Compare(a.spec().order[:], b.spec().order[:]) })
	// With one limit listed twice, a request would wait for its own slot.
	controls = slices.CompactFunc(controls, func(a, b Control) bool { return a.spec() == b.spec() })
	for i := 0; listener != nil && i < len(controls); i++ {
		controls[i].spec().group.Listen(listener)
	}
	coolsDown := slices.ContainsFunc(controls, func(c Control) bool { return c.spec().subject.Control == load.Cooldown })
	return &Controls{budget, hedges, controls, coolsDown}
}

// Place is an upstream, and the quotas that a request uses there.
type Place struct {
	Address   string
	Key       string   // of the cool-down
	LimitKeys []string // in the order in which the transport lists its limits; those left out are empty
	Vacant    bool     // there is no upstream, so nothing will be sent
}

// Calm reports, at almost no cost, that no request can have to wait anywhere.
func (c *Controls) Calm() bool {
	return !slices.ContainsFunc(c.steps, func(s Control) bool { return s.spec().group.MayHold() })
}

// Busy reports that a new request had better go elsewhere. An upstream that is down is not busy when
// it is due a probe, which is how it gets one. If the request is not safe to repeat, a better probe gets time to come.
func (c *Controls) Busy(at Place, safe bool) bool {
	return !c.outlook(at, gate.Request{Safe: safe, HasChoice: true}, nil).Free
}

// outlook is that of the first gate which would hold r up.
func (c *Controls) outlook(at Place, r gate.Request, watcher chan<- struct{}) gate.Outlook {
	gates, limits := c.gatesAt(at)
	r.Limits = limits
	for _, g := range gates {
		if g == nil {
			continue
		}
		if o := g.Outlook(r, watcher); !o.Free {
			return o
		}
	}
	return gate.Outlook{Free: true}
}
