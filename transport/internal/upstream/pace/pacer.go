package pace

import "time"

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
	// returnRate is tried at once when growing begins, in case the cut was needless. It is the rate before the first cut,
	// or one that would serve the queue in a second, if that has waited for nothing. It is 0 once the limit has been met twice.
	returnRate float64

	blockedAt time.Time // when the present run of rejections was noticed, or zero
	blockedBy uint64    // the latest attempt in that run
}

// wary reports that the limit has been met again, so it is real and near. Its window may be much longer than a round,
// and then a rate that grows quickly spends the whole window's quota before the first rejection comes.
func (p *pacer) wary() bool { return p.cuts > 1 }

// slowDown follows a rejection that starts no pause.
func (p *Pace) slowDown(now time.Time, attempt uint64, blocked bool) {
	s, background := p.history.recent(now), p.pacer.background
	switch p.state {
	case free, climbing:
		if blocked || s.startsPacing(background) {
			p.start(now, s.share())
		}
	case measuring: // The cut may have come before all the answers were in, or while the trouble was still growing.
		if p.history.last(now, now.Sub(p.since)).exceeds(background+startShare, clearly) {
			p.rate, p.pacer.before = min(p.rate, rateFor(p.history.accepted(now))), max(p.pacer.before, s.share())
		}
	case holding, growing:
		if blocked {
			p.cut(now, p.history.accepted(now), s.share())
		}
	case paused:
	}
	if blocked {
		p.backOff(now, attempt)
	}
}

// runIsLongEnough reports that the present run of rejections is a block, in which the upstream accepts nothing.
// One tenant's rejections make short runs too.
func (p *Pace) runIsLongEnough(now time.Time, hint time.Duration) bool {
	length, s := float64(p.streak.Length()), p.history.last(now, round)
	if hint >= round { // Those who were rejected stay away, so there is time to make sure.
		length /= 2
	}
	return length >= min(runShare*s.sent, longRun) && (p.pacer.background < startShare || float64(p.streak.Length()) >= s.rejected/2)
}

func (p *Pace) start(now time.Time, share float64) {
	p.pacer.returnRate = p.history.earlier(now)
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
		p.pacer.returnRate = 0
	}
}

func rateFor(accepted float64) float64 { return max(accepted*headroom, slowest) }

// backOff spaces the turns ever further apart while a run lasts. An upstream that counts its rejections
// would otherwise never have room again.
func (p *Pace) backOff(now time.Time, attempt uint64) {
	if p.pacer.blockedAt.IsZero() || attempt > p.pacer.blockedBy+runLength { // those between may be slow successes
		p.pacer.blockedAt = now
	}
	p.pacer.blockedBy = attempt
	p.last = later(p.last, now.Add(min(now.Sub(p.pacer.blockedAt)/2, round)))
}

func (p *Pace) unblock() { p.pacer.blockedAt = time.Time{} }

// judge ends a round once there is evidence about its rate.
func (p *Pace) judge(now time.Time, waiting int) {
	switch p.state {
	case free:
		p.review(now)
	case measuring:
		if now.Sub(p.since) >= round {
			p.enter(holding, now, p.rate)
		}
	case holding, growing:
		if s := p.history.last(now, now.Sub(p.since)); s.isTelling() {
			p.endRound(now, s, waiting)
		}
	case paused, climbing:
	}
}

func (p *Pace) endRound(now time.Time, s sample, waiting int) {
	switch {
	case p.state == holding:
		p.pacer.conclude(s, waiting)
		p.grow(now, waiting)
	case s.passes(p.pacer.background):
		p.cut(now, s.accepted(), s.share())
	default:
		p.grow(now, waiting)
	}
}

// conclude takes the rejections that a cut has left for the background.
func (p *pacer) conclude(held sample, waiting int) {
	p.background = min(held.bestShare(), p.before)
	// If the same requests keep failing, a cut only seems to help, since it lets fewer of them start.
	if held.firstRejected >= startCount && held.share() > p.before/2 || held.sameOnesFail() {
		p.background, p.step = p.before, boldStep
	}
	p.step = min(max(p.step, 2*p.background), lastStep) // to win back what the cut gave away
	if p.background >= heavyShare {
		p.returnRate = max(p.returnRate, float64(waiting)) // the queue has waited for nothing
	}
}

func (p *Pace) grow(now time.Time, waiting int) {
	if waiting == 0 && p.rate > spare*p.history.last(now, longestRound).offered() {
		p.enter(free, now, 0)
		return
	}
	c := &p.pacer
	back := min(c.returnRate, p.rate+float64(waiting)) // more than serves the queue would be a burst for nothing
	p.enter(growing, now, max(p.rate*(1+c.step), p.floor(now), back))
	growth := stepGrowth
	if c.wary() {
		growth = waryStepGrowth
	}
	c.step = min(c.step*growth, lastStep)
	if p.rate == back && waiting > 0 {
		c.step = max(c.step, boldStep)
	}
}

// floor is what the upstream has accepted in the long run.
func (p *Pace) floor(now time.Time) float64 { return p.history.all(now).throughput() }

// knownRate is the floor, if that is a measure of a limit which has been met twice. Otherwise it is 0.
func (p *Pace) knownRate(now time.Time) float64 {
	if floor := p.floor(now); p.state != free && p.pacer.wary() && p.pacer.background < startShare && floor > 2*slowest {
		return floor
	}
	return 0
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
