package pace

import (
	"math"
	"time"
)

// sample is the attempts of some stretch of time.
type sample struct {
	span                                 time.Duration
	sent, rejected, first, firstRejected float64
}

func (s sample) offered() float64 { return max(0, s.sent) / s.span.Seconds() }

// throughput is the rate of all attempts that were not rejected.
func (s sample) throughput() float64 { return (s.sent - s.rejected) / s.span.Seconds() }

// accepted goes by the first attempts if they fare better, as they do when the same few requests keep failing.
func (s sample) accepted() float64 { return max(s.throughput(), s.offered()*(1-s.share())) }

func (s sample) noneAccepted() bool { return math.Round(s.sent-s.rejected) <= 0 }

// share is the part that was rejected. It leaves out retries, of which a client that is always rejected makes most.
func (s sample) share() float64 { return s.firstRejected / max(s.first, s.firstRejected, 1) }

// bestShare counts the retries too if there is little else, as when a backlog of them drains.
func (s sample) bestShare() float64 {
	if s.first < few {
		return s.rejected / max(s.sent, 1)
	}
	return s.share()
}

// exceeds reports a share that is above a level by so many standard deviations.
func (s sample) exceeds(level, deviations float64) bool {
	return s.share() > level+deviations*math.Sqrt(level*(1-level)/max(s.first, 1))
}

// startsPacing reports rejections that are worth a cut.
func (s sample) startsPacing(background float64) bool {
	return s.firstRejected >= startCount && s.share() >= background+startShare && s.exceeds(background, certainly)
}

// passes reports more rejections than the background explains. A large background wavers,
// and rises while a backlog drains if it comes from one tenant's limit.
func (s sample) passes(background float64) bool {
	return s.share() > background+max(cutShare, background/2) && s.exceeds(background, clearly)
}

// isTelling reports that a round can end. One or two rejections among few attempts need more time.
func (s sample) isTelling() bool {
	unclear := s.first < 2*enough && s.rejected > 0 && s.firstRejected < cutCount
	return s.span >= longestRound || s.span >= round && !unclear
}

// sameOnesFail reports that retries fare much worse than first attempts. Under a rate limit they would fare alike.
func (s sample) sameOnesFail() bool {
	return s.rejected >= few && s.rejected/s.sent > max(heavyShare, sameFactor*s.share())
}
