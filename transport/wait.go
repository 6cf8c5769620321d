package transport

import (
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/transport/internal/upstream"
)

const (
	// maxMoves bounds how often a request leaves one queue for another, whatever the proxy does with it.
	maxMoves = 100
	// lookAgain is for what nothing announces, such as a health check that passes. One request in each queue looks.
	lookAgain = 500 * time.Millisecond
)

// permitWait finds a request that would wait for a permit a place where it need not.
type permitWait struct {
	req     *http.Request
	route   *Route
	account *upstream.Account
	visits  visits
	judge   *judge
	mayMove bool

	found   bool // the request is to be handed back, with these:
	choices [][]string
}

// acquire waits for a permit, and calls queued once it is clear that there will be a wait.
func (s *permitWait) acquire(queued func()) (upstream.Permit, upstream.Denial) {
	j, terms := s.judge, s.judge.tracker.Terms()
	want := s.route.want(s.req)
	attempts, _ := j.limits()
	want.Safe, want.Last = j.idempotent(s.req), j.progress.Attempts+1 >= attempts || terms.OneAttempt
	wait := upstream.Wait{Latest: j.latestStart(s.req), Queued: queued, Gone: s.gone}
	if terms.Elsewhere != nil || s.looksAround() {
		wait.Look = s.look
	}
	ctx, done := s.route.whileWaiting(s.req.Context())
	defer done()
	return s.account.Acquire(ctx, want, wait)
}

// looksAround is false for requests that have no upstream. They leave in the breaker's ramp, so that
// they do not all fall on the first to come.
func (s *permitWait) looksAround() bool {
	return s.mayMove && s.route.Alternatives != nil && !s.route.Proxied.Vacant
}

func (s *permitWait) gone() bool {
	s.found = s.mayMove && s.route.withdrawn(s.req)
	return s.found
}

// throttled stands for the answer of an upstream that is busy but not down. A proxy may keep a request
// there, if to hand it back would count against the upstream's health.
var throttled = &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{}, Body: http.NoBody}

func (s *permitWait) look(down bool, watcher chan<- struct{}) (leave bool, again time.Duration) {
	if again = lookAgain; s.looksAround() {
		answer := throttled
		if down {
			answer = nil
		}
		var free []string
		for _, address := range s.route.reachable(s.req, answer)[1:] {
			if wait := s.wait(address, down, watcher); wait == 0 {
				free = append(free, address)
			} else {
				again = min(again, wait)
			}
		}
		if free != nil {
			s.found, s.choices = true, [][]string{free}
		}
	}
	return s.found || s.looksAround() && s.gone() || s.judge.hasElsewhere(), again
}

// wait is 0 for an upstream that would take the request now, and otherwise how soon it might.
func (s *permitWait) wait(address string, down bool, watcher chan<- struct{}) time.Duration {
	v := s.visits.to(address)
	if hint := time.Until(v.notBefore); hint > 0 {
		return hint
	}
	if v.down && !down { // a queue is better than an upstream that has refused this request's connection
		return lookAgain
	}
	switch free, turn := s.account.Free(s.route.placeAt(address), watcher); {
	case free:
		return 0
	case turn > 0:
		return turn
	}
	return lookAgain
}
