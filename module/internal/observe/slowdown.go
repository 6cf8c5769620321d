package observe

import (
	"math"
	"sync"
	"time"
)

// Answers are judged in rounds. A round is slow if its median is past all three of the limits below.
const (
	roundAnswers      = 10          // the fewest in a round, and the fewest slow ones that make a slow-down
	roundLength       = time.Second // the shortest round
	firstRoundAnswers = 20          // these say what is usual, however soon they come

	slowFactor   = 3                      // times the usual median
	slowMargin   = 100 * time.Millisecond // over the usual median
	slowQuantile = 0.9                    // of the usual times, so that a mix of quick and slow routes is no slow-down

	usualHalfLife = 10 * time.Minute // of a round's weight in what is usual
	usualAfter    = 15 * time.Minute // a slow-down that has lasted this long is what is usual
)

// SlowdownStatus says that an upstream takes much longer to send a response's header than it used to.
type SlowdownStatus struct {
	MedianSeconds float64 `json:"median_seconds"`
	UsualSeconds  float64 `json:"usual_seconds"`
	ForSeconds    float64 `json:"for_seconds"`
}

// slowdownDetector compares the latest round of an upstream's answers with the rounds before it.
// Slow rounds stay out of what is usual, or a slow-down would soon hide itself.
type slowdownDetector struct {
	mu         sync.Mutex
	lastAnswer time.Time

	open round
	// previous becomes usual only once the next round is not slow either, since a slow-down may have begun in it.
	previous round

	usual     timeHistogram
	learnedAt time.Time
	limit     time.Duration // An answer that takes longer is slow. It is 0 until the first round has ended.

	streak slowStreak
}

type round struct {
	began         time.Time
	answers, slow int
	times         timeHistogram
}

// slowStreak is the slow rounds since the last one that was not.
type slowStreak struct {
	began   time.Time
	answers int           // the slow ones
	median  time.Duration // of the latest round
}

// add notes a successful answer.
func (d *slowdownDetector) add(now time.Time, took time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if now.Sub(d.lastAnswer) >= windowLength {
		d.open, d.streak = round{}, slowStreak{}
	}
	d.lastAnswer = now
	d.endRoundIfDue(now)
	if d.open.answers == 0 {
		d.open.began = now
	}
	d.open.answers++
	d.open.times.add(took)
	if min(took, longestTime) > d.limit { // The limit comes from times that were cut short in the same way.
		d.open.slow++
	}
}

func (d *slowdownDetector) endRoundIfDue(now time.Time) {
	switch first := d.limit == 0; {
	case first && d.open.answers >= firstRoundAnswers:
		d.learn(now, &d.open, 0)
	case first, d.open.answers < roundAnswers, now.Sub(d.open.began) < roundLength:
		return
	case 2*d.open.slow > d.open.answers:
		d.endSlowRound(now)
	default:
		if d.previous.answers > 0 {
			d.learn(now, &d.previous, math.Exp2(-float64(now.Sub(d.learnedAt))/float64(usualHalfLife)))
		}
		d.previous, d.streak = d.open, slowStreak{}
	}
	d.open = round{}
}

func (d *slowdownDetector) endSlowRound(now time.Time) {
	d.previous = round{}
	if d.streak.answers == 0 {
		d.streak.began = d.open.began
	}
	d.streak.answers += d.open.slow
	d.streak.median = d.open.times.quantile(0.5)
	if now.Sub(d.streak.began) >= usualAfter {
		d.learn(now, &d.open, 0)
		d.streak = slowStreak{}
	}
}

// learn adds r to what is usual, of whose weight it keeps the given share. Each round weighs the same,
// so that a flood of quick requests counts only for as long as it lasted.
func (d *slowdownDetector) learn(now time.Time, r *round, keep float64) {
	d.usual.blend(keep, &r.times)
	median := d.usual.quantile(0.5)
	tail := middleOf(bucketOf(d.usual.quantile(slowQuantile)) + 1) // The next bucket is past every time in that one.
	d.learnedAt, d.limit = now, max(slowFactor*median, median+slowMargin, tail)
}

// status is nil unless the upstream is slow now.
func (d *slowdownDetector) status(now time.Time) *SlowdownStatus {
	d.mu.Lock()
	defer d.mu.Unlock()
	if now.Sub(d.lastAnswer) >= windowLength {
		return nil
	}
	d.endRoundIfDue(now)
	if d.streak.answers < roundAnswers {
		return nil
	}
	return &SlowdownStatus{
		MedianSeconds: d.streak.median.Round(time.Millisecond).Seconds(),
		UsualSeconds:  d.usual.quantile(0.5).Round(time.Millisecond).Seconds(),
		ForSeconds:    now.Sub(d.streak.began).Seconds(),
	}
}
