package pace

import (
	"time"
)

const (
	slice  = 100 * time.Millisecond
	slices = int64(memory/slice) + 1
)

// history counts the attempts of the last ten seconds. A rejection counts when it comes, and whatever
// was not rejected counts as accepted, so that slow answers do not look like a low rate.
type history struct {
	epoch  time.Time
	latest int64
	ring   [slices]counts
}

type counts struct{ sent, rejected, first, firstRejected int32 }

func (h *history) at(now time.Time) *counts {
	if h.epoch.IsZero() {
		h.epoch = now
	}
	index := int64(now.Sub(h.epoch) / slice)
	for i := max(h.latest, index-slices) + 1; i <= index; i++ {
		h.ring[i%slices] = counts{}
	}
	h.latest = index
	return &h.ring[index%slices]
}

func (h *history) send(now time.Time, retry bool, n int32) {
	c := h.at(now)
	c.sent += n
	if !retry {
		c.first += n
	}
}

func (h *history) reject(now time.Time, retry bool) {
	c := h.at(now)
	c.rejected++
	if !retry {
		c.firstRejected++
	}
}

// last takes a part of the oldest slice, so that a window of the upstream's is counted exactly once.
func (h *history) last(now time.Time, span time.Duration) sample {
	h.at(now)
	s := sample{span: min(span, memory)}
	from := float64(now.Sub(h.epoch)-s.span) / float64(slice)
	for i := max(0, int64(from)); i <= h.latest; i++ {
		c, part := h.ring[i%slices], min(1, float64(i+1)-from)
		s.sent += part * float64(c.sent)
		s.rejected += part * float64(c.rejected)
		s.first += part * float64(c.first)
		s.firstRejected += part * float64(c.firstRejected)
	}
	return s
}

// all is as much as is remembered, and at least a round.
func (h *history) all(now time.Time) sample { return h.last(now, max(round, now.Sub(h.epoch))) }

// recent is the last round, or as many more as it takes to see enough.
func (h *history) recent(now time.Time) sample {
	s := h.last(now, round)
	for s.first < enough && s.span < memory {
		s = h.last(now, s.span+round)
	}
	return s
}

// accepted is the rate that the upstream has just been taking. A lull before a burst does not lower it.
func (h *history) accepted(now time.Time) float64 {
	return max(h.last(now, round).accepted(), h.recent(now).accepted())
}

// earlier is the rate that the upstream took in the round before the last. Traffic that has only just begun has only its own rate to go by.
func (h *history) earlier(now time.Time) float64 {
	if now.Sub(h.epoch) < round {
		return h.last(now, max(slice, now.Sub(h.epoch))).offered()
	}
	return 2*h.last(now, 2*round).throughput() - h.last(now, round).throughput()
}
