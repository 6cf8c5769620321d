package upstream

import (
	"cmp"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/fleet"
	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/quota"
)

// Limit keeps attempts within a stated rate or concurrency. [Limit.At] makes it a control.
type Limit struct {
	gates[limitRule]
	size   quota.Size
	keyed  bool
	broker *quota.Broker // nil unless it is shared
}

// limitRule is a [quota.Quota], or a [quota.Shared].
type limitRule interface {
	gate.Rule
	Used() load.Use
}

var (
	limitsMade  atomic.Int64
	overflowKey = gateKey{upstream: "other"}
)

// NewLimit returns a limit that no attempt has used yet. With a ledger, it is shared with other instances.
//
// A limit lets only its own size through to wait at the next. So the limits that a request shares with the
// fewest others come first, and then those at which it may wait longest.
func NewLimit(size quota.Size, keyed bool, maxWait time.Duration, ledger fleet.Ledger) *Limit {
	var sharedByAll int64
	if !keyed {
		sharedByAll = 1
	}
	l := &Limit{size: size, keyed: keyed}
	l.controlSpec = controlSpec{
		subject: load.Subject{Control: load.Limit, Limit: describe(size, keyed)}, reason: policy.Limited, maxWait: maxWait,
		order: [4]int64{limitsLast, sharedByAll, -int64(size.Period), limitsMade.Add(1)}, group: gate.Group{Counts: true},
	}
	l.newRule = func() limitRule { return &quota.Quota{Size: size} }
	if ledger != nil {
		l.subject.Limit += ", shared"
		l.broker = quota.NewBroker(size, ledger, func(parts int, err error) { l.group.Listener().SharingChanged(l.subject.Limit, parts, err) })
		l.newRule = func() limitRule { return l.broker.NewQuota() }
	}
	l.overflow = l.newGate(overflowKey)
	return l
}

// describe gives words such as "20/s, 3 at once".
func describe(size quota.Size, keyed bool) string {
	var parts []string
	if size.Rate > 0 {
		units := map[time.Duration]string{time.Second: "s", time.Minute: "m", time.Hour: "h", 24 * time.Hour: "d"}
		parts = append(parts, fmt.Sprintf("%d/%s", size.Rate, cmp.Or(units[size.Period], size.Period.String())))
	}
	if size.Concurrency > 0 {
		parts = append(parts, fmt.Sprint(size.Concurrency, " at once"))
	}
	if keyed {
		parts = append(parts, "by key")
	}
	return strings.Join(parts, ", ")
}

// At returns the limit as a control of a transport whose requests have its key at this index of [Place.LimitKeys].
func (l *Limit) At(index int) Control { return listedLimit{l, index} }

type listedLimit struct {
	*Limit
	index int
}

func (l listedLimit) gateAt(at Place) *gate.Gate {
	if at.Vacant {
		return nil
	}
	var key string
	if l.keyed && l.index < len(at.LimitKeys) {
		key = at.LimitKeys[l.index]
	}
	return l.ensure(keyOf(at.Address, key)).Gate
}

// treat allows for the slot of the attempt that has just failed, which is about to come free.
func (*Limit) treat(r plannedRetry, o gate.Outlook) treatment {
	return treatment{noWait: o.Turn == 0 && r.sameUpstream, startsIn: r.backoff}
}

// report gives back the place of an attempt that reached nobody.
func (*Limit) report(p pass, r AttemptResult) cover {
	if r.Delivery == wire.Unreached {
		p.report(gate.Feedback{Unreached: true})
	}
	return coversNone
}

func (l *Limit) holdsSlot() bool { return l.size.Concurrency > 0 }

// GiveBack waits up to a second for the ledger to have back all that is spare. Otherwise that would count as used once this process has ended.
func (l *Limit) GiveBack() {
	for deadline := time.Now().Add(time.Second); l.broker != nil && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		done := true
		l.each(func(_ load.Status, rule limitRule) { done = rule.(*quota.Shared).GiveBack() && done })
		if done {
			return
		}
	}
}

// Status describes the upstreams and keys for which the limit is counting attempts or holding requests, here or in the fleet.
func (l *Limit) Status() (all []load.Status) {
	own := map[string]bool{}
	l.each(func(s load.Status, rule limitRule) {
		s.Use = rule.Used()
		if shared, ok := rule.(*quota.Shared); ok {
			own[shared.Holder()] = true
		}
		if s.State != load.Calm || s.Used > 0 {
			all = append(all, s)
		}
	})
	if l.broker == nil {
		return all
	}
	return l.withFleet(all, own)
}

// withFleet adds what other holders use than these.
func (l *Limit) withFleet(all []load.Status, own map[string]bool) []load.Status {
	uses, parts := l.broker.Uses()
	rows := map[fleet.Scope]int{}
	for i, s := range all {
		rows[fleet.Scope{Upstream: s.Upstream, KeyHash: s.KeyHash}], all[i].Part = i, parts
		if parts == 0 {
			all[i].Fleet = &s.Use
		}
	}
	for _, use := range uses {
		if own[use.Holder] || use.InWindow+use.InFlight == 0 {
			continue
		}
		if _, known := rows[use.Scope]; !known {
			s := load.Status{Subject: l.subject, Fleet: new(load.Use)}
			s.Upstream, s.KeyHash = use.Upstream, use.KeyHash
			rows[use.Scope], all = len(all), append(all, s)
		}
		sum := all[rows[use.Scope]].Fleet
		*sum = l.size.Use(sum.InWindow+use.InWindow, sum.InFlight+use.InFlight)
	}
	return all
}
