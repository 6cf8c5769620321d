// Package pace is the cool-down's rule. A hinted rejection may mean a rate limit, a limit on one path or
// tenant, a limit on concurrency, or nothing at all. So it pauses or slows requests only on evidence,
// and keeps testing whether it was right.
package pace

import (
	"time"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/streak"
)

const (
	longHint   = 3 * time.Second
	confirming = 3 // rejections in a row
	chance     = 1e-4
	lull       = 5 * time.Second // with nothing accepted for this long, one rejection is all the evidence there is
	ownFault   = 3               // strikes, after which a path's rejections say nothing about the others

	catchUp = 10 * time.Millisecond // timers fire late, which must not lower the rate
	// A request that can hardly wait may go this much before its turn, since a refusal is worse than a small burst.
	borrow = 500 * time.Millisecond
)

// Pace is the cool-down of one quota. The zero value holds nothing back.
type Pace struct {
	streak  streak.Streak
	history history
	pause   pause
	climb   climb
	pacer   pacer

	last       time.Time // the turn of the latest request
	used       time.Time
	acceptedAt time.Time
	allowed    int // attempts that were not rejected since the last pause, which is about the upstream's quota
	judged     time.Time
}

// Advance implements [gate.Rule].
func (p *Pace) Advance(now time.Time, waiting int) (load.State, time.Time) {
	if p.pause.on {
		ends := p.pause.ends()
		if now.Before(ends) {
			return load.Paused, ends
		}
		p.unpause(now, !p.pause.probing.IsZero())
	}
	p.climb.advance(now)
	if p.climb.rate > 0 {
		if p.climb.rate < p.climb.top {
			return load.Pacing, p.climb.tick
		}
		p.climb.rate = 0
		if p.climb.top < unbounded {
			p.pacer.resume(now, p.climb.top, p.climb.step)
		}
	}
	if now.Sub(p.judged) >= slice {
		p.judged = now
		p.pacer.judge(now, waiting, &p.history)
	}
	if p.pacer.rate > 0 {
		return load.Pacing, p.judged.Add(slice)
	}
	if p.pacer.undecided {
		return load.Calm, p.judged.Add(slice)
	}
	return load.Calm, time.Time{}
}

// unpause starts the climb. Its top rate spends the quota in a second, so few requests are under way when that runs out again.
func (p *Pace) unpause(now time.Time, disproved bool) {
	top, step := float64(p.allowed), 1.0
	if overstated := p.pause.end(now, disproved); overstated { // the upstream's window is shorter than its hint
		top, step = p.pause.accepted, 0.06
	}
	if top < enough/2 {
		top = unbounded
	}
	p.streak.Explain()
	p.pacer.rate, p.allowed, p.last, p.history = 0, 0, time.Time{}, history{}
	p.climb.start(now, min(top, unbounded), step)
}

// Rate is in requests a second. It is 0 unless they are being paced.
func (p *Pace) Rate() float64 { return max(p.climb.rate, p.pacer.rate) }

// Pause returns the end of the latest pause, and the same without what was adopted.
func (p *Pace) Pause() (until, own time.Time) { return p.pause.until, p.pause.own }

func (p *Pace) interval() time.Duration { return time.Duration(float64(time.Second) / p.Rate()) }

// slack is how much of an unused turn is kept. At a low rate, strict spacing alone would cost seconds.
func (p *Pace) slack() time.Duration {
	if interval := p.interval(); interval >= 100*time.Millisecond {
		return min(2*interval, time.Second)
	}
	return catchUp
}

// Opens implements [gate.Rule].
func (p *Pace) Opens(now time.Time, r gate.Request) time.Duration {
	switch {
	case p.pause.on:
		return max(0, p.pause.due.Sub(now))
	case p.Rate() == 0 || p.last.IsZero():
		return 0
	case r.Hurried:
		now = now.Add(borrow)
	}
	return max(0, p.last.Add(p.interval()).Sub(now))
}

// Turn implements [gate.Rule]. It allows for the rate to grow.
func (p *Pace) Turn(now time.Time, ahead int) time.Duration {
	switch {
	case p.pause.on:
		return p.pause.until.Sub(now)
	case p.pacer.rate == 0:
		return 0
	}
	rate := max(p.pacer.rate, p.pacer.untried) * (1 + 4*p.pacer.step)
	return time.Duration(float64(ahead) / rate * float64(time.Second))
}

// Rank prefers, as a probe and as the first after a pause, a request for a path that has not just been rejected and that has attempts to spare.
func (p *Pace) Rank(r gate.Request) (rank int) {
	if !p.pause.on && (p.climb.rate == 0 || p.climb.accepted) {
		return 0
	}
	if p.streak.Failing(r.Path) || p.streak.Strikes(r.Path) > 0 {
		rank++
	}
	if r.Retry {
		rank += 2
	}
	if r.Last {
		rank += 4
	}
	return rank
}

// Take implements [gate.Rule].
func (p *Pace) Take(now time.Time) (probe bool) {
	switch {
	case p.pause.on:
		p.pause.probe(now)
	case p.last.IsZero() || p.climb.rate > 0:
		p.last = now
	case p.Rate() > 0:
		p.last = later(p.last.Add(p.interval()), now.Add(-p.slack()))
	}
	return p.pause.on
}

// Return implements [gate.Rule].
func (p *Pace) Return(now time.Time, t gate.Ticket) {
	if t.Probe {
		p.pause.probing, p.pause.due, p.pause.gap = time.Time{}, now, p.pause.gap/2
	} else {
		p.giveBackTurn()
	}
}

func (p *Pace) giveBackTurn() {
	if p.Rate() > 0 && !p.last.IsZero() {
		p.last = p.last.Add(-p.interval())
	}
}

// Send implements [gate.Rule].
func (p *Pace) Send(now time.Time, t gate.Ticket) uint64 {
	p.history.send(now, t.Retry, 1)
	p.used = now
	p.allowed++
	return p.streak.Next()
}

// End implements [gate.Rule].
func (p *Pace) End(_ time.Time, t gate.Ticket) {
	if t.Probe && !t.Sent.Before(p.pause.probing) {
		p.pause.probing = time.Time{}
	}
}

// Report implements [gate.Rule].
func (p *Pace) Report(now time.Time, t gate.Ticket, o gate.Feedback) (v gate.Effect) {
	switch o.Sign {
	case gate.Good:
		p.accept(now, t)
	case gate.Bad:
		v = p.reject(now, t, o)
	case gate.Nothing:
	}
	p.End(now, t)
	return v
}

func (p *Pace) accept(now time.Time, t gate.Ticket) {
	p.acceptedAt = now
	// An attempt that was already under way may have overtaken a rejected one, so it casts no doubt on the hints.
	if p.pause.on && (t.Probe || p.streak.Ends(t.Number) && !p.pause.heard.After(now)) {
		p.unpause(now, t.Probe)
	}
	p.streak.Succeed(t.Number, t.Path)
	if p.climb.rate > 0 && !t.Sent.Before(p.pause.until) {
		p.climb.rate, p.climb.accepted = 2*p.climb.rate, true
	}
}

func (p *Pace) reject(now time.Time, t gate.Ticket, o gate.Feedback) gate.Effect {
	p.allowed--
	excused := p.streak.Strikes(t.Path) >= ownFault
	// Retries come in clumps, and a client that is always rejected makes most of them.
	p.streak.Fail(t.Number, t.Path, excused || t.Retry && !p.pause.trusts(now))
	if excused {
		p.history.send(now, t.Retry, -1)
		p.giveBackTurn()
		return gate.Effect{}
	}
	p.history.reject(now, t.Retry)
	run := p.streak.Unlikely(confirming, chance)
	if length := p.pauseFor(now, t, o.Hint, run); length > 0 {
		p.climb.rate = 0
		if o.Outage {
			p.allowed = 0
		}
		if !p.pause.on {
			p.pause.accepted = p.history.accepted(now)
		}
		p.pause.extend(now, now.Add(length), p.pause.probeAfter(now, length, run))
		p.pause.tested = p.pause.tested || t.Probe
		p.pause.own = later(p.pause.own, now.Add(length))
		return gate.Effect{Covered: true, Longer: true}
	}
	blocked := run && float64(p.streak.Length()) >= p.history.last(now, time.Second).rejected/2
	p.pacer.reject(now, t.Sent, blocked, &p.history)
	if p.pacer.rate > 0 {
		p.climb.rate = 0
	}
	return gate.Effect{Covered: p.Rate() > 0 || p.pacer.background < threshold}
}

// pauseFor is how long everyone must wait because of a rejection, or 0.
func (p *Pace) pauseFor(now time.Time, t gate.Ticket, hint time.Duration, run bool) time.Duration {
	if p.pause.doubts(now) {
		hint = min(hint, time.Second)
	}
	confirmed := run && !p.streak.OnlyAnUnprovenPath()
	switch {
	case p.pause.on, p.climb.rate > 0 && !p.climb.accepted && !t.Sent.Before(p.pause.until):
		return hint
	case confirmed && (hint >= longHint || p.history.last(now, 1200*time.Millisecond).noneAccepted()):
		return hint
	case now.Sub(p.acceptedAt) >= lull && p.streak.Strikes(t.Path) == 0 && p.history.last(now, lull).sent <= confirming:
		return hint
	}
	return 0
}

// Adopt honours a pause that another instance was asked for, for at most limit, and only once.
func (p *Pace) Adopt(now, until time.Time, limit time.Duration) (adopted bool) {
	if !until.After(p.pause.heard) || !until.After(now) || p.pause.doubts(now) {
		return false
	}
	p.pause.heard, p.climb.rate = until, 0
	p.pause.extend(now, now.Add(min(until.Sub(now), limit)), firstAdoptedProbe)
	return true
}

// Idle implements [gate.Rule].
func (p *Pace) Idle(now time.Time) bool {
	return now.Sub(p.used) >= lull && !p.pause.heard.After(now)
}
