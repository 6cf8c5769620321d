package pace

import (
	"math"
	"time"
)

const (
	slice  = 100 * time.Millisecond
	slices = 100
	// longestSample is the longest stretch of time for which history always has counts.
	longestSample = 9 * time.Second
	// enough is how many first attempts make a sample. Light traffic takes more than a second to give them.
	enough = 20
)

// history counts the attempts of the last ten seconds. A rejection counts when it comes, and whatever
// was not rejected counts as accepted, so that slow answers do not look like a low rate.
type history struct {
	epoch  time.Time
	latest int64
	// wasBlocked says that pacing began when everything was being rejected. After such a burst there may be only retries to go by.
	wasBlocked bool
	ring       [slices]counts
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

// sample is the attempts of some stretch of time.
type sample struct {
	span                                 time.Duration
	sent, rejected, first, firstRejected float64
}

// last takes a part of the oldest slice, so that a window of the upstream's is counted exactly once.
func (h *history) last(now time.Time, span time.Duration) sample {
	h.at(now)
	s := sample{span: min(span, longestSample)}
	from := float64(now.Sub(h.epoch)-s.span) / float64(slice)
	for i := max(0, int64(from)); i <= h.latest; i++ {
		c, part := h.ring[i%slices], min(1, float64(i+1)-from)
		s.sent += part * float64(c.sent)
		s.rejected += part * float64(c.rejected)
		s.first += part * float64(c.first)
		s.firstRejected += part * float64(c.firstRejected)
	}
	if h.wasBlocked && s.first < s.sent/4 {
		s.first, s.firstRejected = s.sent, s.rejected
	}
	return s
}

// recent is the last second, or as many more as it takes to see enough.
func (h *history) recent(now time.Time) sample {
	s := h.last(now, time.Second)
	for s.first < enough && s.span < longestSample {
		s = h.last(now, s.span+time.Second)
	}
	return s
}

// accepted is the rate that the upstream has just been taking. A lull before a burst does not lower it.
func (h *history) accepted(now time.Time) float64 {
	return max(h.last(now, time.Second).accepted(), h.recent(now).accepted())
}

// busy is the part of the last second that has had traffic, if traffic began within that second.
func (h *history) busy(now time.Time) float64 {
	all, span := h.last(now, longestSample).sent, time.Second
	for span > slice && h.last(now, span-slice).sent >= all {
		span -= slice
	}
	return span.Seconds()
}

func (s sample) offered() float64 { return max(0, s.sent) / s.span.Seconds() }

// accepted goes by the first attempts if they fare better, as they do when the same few requests keep failing.
func (s sample) accepted() float64 {
	return max(s.taken(), s.offered()*(1-s.share()))
}

func (s sample) taken() float64 { return (s.sent - s.rejected) / s.span.Seconds() }

// sameOnesFail reports many rejections, far more of retries than of first attempts. A limit on all requests treats them alike.
func (s sample) sameOnesFail() bool {
	return s.rejected >= enough/2 && s.rejected/s.sent > max(0.25, 1.8*s.share())
}

// meetsCeilingOf reports that the upstream took as much as in an earlier sample, though it was sent far less.
func (s sample) meetsCeilingOf(earlier sample) bool {
	return s.first >= 2*enough && s.offered() < 0.85*earlier.offered() && s.taken() > 0.97*earlier.taken()
}

// add takes in another sample, and gives what s already holds less weight.
func (s *sample) add(more sample) {
	const fade = 0.75
	s.first, s.firstRejected = s.first*fade+more.first, s.firstRejected*fade+more.firstRejected
}

func (s sample) noneAccepted() bool { return s.sent-s.rejected < 0.5 }

// share leaves out retries, of which a client that is always rejected makes more than its part.
func (s sample) share() float64 { return s.firstRejected / max(s.first, s.firstRejected, 1) }

// exceeds reports a share that is above a level by so many standard deviations.
func (s sample) exceeds(level, deviations float64) bool {
	return s.share() > level+deviations*math.Sqrt(level*(1-level)/max(s.first, 1))
}
