package pace

import "time"

const (
	threshold = 0.1  // the rejected share at which pacing starts
	fewest    = 6    // rejections, before it does
	few       = 2.5  // rejections, before a paced rate is cut; a sample may hold a part of one
	tolerance = 0.02 // the share that is the price of staying at a limit
	headroom  = 1.01 // over the accepted rate, without which a backlog could not drain
	slowest   = 0.5  // requests a second

	stepGrowth = 3
	// settle is how long after a cut the upstream's window may still hold the traffic from before it.
	settle = time.Second
	// patience is the longest that light traffic is watched before a decision.
	patience = 2500 * time.Millisecond
)

// pacer looks for the rate at which an upstream stops rejecting.
//
// Each cut is an experiment. Under a rate limit, sending no more than was accepted ends the rejections.
// If it does not even halve their share, they have another cause: the cut is taken back, and that share
// is expected from then on. So rejections that no rate explains cannot drive the rate down step by step.
type pacer struct {
	rate   float64 // 0 while it is not pacing
	began  float64 // what the upstream was accepting when pacing started, or 0 once that is out of date
	former float64 // the rate before it last grew
	step   float64 // how much the rate will grow next

	cutAt, grownAt, rejectedAt time.Time

	before     trial   // what led to the latest cut
	undecided  bool    // it is waiting for more evidence before it starts to pace
	repeated   bool    // the latest cut came straight after another
	earlier    sample  // the attempts between those two cuts
	confirmed  int     // how often the limit has been met again since the latest cut
	untried    float64 // the rate before the trouble began, which is tried once more in case that was brief
	background float64 // the share that no rate explains
	afterCuts  sample  // the recent experiments together
	reviewed   time.Time
}

type trial struct{ rate, share float64 }

// reject notes a rejection. blocked says that nothing is getting through, so the accepted rate is still falling.
func (p *pacer) reject(now, sent time.Time, blocked bool, h *history) {
	p.rejectedAt = now
	switch s := h.recent(now); {
	case p.rate == 0:
		p.consider(now, blocked, h)
	case blocked && !p.judging():
		p.began = 0
		p.meetLimit(now, h.accepted(now), s.share())
	case blocked || p.judging() && !sent.After(p.cutAt): // the cut was made before all the answers were in
		p.rate, p.before.share = min(p.rate, max(h.accepted(now)*headroom, slowest)), max(p.before.share, s.share())
		if blocked {
			p.cutAt = now
		}
	}
}

// consider starts pacing if enough is rejected. When traffic has only just begun, it waits a moment to see
// whether that is one burst, which shows a quota, or a stream, of which it has seen only a part of a second.
func (p *pacer) consider(now time.Time, blocked bool, h *history) {
	s, busy := h.recent(now), h.busy(now)
	due := s.firstRejected >= fewest && (blocked || s.share() >= p.background+threshold && s.exceeds(p.background, 3))
	p.undecided = due && !blocked && busy < 0.35
	if !due || p.undecided {
		return
	}
	second := h.last(now, time.Second)
	offered, accepted := max(s.offered(), second.offered()), h.accepted(now)
	p.untried, p.repeated, p.confirmed = min(offered, h.last(now, 2*time.Second).sent-second.sent), false, 0
	burst := busy < 0.35 || busy < 1 && h.last(now, 2*slice).offered() < second.sent/busy/3
	if !burst && busy < 1 {
		offered /= busy
		p.untried = offered
		if !blocked {
			accepted /= busy
		}
	}
	h.wasBlocked, p.began = blocked || burst, accepted
	p.cut(now, accepted, trial{offered, s.share()})
}

func (p *pacer) judging() bool { return p.cutAt.After(p.grownAt) }

func (p *pacer) cut(now time.Time, accepted float64, before trial) {
	p.rate, p.cutAt, p.before = max(accepted*headroom, slowest), now, before
	p.step = min(max(0.02, 2/p.rate/float64(1+p.confirmed)), 0.25) // a low rate is measured less exactly at first
}

// meetLimit cuts a rate that has grown past the limit.
func (p *pacer) meetLimit(now time.Time, accepted, share float64) {
	p.untried, p.repeated = 0, false
	p.confirmed++
	p.cut(now, accepted, trial{p.rate, share})
}

// resume paces at a rate that is only a guess.
func (p *pacer) resume(now time.Time, rate, step float64) {
	p.rate, p.step, p.grownAt, p.untried, p.confirmed, p.former = rate, step, now, 0, 0, 0
}

// judge changes the rate once there is evidence about the present one.
func (p *pacer) judge(now time.Time, waiting int, h *history) {
	if p.rate == 0 {
		p.review(now, h)
		if p.undecided {
			p.consider(now, false, h)
		}
		return
	}
	changed, from := p.grownAt, p.grownAt
	if p.judging() {
		changed, from = p.cutAt, p.cutAt.Add(settle)
	}
	clean, s := now.Sub(later(changed, p.rejectedAt)), h.last(now, now.Sub(from))
	switch {
	case p.isClear(clean) && p.judging():
		p.conclude(now, sample{span: clean, first: clean.Seconds() * p.rate}, waiting, h)
	case p.isClear(clean):
		p.grow(now, waiting, h)
	case p.judging() && !p.repeated && p.background < threshold && now.Sub(changed) >= settle && overwhelmed(h.last(now, time.Second), p.before.share):
		p.conclude(now, h.last(now, time.Second), waiting, h)
	case s.span < time.Second || s.span < patience && s.first < 2*enough && s.firstRejected < few:
	case p.judging():
		p.conclude(now, s, waiting, h)
	case s.firstRejected >= few && s.share() > p.background+p.leeway() && s.exceeds(p.background, 2):
		accepted := s.accepted()
		if s.offered() < p.rate*0.95 { // there was not enough traffic to show what the upstream can take
			accepted = max(accepted, min(p.former, p.rate*(1-s.share())))
		}
		if (s.first < 2*enough && !h.wasBlocked || s.sameOnesFail()) && accepted < 0.75*p.began {
			// A limit stays where it is. Small samples that lead ever further down are chance.
			p.giveUp(now, p.began, s.share(), h)
			return
		}
		p.meetLimit(now, accepted, s.share())
	default:
		p.grow(now, waiting, h)
	}
}

// leeway is how far the share may pass the background before a cut. A large background wavers,
// and rises while a backlog drains if it comes from one tenant's limit.
func (p *pacer) leeway() float64 {
	if p.background < threshold {
		return tolerance
	}
	return p.background / 2
}

// isClear reports a stretch without a rejection that is long enough to mean something.
// It takes longer in light traffic, unless the rate is still far from any limit that is known.
func (p *pacer) isClear(clean time.Duration) bool {
	wary := p.judging() || p.confirmed > 1 && p.step < 1
	return clean >= time.Second && (!wary || clean >= patience || clean.Seconds()*p.rate >= enough)
}

// overwhelmed reports that a cut was far too small, as it is after a burst has emptied a deep bucket.
func overwhelmed(s sample, before float64) bool { return s.share() > 0.6 && s.exceeds(before, 3) }

// conclude ends the experiment of a cut.
func (p *pacer) conclude(now time.Time, s sample, waiting int, h *history) {
	if s.sameOnesFail() { // a lower rate would seem to help, since it lets fewer of those start
		p.giveUp(now, max(p.before.rate, p.rate), max(s.share(), p.before.share), h)
		return
	}
	// The cut may have come while the trouble was still growing, or have taken a bucket's depth for its rate.
	if !p.repeated && (s.exceeds(p.before.share, 1.5) || h.wasBlocked && s.exceeds(threshold, 2)) {
		p.untried, p.repeated = 0, true
		p.cut(now, s.accepted(), trial{p.before.rate, s.share()})
		p.earlier = s
		return
	}
	share := s.share()
	p.afterCuts.add(s)
	if s.first < 2*enough { // This sample is too small to be judged alone.
		share = p.afterCuts.share()
	}
	if share <= max(min(p.before.share/2, 0.8*threshold), min(p.before.share/3, 1.5*threshold), tolerance) {
		p.background = max(0, share-tolerance/2)
		p.grow(now, waiting, h)
		return
	}
	if p.repeated && s.meetsCeilingOf(p.earlier) { // so it is a limit, and the cut was too small
		p.cut(now, s.taken(), p.before)
		p.earlier = s
		return
	}
	p.giveUp(now, max(p.before.rate, p.rate), (share+p.before.share)/2, h)
}

// giveUp goes back to a rate, and expects a share of rejections at any.
func (p *pacer) giveUp(now time.Time, rate, share float64, h *history) {
	h.wasBlocked, p.background, p.reviewed, p.began = false, share, now, 0
	p.resume(now, rate*(1+share), min(3*share, 1))
}

func (p *pacer) grow(now time.Time, waiting int, h *history) {
	p.grownAt, p.former = now, p.rate
	switch {
	case waiting == 0 && p.rate > 2*h.last(now, 3*time.Second).offered():
		p.rate, h.wasBlocked = 0, false
	case p.rate < p.untried*0.75:
		p.rate, p.step = p.untried, 0.25
	default:
		p.rate, p.step = p.rate*(1+p.step), min(p.step*stepGrowth, 1)
	}
}

// review lowers the expected share of rejections once fewer come.
func (p *pacer) review(now time.Time, h *history) {
	if p.background == 0 || now.Sub(p.reviewed) < longestSample {
		return
	}
	p.reviewed = now
	if s := h.last(now, longestSample); s.share() < p.background/2 {
		p.background /= 2
	}
}
