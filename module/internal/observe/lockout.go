package observe

import (
	"net/http"
	"sync"
	"time"
)

// A lockout is a run of 401s and 403s with no request accepted among them. One caller with a wrong token makes
// such runs between the requests of the others, so a run has to outlast the usual pause between those.
const (
	lockoutAnswers  = 10 // the fewest in the run
	lockoutPauses   = 2  // the run lasts this many times the longest recent pause, within the next two bounds
	shortestLockout = 5 * time.Second
	certainLockout  = time.Minute
)

// LockoutStatus says that an upstream answers every request with 401 or 403.
type LockoutStatus struct {
	Answers    int64   `json:"answers"`
	ForSeconds float64 `json:"for_seconds"`
}

// lockoutDetector follows the 401s and 403s since an upstream last accepted a request.
type lockoutDetector struct {
	mu sync.Mutex

	lastAccepted time.Time
	pause        time.Duration // the longest recent one between accepted requests
	pauseEnded   time.Time

	rejections                  int64
	firstRejected, lastRejected time.Time
}

func rejectsCredentials(status int) bool {
	return status == http.StatusUnauthorized || status == http.StatusForbidden
}

// add notes an answer. A 429 or a 5xx says nothing of the credentials, since it may come before they are checked.
func (d *lockoutDetector) add(now time.Time, status int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case rejectsCredentials(status):
		if d.rejections == 0 || now.Sub(d.lastRejected) >= windowLength {
			d.rejections, d.firstRejected = 0, now
		}
		d.rejections++
		d.lastRejected = now
	case status < http.StatusInternalServerError && status != http.StatusTooManyRequests:
		pause := now.Sub(d.lastAccepted)
		if pause < windowLength && (pause >= d.pause || now.Sub(d.pauseEnded) >= windowLength) {
			d.pause, d.pauseEnded = pause, now
		}
		d.rejections, d.lastAccepted = 0, now
	}
}

// status is nil unless there is a lockout now.
func (d *lockoutDetector) status(now time.Time) *LockoutStatus {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.rejections < lockoutAnswers || now.Sub(d.lastRejected) >= windowLength {
		return nil
	}
	acceptedOthers := d.lastRejected.Sub(d.lastAccepted) < windowLength
	if acceptedOthers && d.lastRejected.Sub(d.firstRejected) < min(max(lockoutPauses*d.pause, shortestLockout), certainLockout) {
		return nil
	}
	return &LockoutStatus{Answers: d.rejections, ForSeconds: now.Sub(d.firstRejected).Seconds()}
}
