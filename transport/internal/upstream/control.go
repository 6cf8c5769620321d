package upstream

import (
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/internal/table"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
)

// Control is anything that can hold an attempt back. To add one, write its [gate.Rule], and embed [gates] or
// [controlSpec] in a type with the methods that those lack. Nothing else in this package needs to know of it.
type Control interface {
	spec() *controlSpec
	// begin returns what the control keeps for one request, or nil if it treats all alike. At most one control of a transport keeps anything.
	begin(credential.Caller) credential.Session
	// gateAt returns the gate that an attempt at this place must pass, or nil if there is none.
	gateAt(Place) *gate.Gate
	// treat says what the outlook at that gate means for a retry that is being planned.
	treat(plannedRetry, gate.Outlook) treatment
	// waited is called when a request that had to wait is admitted.
	waited(*tokens)
	// report passes on what became of an attempt.
	report(pass, AttemptResult) cover
	// holdsSlot reports that other requests may be waiting for an attempt to end.
	holdsSlot() bool
}

// controlSpec is what is fixed about a control.
type controlSpec struct {
	subject load.Subject
	reason  policy.Reason // with which it refuses
	maxWait time.Duration // for one request, in all
	// yields says that a request goes on without a ticket if its wait would not fit, in place of being refused.
	yields bool
	// order is compared from its first element. All transports pass controls in this order, so none can deadlock another.
	order [4]int64
	group gate.Group
}

func (s *controlSpec) spec() *controlSpec                       { return s }
func (*controlSpec) begin(credential.Caller) credential.Session { return nil }
func (*controlSpec) waited(*tokens)                             {}
func (*controlSpec) holdsSlot() bool                            { return false }

// The first element of an order.
const (
	breakersFirst = iota
	cooldownsNext
	credentialsNext
	limitsLast
)

// plannedRetry is a retry that has yet to sleep through its backoff.
type plannedRetry struct {
	backoff      time.Duration
	waitLeft     time.Duration // of the control's maxWait
	sameUpstream bool          // as the attempt that has just failed
	spared       bool          // that attempt did not count, since it reached nobody during an outage
}

// treatment is how a control's max_wait applies to a planned retry.
type treatment struct {
	noWait   bool          // the gate will be free by then, though it is not now
	refuse   bool          // whatever the outlook
	startsIn time.Duration // max_wait runs only after this much of the backoff
	charge   time.Duration // up to this much of the backoff counts toward max_wait
}

// cover says which retries cost no budget, because a control bounds their load.
type cover int

const (
	coversNone cover = iota
	coversSameUpstream
	coversOutage // at any upstream, since such a retry stands in for a first attempt
)

// gates are those of one control: one for each upstream and key, each with a rule of type R.
type gates[R gate.Rule] struct {
	controlSpec
	newRule  func() R
	table    table.Table[gateKey, ruledGate[R]]
	overflow ruledGate[R] // for what the table has no room for; without one, that goes uncontrolled
}

type gateKey struct{ upstream, keyHash string }

type ruledGate[R gate.Rule] struct {
	*gate.Gate
	rule R // only for use inside With
}

func keyOf(upstream, key string) gateKey {
	if key == "" {
		return gateKey{upstream: upstream}
	}
	sum := sha256.Sum256([]byte(key))
	return gateKey{upstream, hex.EncodeToString(sum[:16])}
}

func (c *gates[R]) newGate(key gateKey) ruledGate[R] {
	subject, rule := c.subject, c.newRule()
	subject.Upstream, subject.KeyHash = key.upstream, key.keyHash
	return ruledGate[R]{gate.New(&c.group, subject, rule), rule}
}

// ensure returns a nil gate if the table is full and the control has no overflow.
func (c *gates[R]) ensure(key gateKey) ruledGate[R] {
	g, ok := c.table.Ensure(key, func() ruledGate[R] { return c.newGate(key) })
	if !ok {
		c.group.Listener().TableFull(c.subject.Control)
		return c.overflow
	}
	return g
}

// each visits every gate under its lock.
func (c *gates[R]) each(visit func(load.Status, R)) {
	look := func(key gateKey, g ruledGate[R]) {
		g.With(func(_ time.Time, state load.State, waiting int) bool {
			s := load.Status{Subject: c.subject, State: state, Waiting: waiting}
			s.Upstream, s.KeyHash = key.upstream, key.keyHash
			visit(s, g.rule)
			return false
		})
	}
	for key, g := range c.table.All() {
		look(key, g)
	}
	if c.overflow.Gate != nil {
		look(overflowKey, c.overflow)
	}
}
