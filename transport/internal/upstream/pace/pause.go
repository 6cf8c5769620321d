package pace

import "time"

const (
	// A pause is a guess, so a request tests it after this long, and then at gaps that double.
	firstProbe = 2 * time.Second
	// A pause in light traffic that is no longer than this is over before a test would be worth a request.
	briefPause = 6 * time.Second
	// The instance that was asked for a pause has the better means to test it.
	firstAdoptedProbe = 5 * time.Second
	// A probe that has not been rejected in this time is being served.
	slowProbe = time.Second

	distrust = 5 * time.Minute // of long hints, after one proved too long
	trust    = time.Minute     // in them, after a probe bore one out
)

// pause holds every request but its probes. The zero value is none.
type pause struct {
	on    bool
	until time.Time
	own   time.Time // the same, leaving out what other instances reported
	heard time.Time // the latest end that another instance reported

	accepted float64 // the rate just before it

	gap     time.Duration
	due     time.Time // the next probe
	tested  bool      // a probe has been rejected
	probing time.Time // when the one that is out was let go, or zero

	doubtUntil, trustUntil time.Time
}

func (p *pause) extend(now, until time.Time, gap time.Duration) {
	if !p.on {
		p.on, p.until, p.gap, p.due, p.probing, p.tested = true, until, gap, now.Add(gap), time.Time{}, false
	}
	p.until = later(p.until, until)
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

// end reports whether a probe has shown the hint to be far too long.
func (p *pause) end(now time.Time, disproved bool) (overstated bool) {
	overstated = disproved && p.until.Sub(now) > time.Second
	if overstated {
		p.doubtUntil = now.Add(distrust)
	}
	p.trustUntil = now
	if !disproved && p.tested {
		p.trustUntil = now.Add(trust)
	}
	p.on, p.until, p.own = false, now, time.Time{}
	return overstated
}

func (p *pause) doubts(now time.Time) bool { return now.Before(p.doubtUntil) }
func (p *pause) trusts(now time.Time) bool { return now.Before(p.trustUntil) }

// climb is the rate after a pause. It starts with one request, and doubles with each that is accepted.
// In case answers are slow, it also grows while none is rejected.
type climb struct {
	rate, top float64 // 0 while it is not climbing
	step      float64 // for the pacer, from the top on
	tick      time.Time
	accepted  bool // some attempt has been
}

const (
	climbTick = 250 * time.Millisecond
	unbounded = 4096.0 // a rate at which the limit is taken to have gone
)

func (c *climb) start(now time.Time, top, step float64) {
	*c = climb{rate: float64(time.Second / climbTick), top: top, step: step, tick: now.Add(climbTick)}
}

func (c *climb) advance(now time.Time) {
	for ; c.rate > 0 && c.rate < c.top && !now.Before(c.tick); c.tick = c.tick.Add(climbTick) {
		c.rate *= 4
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
