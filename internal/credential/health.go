package credential

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-retry/caddy-retry/policy"
)

const (
	plainRest   = time.Second // after a 429 without a hint
	longestRest = time.Hour   // whatever the hint

	strikesToOut = 3
	firstOut     = 10 * time.Second
	longestOut   = 10 * time.Minute
	probeLease   = time.Minute // a probe that has not ended by then makes way for another
)

// attempts numbers the attempts with all keys as they go out. Answers come in any order, and
// one to an attempt that was already under way when a key's trouble began says nothing about that trouble.
var attempts atomic.Uint64

// Counts are the attempts with one credential, and those of them whose answer blamed it.
type Counts struct{ requests, refusals atomic.Int64 }

// Health is what all requests know about one key. The zero value knows nothing. Pools may share one.
type Health struct {
	counts Counts
	sentAt keyMemory

	mu        sync.Mutex
	lastGood  uint64 // the highest number of an attempt that succeeded
	strikes   int
	until     time.Time     // the end of its rest, or of its time out
	troubleAt uint64        // the number of the latest attempt when until was set
	restedBy  uint64        // the number of the attempt whose hint set until
	borneOut  bool          // another key has served that request
	outFor    time.Duration // 0 unless it is out
	probe     uint64        // the number of the latest probe,
	lease     time.Time     // which is awaited until then
}

// outlook is how a key stands.
type outlook struct {
	wait     time.Duration // until it takes a request
	out      bool
	working  bool // it has served a request, and has had no strike since
	lastGood uint64
	borneOut bool
}

func (o outlook) isLongRest() bool { return !o.out && o.wait > LongestWaitForOthers }

func (h *Health) outlook(now time.Time) outlook {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.outlookLocked(now)
}

func (h *Health) outlookLocked(now time.Time) outlook {
	o := outlook{out: h.outFor > 0, working: h.lastGood > 0 && h.strikes == 0, lastGood: h.lastGood, borneOut: h.borneOut}
	if now.Before(h.until) {
		o.wait = h.until.Sub(now)
	} else if o.out && now.Before(h.lease) {
		o.wait = h.lease.Sub(now)
	}
	return o
}

// send notes an attempt, which is the probe if the key is out and due one.
func (h *Health) send(g *Grant, now time.Time) {
	h.counts.requests.Add(1)
	h.mu.Lock()
	defer h.mu.Unlock()
	g.number, g.found = attempts.Add(1), h.outlookLocked(now)
	if g.found.out && g.found.wait == 0 {
		g.probe, h.probe, h.lease = true, g.number, now.Add(probeLease)
	}
}

// endProbe lets another request try the key, if this one has shown nothing.
func (h *Health) endProbe(g *Grant) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.probe == g.number {
		h.lease = time.Time{}
	}
}

// succeed reports whether this brings back a key that was out.
func (h *Health) succeed(g *Grant) (back bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastGood = max(h.lastGood, g.number)
	if g.number > h.troubleAt {
		back = h.outFor > 0
		h.until, h.outFor = time.Time{}, 0
	}
	if h.outFor == 0 {
		h.strikes = 0
	}
	return back
}

// rest follows a hint. That shows the key to be alive, so it reports whether this brings back one that was out.
func (h *Health) rest(g *Grant, now time.Time, hint time.Duration) (back bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if g.number > h.troubleAt { // It is newer than whatever has set the present time.
		back, h.until, h.outFor, h.strikes = h.outFor > 0, time.Time{}, 0, 0
		h.restedBy, h.borneOut = g.number, false
	}
	h.holdUntil(now.Add(min(hint, longestRest)))
	return back
}

// bearOut notes that another key has served a request to which this one gave a hint.
func (h *Health) bearOut(g *Grant) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.borneOut = h.borneOut || g.number >= h.restedBy
}

func (h *Health) holdUntil(until time.Time) {
	if until.After(h.until) {
		h.until = until
	}
	h.troubleAt = attempts.Load()
}

// strike counts a refusal without a hint, once another key has served that request. If that puts the key out, it says for how long.
func (h *Health) strike(g *Grant, why policy.CredentialFault, now time.Time) (outFor time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	throttled := why == policy.CredentialThrottled
	switch {
	case h.lastGood > g.number, h.outFor > 0 && !g.probe:
		return 0
	case throttled && g.number <= h.troubleAt: // All that were under way when a limit was reached get a 429.
		return 0
	}
	h.strikes++
	switch {
	case h.strikes < strikesToOut && throttled:
		h.holdUntil(now.Add(plainRest))
		return 0
	case h.strikes < strikesToOut:
		return 0
	case throttled: // Its window may be a minute, most of which a doubled wait would miss.
		h.outFor = firstOut
	default:
		h.outFor = min(max(2*h.outFor, firstOut), longestOut)
	}
	h.holdUntil(now.Add(h.outFor))
	return h.outFor
}

func (h *Health) status(name string, now time.Time) Status {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.counts.status(name)
	if now.Before(h.until) {
		s.State, s.Left = Resting, h.until.Sub(now)
	}
	if h.outFor > 0 {
		s.State = Out
	}
	return s
}

func (c *Counts) status(name string) Status {
	return Status{Name: name, State: Ready, Requests: c.requests.Load(), Refusals: c.refusals.Load(), Counts: c}
}
