// Package pace is the cool-down's rule. A rejection may mean a rate limit, a limit on one path or tenant,
// a limit on concurrency, or nothing at all. So it pauses or slows requests only on evidence,
// and keeps testing whether it was right.
package pace

import (
	"time"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/streak"
)

// state is what the cool-down is doing.
//
//	free → measuring → holding → growing → free    (pacer.go; more rejections lead back to measuring)
//	any → paused → climbing → growing or free      (pause.go)
type state int

const (
	free      state = iota // Nothing is held back.
	measuring              // The rate follows what the upstream accepts.
	holding                // The rate is held, to see whether the upstream accepts all of it.
	growing                // The rate rises by ever larger steps.
	paused                 // Only probes go.
	climbing               // The rate doubles with each request that is accepted.
)

// Pace is the cool-down of one quota. The zero value holds nothing back.
type Pace struct {
	state state
	since time.Time // when the state, or its present round, began
	rate  float64   // requests a second; 0 while free or paused

	streak  streak.Streak
	history history
	pacer   pacer
	pause   pause

	last       time.Time // the turn of the latest request
	used       time.Time
	acceptedAt time.Time
	judged     time.Time
}

func (p *Pace) enter(s state, now time.Time, rate float64) { p.state, p.since, p.rate = s, now, rate }

// Advance implements [gate.Rule].
func (p *Pace) Advance(now time.Time, waiting int) (load.State, time.Time) {
	if p.state == paused && !now.Before(p.pause.ends()) {
		p.unpause(now, !p.pause.probing.IsZero())
	}
	if p.state == climbing {
		p.climb(now)
	}
	if now.Sub(p.judged) >= slice {
		p.judged = now
		p.judge(now, waiting)
	}
	switch p.state {
	case free:
		return load.Calm, time.Time{}
	case paused:
		return load.Paused, p.pause.ends()
	case climbing:
		return load.Pacing, p.since.Add(climbTick)
	default:
		return load.Pacing, p.judged.Add(slice)
	}
}

// Rate is in requests a second. It is 0 unless they are being paced.
func (p *Pace) Rate() float64 { return p.rate }

func (p *Pace) interval() time.Duration { return time.Duration(float64(time.Second) / p.rate) }

// slack is how much of an unused turn is kept. At a low rate, strict spacing alone would cost seconds.
func (p *Pace) slack() time.Duration {
	if interval := p.interval(); interval >= sparse {
		return min(2*interval, round)
	}
	return catchUp
}

// Opens implements [gate.Rule].
func (p *Pace) Opens(now time.Time, r gate.Request) time.Duration {
	switch {
	case p.state == paused:
		return max(0, p.pause.due.Sub(now))
	case p.state == free || p.last.IsZero():
		return 0
	case r.Hurried:
		now = now.Add(borrow)
	}
	return max(0, p.last.Add(p.interval()).Sub(now))
}

// Turn implements [gate.Rule]. It counts on the rate that the next round will bring back, since a request that is refused is lost.
func (p *Pace) Turn(now time.Time, ahead int) time.Duration {
	switch p.state {
	case paused:
		return p.pause.until.Sub(now)
	case free, climbing:
		return 0
	default:
		return time.Duration(float64(ahead) / max(p.rate, p.floor(now), p.pacer.returnRate) * float64(time.Second))
	}
}

// Rank prefers a request for a path that has not just been rejected and that has attempts to spare,
// while the next to go is likely to be rejected.
func (p *Pace) Rank(r gate.Request) (rank int) {
	if !p.nothingGetsThrough() {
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

// nothingGetsThrough reports that no attempt has been accepted since a pause or a block began.
func (p *Pace) nothingGetsThrough() bool {
	return p.state == paused || p.state == climbing && !p.pause.served || !p.pacer.blockedAt.IsZero()
}

// Take implements [gate.Rule].
func (p *Pace) Take(now time.Time) (probe bool) {
	switch {
	case p.state == paused:
		p.pause.probe(now)
	case p.last.IsZero() || p.state == climbing:
		p.last = now
	case p.state != free:
		p.last = later(p.last.Add(p.interval()), now.Add(-p.slack()))
	}
	return p.state == paused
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
	if p.rate > 0 && !p.last.IsZero() {
		p.last = p.last.Add(-p.interval())
	}
}

// Send implements [gate.Rule].
func (p *Pace) Send(now time.Time, t gate.Ticket) uint64 {
	p.history.send(now, t.Retry, 1)
	p.used = now
	p.pause.allowed++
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
	if p.state == paused && (t.Probe || p.streak.Ends(t.Number) && !p.pause.heard.After(now)) {
		p.unpause(now, t.Probe)
	}
	if p.streak.Ends(t.Number) {
		p.unblock()
	}
	p.streak.Succeed(t.Number, t.Path)
	if p.state == climbing && !t.Sent.Before(p.pause.until) {
		p.rate, p.pause.served = 2*p.rate, true
	}
}

func (p *Pace) reject(now time.Time, t gate.Ticket, o gate.Feedback) gate.Effect {
	p.pause.allowed--
	excused := p.streak.Strikes(t.Path) >= ownFault
	// Retries come in clumps, and a client that is always rejected makes most of them.
	// So they count toward a run only where a limit is known to be the cause.
	p.streak.Fail(t.Number, t.Path, excused || t.Retry && !p.pause.trusts(now) && !p.nearsLimit())
	if excused {
		p.history.send(now, t.Retry, -1)
		p.giveBackTurn()
		return gate.Effect{}
	}
	p.history.reject(now, t.Retry)
	run := p.streak.Unlikely(runLength, runChance)
	if length := p.pauseFor(now, t, o.Hint, run); length > 0 {
		p.startPause(now, t, o, length, run)
		return gate.Effect{Covered: true, Longer: true}
	}
	p.slowDown(now, t.Number, run && p.runIsLongEnough(now, o.Hint))
	return gate.Effect{Covered: p.state != free || p.pacer.background < startShare}
}

// Idle implements [gate.Rule].
func (p *Pace) Idle(now time.Time) bool {
	return now.Sub(p.used) >= lull && !p.pause.heard.After(now)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
