package pace

import (
	"time"

	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
)

// pacer is what the states measuring, holding and growing keep.
//
// Each cut is an experiment. Under a rate limit, sending no more than the upstream accepted ends the rejections.
// Those that are left have another cause, so they become the background, and the rate grows past them.
// That is why rejections which no rate explains cannot drive the rate down step by step.
type pacer struct {
	cuts       int     // since the upstream was last left alone for a while
	before     float64 // the share of rejections that led to the latest cut
	background float64 // the share that no rate explains
	step       float64 // by how much the rate will grow next
	former     float64 // the rate before the first cut, which is tried once more in case the trouble was brief

	blockedAt time.Time // when the present run of rejections was noticed, or zero
	blockedBy uint64    // the latest attempt in that run
}

// wary reports that the limit has been met again, so it is real and near. Its window may be much longer than a round,
// and then a rate that grows quickly spends the whole window's quota before the first rejection comes.
func (p *pacer) wary() bool { return p.cuts > 1 }

// slowDown follows a rejection that starts no pause.
func (p *Pace) slowDown(now time.Time, t gate.Ticket, run bool) {
	share := p.history.recent(now).share()
	// A run says that nothing gets through, unless it is a small part of the rejections.
	blocked := run && float64(p.streak.Length()) >= p.history.last(now, round).rejected/2
	switch p.state {
	case free, climbing:
		if blocked || p.rejectsTooMany(now) {
			p.start(now, share)
		}
	case measuring:
		p.measure(now, t, share, blocked)
	case holding, growing:
		if blocked {
			p.cut(now, p.history.accepted(now), share)
		}
	case paused:
	}
	if blocked {
		p.backOff(now, t)
	}
}

// rejectsTooMany waits until traffic has run for a round, since less would understate what the upstream accepts.
func (p *Pace) rejectsTooMany(now time.Time) bool {
	s, background := p.history.recent(now), p.pacer.background
	return !p.history.young(now) && s.firstRejected >= startCount && s.share() >= background+startShare && s.exceeds(background, certainly)
}

func (p *Pace) start(now time.Time, share float64) {
	p.pacer.former = p.history.earlier(now)
	if now.Sub(p.since) > memory {
		p.pacer.cuts = 0
	}
	p.cut(now, p.history.accepted(now), share)
}

func (p *Pace) cut(now time.Time, accepted, share float64) {
	p.enter(measuring, now, rateFor(accepted))
	p.pacer.cuts++
	p.pacer.before = share
	// A low rate is measured less exactly, until the limit has been met a few times.
	p.pacer.step = min(max(firstStep, firstGain/p.rate/float64(p.pacer.cuts)), boldStep)
	if p.pacer.wary() {
		p.pacer.former = 0
	}
}

func rateFor(accepted float64) float64 { return max(accepted*headroom, slowest) }

// measure corrects a cut that was made before all the answers were in, or while the trouble was still growing.
func (p *Pace) measure(now time.Time, t gate.Ticket, share float64, blocked bool) {
	sinceCut := p.history.last(now, now.Sub(p.since))
	if blocked || !t.Sent.After(p.since) || sinceCut.exceeds(p.pacer.background+startShare, clearly) {
		p.rate, p.pacer.before = min(p.rate, rateFor(p.history.accepted(now))), max(p.pacer.before, share)
	}
	if blocked {
		p.since = now
	}
}

// backOff spaces the turns ever further apart while a run lasts. An upstream that counts its rejections
// would otherwise never have room again.
func (p *Pace) backOff(now time.Time, t gate.Ticket) {
	if p.pacer.blockedAt.IsZero() || t.Number > p.pacer.blockedBy+runLength {
		p.pacer.blockedAt = now
	}
	p.pacer.blockedBy = t.Number
	p.last = later(p.last, now.Add(min(now.Sub(p.pacer.blockedAt)/2, round)))
}

func (p *Pace) unblock() { p.pacer.blockedAt = time.Time{} }

// judge ends a round once there is evidence about its rate.
func (p *Pace) judge(now time.Time, waiting int) {
	s := p.history.last(now, now.Sub(p.since))
	switch p.state {
	case free:
		p.review(now)
	case measuring:
		if s.span >= round {
			p.enter(holding, now, p.rate)
		}
	case holding, growing:
		if s.isTelling() && !p.cutAgain(now, s) {
			p.grow(now, waiting)
		}
	case paused, climbing:
	}
}

// cutAgain either cuts the rate after a round, or takes the round's rejections for background.
func (p *Pace) cutAgain(now time.Time, s sample) (cut bool) {
	c := &p.pacer
	switch {
	case p.state == holding && s.sameOnesFail(): // A lower rate would seem to help, since it lets fewer of those start.
		c.background, c.step = max(s.share(), c.before), lastStep
	case p.state == holding && s.exceeds(c.before, probably), p.state == growing && s.passes(c.background):
		p.cut(now, min(s.accepted(), p.history.accepted(now)), s.share())
		return true
	case p.state == holding:
		c.background = min(s.bestShare(), c.before)
		c.step = min(max(c.step, 2*c.background), lastStep) // to win back what the cut gave away
	}
	return false
}

func (p *Pace) grow(now time.Time, waiting int) {
	if waiting == 0 && p.rate > spare*p.history.last(now, longestRound).offered() {
		p.enter(free, now, 0)
		return
	}
	c := &p.pacer
	p.enter(growing, now, max(p.rate*(1+c.step), p.floor(now), c.former))
	growth := stepGrowth
	if c.wary() {
		growth = waryStepGrowth
	}
	c.step = min(c.step*growth, lastStep)
	if p.rate == c.former {
		c.step = max(c.step, boldStep)
	}
}

// floor is the rate at which the upstream would accept what it has accepted in the long run.
func (p *Pace) floor(now time.Time) float64 {
	return p.history.all(now).taken() / (1 - min(p.pacer.background, mostBackground))
}

// hope is the rate that those who wait may count on. It errs upwards, since a request that is refused is lost.
func (p *Pace) hope(now time.Time) float64 {
	return max(p.rate, p.floor(now), p.pacer.former) * (1 + hopedSteps*p.pacer.step)
}

// review lowers the background once fewer rejections come.
func (p *Pace) review(now time.Time) {
	if p.pacer.background == 0 || now.Sub(p.since) < memory {
		return
	}
	p.since = now
	if p.history.all(now).share() < p.pacer.background/2 {
		p.pacer.background /= 2
	}
}

// nearsLimit reports that a cut has ended the rejections, and the rate is growing towards where they begin.
func (p *Pace) nearsLimit() bool { return p.state == growing && p.pacer.background < startShare }
