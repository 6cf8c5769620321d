package upstream

import (
	"cmp"
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/pace"
)

// Cooldown pauses or paces requests when an upstream's rejections show a limit.
type Cooldown struct {
	gates[*pace.Pace]
	maxPause time.Duration
}

// NewCooldown returns one that holds nothing back yet. No pause lasts longer than maxPause, whatever the hint.
func NewCooldown(maxWait, maxPause time.Duration) *Cooldown {
	c := &Cooldown{maxPause: maxPause}
	c.controlSpec = controlSpec{subject: load.Subject{Control: load.Cooldown}, reason: policy.CoolingDown, maxWait: maxWait, order: [4]int64{cooldownsNext}}
	c.newRule = func() *pace.Pace { return new(pace.Pace) }
	return c
}

func (c *Cooldown) gateAt(at Place) *gate.Gate {
	if at.Vacant {
		return nil
	}
	return c.ensure(keyOf(at.Address, at.Key)).Gate
}

// treat counts the part of a backoff that a pause would have taken anyway.
func (*Cooldown) treat(r plannedRetry, o gate.Outlook) treatment {
	return treatment{charge: min(o.Turn, r.backoff)}
}

func (c *Cooldown) report(p pass, r AttemptResult) cover {
	var f gate.Feedback
	switch {
	case r.moved:
	case r.Rejected:
		f = gate.Feedback{Sign: gate.Bad, Hint: min(r.Hint, c.maxPause), Outage: r.Status == http.StatusServiceUnavailable}
	case r.Status != 0 && r.Status < http.StatusInternalServerError && r.Status != http.StatusTooManyRequests:
		f.Sign = gate.Good
	}
	if p.report(f).Covered {
		return coversSameUpstream
	}
	return coversNone
}

// Pause is the cool-down of one key at one upstream.
type Pause struct {
	Upstream string
	KeyHash  string    // empty without a key
	Until    time.Time // in the past once requests are being paced
	Heard    time.Time // the same, leaving out what came through Adopt
	Rate     float64   // requests a second, after Until
	Waiters  int
}

// Pauses lists the cool-downs that are pausing or pacing requests.
func (c *Cooldown) Pauses() (pauses []Pause) {
	c.each(func(s load.Status, rule *pace.Pace) {
		if s.State != load.Calm {
			until, own := rule.Pause()
			pauses = append(pauses, Pause{s.Upstream, s.KeyHash, cmp.Or(until, time.Now()), own, rule.Rate(), s.Waiting})
		}
	})
	return pauses
}

// Adopt honours a pause that another process was asked for.
func (c *Cooldown) Adopt(upstream, keyHash string, until time.Time) {
	if g := c.ensure(gateKey{upstream, keyHash}); g.Gate != nil {
		g.With(func(now time.Time, _ load.State, _ int) bool {
			return g.rule.Adopt(now, until, c.maxPause)
		})
	}
}

// Busy reports whether an upstream is paused for this key, or paced with a second's wait or more.
func (c *Cooldown) Busy(upstream, key string) (busy bool) {
	if g, ok := c.table.Get(keyOf(upstream, key)); ok {
		g.With(func(_ time.Time, state load.State, waiting int) bool {
			busy = state == load.Paused || state == load.Pacing && float64(waiting) >= g.rule.Rate()
			return false
		})
	}
	return busy
}

// Quiet reports, at almost no cost, that no upstream can be busy.
func (c *Cooldown) Quiet() bool { return !c.group.MayHold() }
