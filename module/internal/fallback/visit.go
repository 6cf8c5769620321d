package fallback

import (
	"cmp"
	"time"
)

// targetVisit is what one request has met at one target.
type targetVisit struct {
	state     visitState
	count     int // how often it has gone there
	notBefore time.Time
	cause     reason // of notBefore
}

type visitState int

const (
	unvisited  visitState = iota
	postponed             // The target gave a hint or held the request back, so the request may go again at notBefore.
	passedOver            // Likewise, but its transport would have let the request wait, had no other target been free.
	closed                // The request is there now, or has no reason to go there again.
)

func (v *targetVisit) note(f failure) {
	switch {
	case f.passedOver && v.count == 1:
		v.state = passedOver
	case f.hint > 0:
		v.state = postponed
	default:
		return
	}
	// A least pause keeps a target that hints at a millisecond each time from being asked thousands of times.
	pause := min(10*time.Millisecond<<min(v.count-1, 7), time.Second)
	v.notBefore, v.cause = time.Now().Add(min(max(f.hint, pause), longestBench)), f.why
}

// targetOutlook is when a target would take one request, as things stand.
type targetOutlook struct {
	*target
	state    visitState
	wait     time.Duration // until it may
	sureWait time.Duration // until it will, unless the end of a probe comes sooner
	cause    reason        // of the wait
}

func (v *targetVisit) outlookAt(t *target, now time.Time) targetOutlook {
	a := t.health.availability()
	if v.notBefore.After(a.until) {
		a.until, a.cause = v.notBefore, v.cause
	}
	wait := max(0, a.until.Sub(now))
	return targetOutlook{t, v.state, wait, max(wait, a.lease.Sub(now)), a.cause}
}

func (o targetOutlook) isUnvisited() bool { return o.state == unvisited }
func (o targetOutlook) isOpen() bool      { return o.isUnvisited() && o.sureWait == 0 }

func byWait(a, b targetOutlook) int     { return cmp.Compare(a.wait, b.wait) }
func bySureWait(a, b targetOutlook) int { return cmp.Compare(a.sureWait, b.sureWait) }
