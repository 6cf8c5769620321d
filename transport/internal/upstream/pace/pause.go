package pace

import (
	"cmp"
	"time"

	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
)

// pause is what the states paused and climbing keep.
type pause struct {
	until time.Time
	own   time.Time // the same, leaving out what other instances reported
	heard time.Time // the latest end that another instance reported

	gap     time.Duration
	due     time.Time // the next probe
	tested  bool      // a probe has been rejected
	probing time.Time // when the one that is out was let go, or zero

	doubtUntil, trustUntil time.Time

	allowed  int     // attempts that were not rejected since the last pause, which is about the upstream's quota
	accepted float64 // the rate just before it
	paced    float64 // the long-run rate before it, if that was near a known limit, or else 0
	top      float64 // where the climb ends
	served   bool    // an attempt of the climb has been accepted
}

// pauseFor is how long everyone must wait because of a rejection, or 0.
func (p *Pace) pauseFor(now time.Time, t gate.Ticket, hint time.Duration, run bool) time.Duration {
	hint = cmp.Or(hint, noHint)
	if p.pause.doubts(now) {
		hint = min(hint, noHint)
	}
	confirmed := run && !p.streak.OnlyAnUnprovenPath()
	switch {
	case p.state == paused, p.state == climbing && !p.pause.served && !t.Sent.Before(p.pause.until):
		return hint
	case confirmed && (hint >= longHint || p.history.last(now, drought).noneAccepted()):
		return hint
	case now.Sub(p.acceptedAt) >= lull && p.streak.Strikes(t.Path) == 0 && p.history.last(now, lull).sent <= runLength:
		return hint
	}
	return 0
}

func (p *Pace) startPause(now time.Time, t gate.Ticket, o gate.Feedback, length time.Duration, run bool) {
	if o.Outage {
		p.pause.allowed = 0
	}
	p.pauseUntil(now, now.Add(length), p.pause.probeAfter(now, length, run))
	p.pause.tested = p.pause.tested || t.Probe
	p.pause.own = later(p.pause.own, now.Add(length))
}

func (p *Pace) pauseUntil(now, until time.Time, gap time.Duration) {
	if s := &p.pause; p.state != paused {
		if p.state != climbing {
			s.paced = p.knownRate(now)
		}
		p.enter(paused, now, 0)
		s.until, s.gap, s.due, s.probing, s.tested = until, gap, now.Add(gap), time.Time{}, false
		s.accepted = p.history.accepted(now)
	}
	p.pause.until = later(p.pause.until, until)
}

// Adopt honours a pause that another instance was asked for, for at most limit, and only once.
func (p *Pace) Adopt(now, until time.Time, limit time.Duration) (adopted bool) {
	if !until.After(p.pause.heard) || !until.After(now) || p.pause.doubts(now) {
		return false
	}
	p.pause.heard = until
	p.pauseUntil(now, now.Add(min(until.Sub(now), limit)), firstAdoptedProbe)
	return true
}

// Pause returns the end of the latest pause, and the same without what was adopted.
func (p *Pace) Pause() (until, own time.Time) { return p.pause.until, p.pause.own }

// unpause starts the climb. Its top rate spends the quota in a second, so few requests are under way when that runs out again.
func (p *Pace) unpause(now time.Time, disproved bool) {
	s := &p.pause
	s.top, p.pacer.step = float64(s.allowed), lastStep
	if disproved && s.until.Sub(now) > noHint { // the upstream's window is shorter than its hint
		s.top, p.pacer.step, s.doubtUntil = s.accepted, firstStep*stepGrowth, now.Add(distrust)
	}
	if s.top < few || s.top > unbounded {
		s.top = unbounded
	}
	if s.paced > 0 { // at a limit that counts rejections, a burst would use up the next window too
		s.top, p.pacer.step = s.paced, firstStep
	} else {
		p.history = history{}
	}
	s.trustUntil = now
	if !disproved && s.tested {
		s.trustUntil = now.Add(trust)
	}
	s.until, s.own, s.allowed, s.served = now, time.Time{}, 0, false
	p.streak.Explain()
	p.unblock()
	p.last = time.Time{}
	p.enter(climbing, now, float64(time.Second/climbTick))
}

// climb raises the rate while no answer has come to say otherwise, and ends at the top.
func (p *Pace) climb(now time.Time) {
	for ; p.rate < p.pause.top && now.Sub(p.since) >= climbTick; p.since = p.since.Add(climbTick) {
		p.rate *= climbGrowth
	}
	switch {
	case p.rate < p.pause.top:
	case p.pause.top < unbounded:
		p.enter(growing, now, p.pause.top)
	default:
		p.enter(free, now, 0)
	}
}

// ends is when the pause is over, if nothing more is heard.
func (p *pause) ends() time.Time {
	if served := p.probing.Add(slowProbe); !p.probing.IsZero() && served.Before(p.until) {
		return served
	}
	return p.until
}

func (p *pause) probe(now time.Time) {
	p.gap *= 2
	p.probing, p.due = now, now.Add(p.gap)
}

// probeAfter is when a new pause is first tested.
func (p *pause) probeAfter(now time.Time, length time.Duration, confirmed bool) time.Duration {
	switch {
	case !confirmed && length <= briefPause:
		return briefPause
	case p.trusts(now):
		return max(firstProbe, length/2)
	}
	return firstProbe
}

func (p *pause) doubts(now time.Time) bool { return now.Before(p.doubtUntil) }
func (p *pause) trusts(now time.Time) bool { return now.Before(p.trustUntil) }
