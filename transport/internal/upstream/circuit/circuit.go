// Package circuit is the breaker's rule. It holds requests while an upstream is down, finds out with
// one at a time when it is back, and then lets them go in a ramp.
package circuit

import (
	"time"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/streak"
)

const (
	shortestRun = 5
	chance      = 1e-7

	flaky   = 0.05 // the share of failures from which some are expected
	justNow = 100 * time.Millisecond

	firstGap   = 5 * time.Millisecond
	longestGap = 500 * time.Millisecond
	// A probe that takes this much longer than the failures did is probably being served.
	slowProbe = time.Second
	// A request that a failed probe would lose, and that could go elsewhere, leaves this long for a better probe to come.
	betterProbe = 2 * time.Second
	// What is known of an upstream that nobody has asked for in this time is out of date.
	lapse = 30 * time.Second
)

// Circuit is the breaker of one upstream. The zero value is closed.
type Circuit struct {
	state     load.State
	streak    streak.Streak
	used      time.Time
	succeeded time.Time

	// While it is open:
	gap       time.Duration
	due       time.Time     // the next probe
	probing   time.Time     // when the one that is out was let go, or zero
	slowest   time.Duration // the longest that one of the latest failures took
	finished  int           // attempts from before that have succeeded
	timeout   time.Duration // how long the latest failure took, if it was a timeout
	unreached bool          // the latest failure reached nobody, so a probe risks nothing

	ramp ramp // while it is recovering
}

// Advance implements [gate.Rule].
func (c *Circuit) Advance(now time.Time, waiting int) (load.State, time.Time) {
	if c.state == load.Open {
		until := c.used.Add(lapse)
		if !c.probing.IsZero() {
			until = c.probing.Add(slowProbe + c.slowest)
		}
		if now.Before(until) {
			return c.state, until
		}
		c.recover(now)
	}
	if waiting == 0 {
		c.state = load.Calm
	}
	if c.state == load.Calm {
		return c.state, time.Time{}
	}
	stalled := c.ramp.advance(now)
	if stalled { // Then it is not the load that causes the failures.
		c.ramp.expect(c.streak.Rate())
	}
	return c.state, c.ramp.tick
}

func (c *Circuit) recover(now time.Time) {
	c.state, c.probing, c.ramp = load.Recovering, time.Time{}, startRamp(now, c.timeout)
	if c.gap > firstGap {
		c.streak.Explain()
		c.ramp.expect(c.streak.Rate())
	} else { // it was only full: such runs are to be expected, and it can do as much as it has just done
		c.ramp.credit += c.finished
	}
}

// Opens implements [gate.Rule].
func (c *Circuit) Opens(now time.Time, r gate.Request) time.Duration {
	switch {
	case c.state == load.Open && c.probing.IsZero() && r.Hurried && !r.Retry && !c.unreached && c.streak.OnlyAnother(r.Path):
		return 0 // it would be refused for the fault of one path, and is the probe that can show that
	case c.state == load.Open && c.probing.IsZero() && r.HasChoice && !r.Safe && !c.unreached:
		return max(0, c.due.Add(betterProbe).Sub(now))
	case c.state == load.Open && c.probing.IsZero():
		return max(0, c.due.Sub(now))
	case c.state == load.Open, c.state == load.Recovering && c.ramp.credit == 0:
		return gate.Never
	}
	return 0
}

// Turn implements [gate.Rule]. The next probe may succeed.
func (c *Circuit) Turn(now time.Time, _ int) time.Duration {
	if c.state == load.Open && c.probing.IsZero() {
		return max(0, c.due.Sub(now))
	}
	return 0
}

// Rank prefers a probe that can afford to fail, and then one that is least likely to fail by its own fault.
func (c *Circuit) Rank(r gate.Request) (rank int) {
	if c.state != load.Open {
		return 0
	}
	if !r.Safe || r.Last {
		rank += 8
	}
	if c.streak.Strikes(r.Path) > 0 {
		rank += 4
	}
	if r.Retry {
		rank += 2
	}
	if c.streak.Failing(r.Path) {
		rank++
	}
	return rank
}

// Take implements [gate.Rule].
func (c *Circuit) Take(now time.Time) (probe bool) {
	switch c.state {
	case load.Open:
		c.probing = now
	case load.Recovering:
		c.ramp.credit--
	default:
	}
	return c.state == load.Open
}

// Return implements [gate.Rule].
func (c *Circuit) Return(_ time.Time, t gate.Ticket) {
	if t.Probe {
		c.probing = time.Time{}
	} else if c.state == load.Recovering {
		c.ramp.credit++
	}
}

// Send implements [gate.Rule].
func (c *Circuit) Send(now time.Time, _ gate.Ticket) uint64 {
	c.used = now
	return c.streak.Next()
}

// End implements [gate.Rule].
func (c *Circuit) End(now time.Time, t gate.Ticket) {
	if t.Probe && !c.probing.IsZero() && !t.Sent.Before(c.probing) {
		c.probing, c.due = time.Time{}, now.Add(c.gap)
	}
}

// Report implements [gate.Rule].
func (c *Circuit) Report(now time.Time, t gate.Ticket, o gate.Feedback) gate.Effect {
	switch o.Sign {
	case gate.Good:
		c.succeed(now, t)
	case gate.Bad:
		c.fail(now, t, o)
	case gate.Nothing:
	}
	c.End(now, t)
	return gate.Effect{Covered: o.Sign == gate.Bad && c.state == load.Open}
}

func (c *Circuit) succeed(now time.Time, t gate.Ticket) {
	switch {
	case c.state == load.Recovering:
		c.ramp.succeed(now, now.Sub(t.Sent))
	case c.state != load.Open:
	case t.Probe || c.streak.Ends(t.Number):
		c.recover(now)
		c.ramp.expected = now.Add(now.Sub(t.Sent))
	default: // it was under way before, so the upstream may be finishing its work, or may only have been full
		c.gap, c.due, c.finished = firstGap, now, c.finished+1
	}
	c.streak.Succeed(t.Number, t.Path)
	c.succeeded = now
}

func (c *Circuit) fail(now time.Time, t gate.Ticket, o gate.Feedback) {
	answered := !o.Unreached && !o.TimedOut
	clump := answered && t.Retry && c.flakyButWorking(now)
	c.streak.Fail(t.Number, t.Path, clump || !o.Unreached && c.streak.Strikes(t.Path) > 0)
	took := now.Sub(t.Sent)
	c.unreached, c.timeout = o.Unreached, 0
	if o.TimedOut && !o.Unreached {
		c.timeout = took
	}
	switch {
	case c.state == load.Open:
		c.slowest = max(c.slowest, took)
		if t.Probe {
			c.gap = min(2*c.gap, longestGap)
			c.due = now.Add(c.gap)
		}
	case c.state == load.Recovering && answered && c.ramp.excuses(clump):
	case !clump && c.isDown(o) && (c.state == load.Calm || o.Unreached || !c.ramp.working(now)):
		c.finished = 0
		c.state, c.slowest, c.gap, c.due = load.Open, took, firstGap, now.Add(firstGap)
	case c.state == load.Recovering:
		c.ramp.fail(c.streak.Rate(), c.streak.Unlikely(2, 0.02))
		if c.isDown(o) {
			c.ramp.slowDown(now)
		}
	}
}

// flakyButWorking reports an upstream at which a failed retry says nothing. Those of a client that always fails
// come in clumps, most of all after a hold, and would open the breaker again and again.
func (c *Circuit) flakyButWorking(now time.Time) bool {
	return c.streak.Rate() >= flaky && (c.state == load.Recovering || now.Sub(c.succeeded) < justNow)
}

// isDown needs less evidence if a connection was refused and a request is about to be lost to that,
// since light traffic would otherwise never make a run long enough.
func (c *Circuit) isDown(o gate.Feedback) bool {
	if o.Unreached {
		return c.streak.Unlikely(shortestRun, chance) || o.Last && c.streak.Unlikely(2, 2e-3)
	}
	return c.streak.Unlikely(shortestRun, chance) && !c.streak.OnlyAnUnprovenPath()
}

// Idle implements [gate.Rule].
func (c *Circuit) Idle(now time.Time) bool { return now.Sub(c.used) >= lapse }
