package quota

import (
	"math"
	"time"
)

const (
	// refusalsLast is how long refused requests count as demand. Without them, an instance whose requests may not wait would never get its share.
	refusalsLast = time.Second
	// linger is how long after an attempt spare places are kept for the next.
	linger = 5 * time.Second
)

// demand is what requests want of a shared quota, beyond what they have.
type demand struct {
	waiting, asking, lent int

	refused   int // that no attempt has made up for since
	refusedAt time.Time

	rate      float64 // attempts a second, as of sentAt
	sentAt    time.Time
	recurring bool // The latest attempt came within linger of another.
}

func (d *demand) advance(now time.Time, waiting int) {
	d.waiting = waiting
	if now.Sub(d.refusedAt) > refusalsLast {
		d.refused = 0
	}
}

// unmet counts the requests that want a place and a slot.
func (d *demand) unmet() int { return d.waiting + d.asking + d.lent + d.refused }

func (d *demand) noteRefusal(now time.Time) { d.refused, d.refusedAt = d.refused+1, now }

func (d *demand) noteSend(now time.Time) {
	d.recurring, d.refused = now.Sub(d.sentAt) < linger, max(d.refused-1, 0)
	d.rate, d.sentAt = d.rateAt(now)+1, now
}

func (d *demand) rateAt(now time.Time) float64 {
	return d.rate * math.Exp(-now.Sub(d.sentAt).Seconds())
}

// spare is about a second's attempts. A key that comes only once gets none.
func (d *demand) spare(now time.Time) int {
	if now.Sub(d.sentAt) >= linger || !d.recurring && d.asking == 0 {
		return 0
	}
	return int(math.Ceil(d.rateAt(now)))
}

// blockage measures for how much of the last period requests have been waiting for a place. Clients that each wait for their answer
// show only a little of their need at a time, and this tells how much more they would have sent.
type blockage struct {
	share   float64
	blocked bool
	at      time.Time
}

func (b *blockage) advance(now time.Time, period time.Duration, blocked bool) {
	if period == 0 || !blocked && !b.blocked && b.share == 0 {
		b.at = now
		return
	}
	remains := math.Exp(-now.Sub(b.at).Seconds() / period.Seconds())
	b.share *= remains
	if b.blocked {
		b.share += 1 - remains
	}
	b.blocked, b.at = blocked, now
}

// unblocked is what a need would have been without the waiting, up to a bound.
func (b *blockage) unblocked(need, most int) int {
	return int(min(float64(need)/max(1-b.share, 1e-9), float64(most)))
}
