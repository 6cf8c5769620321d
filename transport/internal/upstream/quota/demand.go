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
