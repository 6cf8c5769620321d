package transport

import (
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream"
)

const (
	// maxMoves bounds how often a request leaves one queue for another, whatever the proxy does with it.
	maxMoves = 100
	// lookAgain is for what nothing announces, such as a health check that passes. One request in each queue looks.
	lookAgain = 500 * time.Millisecond
)

// permitWait is a request's wait for a permit. It ends early if another upstream or target could take the request at once.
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
func (w *permitWait) acquire(queued func()) (upstream.Permit, upstream.Denial) {
	j, terms := w.judge, w.judge.tracker.Terms()
	want := w.route.want(w.req)
	attempts, _ := j.limits()
	want.Safe, want.Last = j.idempotent(w.req), j.progress.Attempts+1 >= attempts || terms.OneAttempt
	wait := upstream.Wait{Latest: j.latestWaitEnd(w.req), NoWait: terms.NoWait, Queued: queued, Gone: w.gone}
	if terms.Elsewhere != nil || w.looksAround() {
		wait.Look = w.look
	}
	ctx, done := w.route.whileWaiting(w.req.Context())
	defer done()
	return w.account.Acquire(ctx, want, wait)
}

// holdOf is what has denied the request. If the request has other places, any of those may come free first.
func (w *permitWait) holdOf(denial upstream.Denial) outcome.Hold {
	hold := denial.Hold()
	hold.ID = w.route.Proxied.Name + " " + hold.ID
	if hold.Ready == nil || w.judge.tracker.Terms().Elsewhere == nil && len(w.route.reachable(w.req, throttled)) <= 1 {
		return hold
	}
	ready, lookAt := hold.Ready, time.Now().Add(2*lookAgain)
	hold.Ready = func(wake chan<- struct{}) (bool, time.Duration) {
		free, turn := ready(wake)
		return free || time.Now().After(lookAt), turn
	}
	return hold
}

// looksAround is false for requests that have no upstream. They leave in the breaker's ramp, so that
// they do not all fall on the first to come.
func (w *permitWait) looksAround() bool {
	return w.mayMove && w.route.Alternatives != nil && !w.route.Proxied.Vacant
}

func (w *permitWait) gone() bool {
	w.found = w.mayMove && w.route.withdrawn(w.req)
	return w.found
}

// throttled stands for the answer of an upstream that is busy but not down. A proxy may keep a request
// there, if to hand it back would count against the upstream's health.
var throttled = &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{}, Body: http.NoBody}

func (w *permitWait) look(down bool, watcher chan<- struct{}) (leave bool, again time.Duration) {
	again = lookAgain
	if w.looksAround() {
		answer := throttled
		if down {
			answer = nil
		}
		var free []string
		for _, address := range w.route.reachable(w.req, answer)[1:] {
			if wait := w.wait(address, down, watcher); wait == 0 {
				free = append(free, address)
			} else {
				again = min(again, wait)
			}
		}
		if free != nil {
			w.found, w.choices = true, [][]string{free}
		}
	}
	return w.found || w.looksAround() && w.gone() || w.judge.hasElsewhere(), again
}

// wait is 0 for an upstream that would take the request now, and otherwise how soon it might.
func (w *permitWait) wait(address string, down bool, watcher chan<- struct{}) time.Duration {
	v := w.visits.to(address)
	if hint := time.Until(v.notBefore); hint > 0 {
		return hint
	}
	if v.down && !down { // a queue is better than an upstream that has refused this request's connection
		return lookAgain
	}
	switch free, turn := w.account.Free(w.route.placeAt(address), watcher); {
	case free:
		return 0
	case turn > 0:
		return turn
	}
	return lookAgain
}
