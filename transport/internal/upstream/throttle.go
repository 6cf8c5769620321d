package upstream

import (
	"sync"
	"time"
)

const (
	throttleSample   = 100  // retries
	throttleFailures = 40   // of them
	throttleShare    = 0.45 // Of all answers meanwhile were 429s too. If fewer were, the retries failed by chance, or were one client's.
	throttleQuiet    = 10 * time.Second
	throttleLongest  = 5 * time.Minute // after which retries are tried again, since stray 429s may never cease
)

// throttle follows the retries after a 429 at one upstream. Many limits count the requests that they reject,
// and at such a one each retry takes the place of another request's first attempt.
type throttle struct {
	mu      sync.Mutex
	latest  time.Time // when the latest 429 came
	stopped time.Time // when retries were stopped, or zero
	total   uint64    // 429s
	retries []throttledRetry
}

type throttledRetry struct {
	answer uint64 // its number among all of the upstream's answers
	total  uint64 // the 429s before it
	failed bool
}

// stops reports that no 429 may be retried.
func (t *throttle) stops() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forget(time.Now())
	return !t.stopped.IsZero()
}

func (t *throttle) idle() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(t.latest) >= throttleQuiet
}

func (t *throttle) forget(now time.Time) {
	if now.Sub(t.latest) >= throttleQuiet || !t.stopped.IsZero() && now.Sub(t.stopped) >= throttleLongest {
		t.stopped, t.retries = time.Time{}, nil
	}
}

// note takes an answer that is a 429, or is to a retry after one, or both.
func (t *throttle) note(answer uint64, throttled, retry bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	t.forget(now)
	this := throttledRetry{answer, t.total, throttled}
	if throttled {
		t.latest = now
		t.total++
	}
	if !retry || !t.stopped.IsZero() {
		return
	}
	t.retries = append(t.retries[max(0, len(t.retries)+1-throttleSample):], this)
	if throttled && t.futile(answer) {
		t.stopped = now
	}
}

func (t *throttle) futile(answers uint64) bool {
	failures := 0
	for _, r := range t.retries {
		if r.failed {
			failures++
		}
	}
	oldest := t.retries[0]
	return failures >= throttleFailures && float64(t.total-oldest.total) >= throttleShare*(float64(answers)-float64(oldest.answer))
}
