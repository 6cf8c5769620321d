package gate

import (
	"context"
	"time"
)

// Waiter is a request that is ready to wait.
type Waiter struct {
	Request
	Deadline time.Time
	// Queued is called once it is clear that the request will wait.
	Queued func()
	// Look, if set, reports whether the request had better go elsewhere, and if not, when that may change.
	// It passes watcher on to [Gate.Outlook]. It runs on the request's own goroutine.
	Look func(watcher chan<- struct{}) (leave bool, again time.Duration)
}

// Answer is the end of a wait.
type Answer struct {
	Admitted bool
	Ticket   Ticket
	Left     bool          // Look said so
	Turn     time.Duration // if refused, the least that it would still have waited
}

func (w *Waiter) fits(now time.Time, turn time.Duration) bool {
	return w.Deadline.After(now) && !now.Add(turn).After(w.Deadline)
}

type waiting struct {
	Waiter
	later     Limits
	answer    chan Answer
	appointed chan chan struct{} // makes it the searcher
}

// await returns the gate's answer, or else why the request stopped waiting for one.
func (w *waiting) await(ctx context.Context) (_ Answer, answered bool) {
	w.Queued()
	deadline := time.NewTimer(time.Until(w.Deadline))
	defer deadline.Stop()
	var freed chan struct{}
	var again <-chan time.Time
	for {
		select {
		case answer := <-w.answer:
			return answer, true
		case <-deadline.C:
			return Answer{}, false
		case <-ctx.Done():
			return Answer{}, false
		case freed = <-w.appointed:
		case <-freed:
		case <-again:
		}
		leave, after := w.Look(freed)
		if leave {
			return Answer{Left: true}, false
		}
		again = time.After(after)
	}
}
