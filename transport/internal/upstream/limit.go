package upstream

import (
	"cmp"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/quota"
)

// Limit keeps attempts within a stated rate or concurrency. [Limit.At] makes it a control.
type Limit struct {
	gates[*quota.Quota]
	size  quota.Size
	keyed bool
}

var (
	limitsMade  atomic.Int64
	overflowKey = gateKey{upstream: "other"}
)

// NewLimit returns a limit that no attempt has used yet.
//
// A limit lets only its own size through to wait at the next. So the limits that a request shares with the
// fewest others come first, and then those at which it may wait longest.
func NewLimit(size quota.Size, keyed bool, maxWait time.Duration) *Limit {
	var sharedByAll int64
	if !keyed {
		sharedByAll = 1
	}
	l := &Limit{size: size, keyed: keyed}
	l.controlSpec = controlSpec{
		subject: load.Subject{Control: load.Limit, Limit: describe(size, keyed)}, reason: policy.Limited, maxWait: maxWait,
		order: [4]int64{limitsLast, sharedByAll, -int64(size.Period), limitsMade.Add(1)}, group: gate.Group{Counts: true},
	}
	l.newRule = func() *quota.Quota { return &quota.Quota{Size: size} }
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

// Status describes the upstreams and keys for which the limit is counting attempts or holding requests.
func (l *Limit) Status() (all []load.Status) {
	l.each(func(s load.Status, rule *quota.Quota) {
		s.InWindow, s.InFlight, s.Used = rule.Used()
		if s.State != load.Calm || s.InWindow > 0 || s.InFlight > 0 {
			all = append(all, s)
		}
	})
	return all
}
