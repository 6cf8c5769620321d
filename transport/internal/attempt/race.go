package attempt

import (
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream"
)

// Hedger has the say over a second attempt beside a slow one.
type Hedger interface {
	// Delay is how long the first may take alone, or 0 for ever.
	Delay() time.Duration
	// Acquire asks for the second. If it is refused, it may be worth asking again.
	Acquire() (p upstream.Permit, ok, askAgain bool)
	// Wins reports whether an attempt that ended before the other is the outcome. If not, it is dropped.
	Wins(*Attempt) bool
	// Took is told how long an attempt went without response headers.
	Took(time.Duration)
}

// race is an attempt that a timeout or a hedge may overtake. The attempt runs on one goroutine and its referee on another.
type race struct {
	sender  *Sender
	order   Order
	live    []*runner
	hedgeAt time.Time // zero once there will be no hedge

	decided  sync.WaitGroup // done once a referee that came late has set these:
	winner   *Attempt
	panicked any
}

type runner struct {
	*Attempt
	returned chan struct{} // closed once these are set:
	res      *http.Response
	err      error
	panicked any
}

// race keeps the attempt on the caller's goroutine if cancelling it is sure to get that back.
// Then no other goroutine is needed until a timeout or a hedge is due.
func (s *Sender) race(o Order) *Attempt {
	r := &race{sender: s, order: o}
	first := r.enter(o.Permit, s.Upload.next())
	if o.Hedger != nil && o.Hedger.Delay() > 0 {
		r.hedgeAt = first.began.Add(o.Hedger.Delay())
	}
	if !s.Cancellable || !first.body.abortable() {
		go first.run(s.Base)
		return r.referee()
	}
	var alarm *time.Timer
	if at := r.nextAlarm(); !at.IsZero() {
		r.decided.Add(1)
		alarm = time.AfterFunc(time.Until(at), r.refereeAside)
	}
	first.run(s.Base)
	if alarm == nil || alarm.Stop() {
		return r.referee()
	}
	r.decided.Wait()
	if r.panicked != nil {
		panic(r.panicked)
	}
	return r.winner
}

func (r *race) refereeAside() {
	defer r.decided.Done()
	defer func() { r.panicked = recover() }()
	r.winner = r.referee()
}

// referee returns the attempt that counts, and abandons any other.
func (r *race) referee() *Attempt {
	defer r.abandonLive()
	for {
		done := r.next()
		if done == nil {
			continue
		}
		r.retire(done)
		if len(r.live) == 0 || done.Overdue || r.order.Request.Context().Err() != nil || r.order.Hedger.Wins(done.Attempt) {
			return done.Attempt
		}
		done.Drop()
	}
}

func (r *race) enter(p upstream.Permit, body sentBody) *runner {
	run := &runner{Attempt: r.sender.prepare(&r.order, p, body, true), returned: make(chan struct{})}
	r.live = append(r.live, run)
	return run
}

func (run *runner) run(base http.RoundTripper) {
	defer close(run.returned)
	defer func() { run.panicked = recover() }() // it is raised again for the caller, which may be a server that recovers
	run.res, run.err = base.RoundTrip(&run.req)
}

func (r *race) nextAlarm() time.Time { return Earlier(r.live[0].deadline(), r.hedgeAt) }

// alreadyDue stands in for a timer whose time has come. Under testing/synctest, such timers crash the race
// detector when two goroutines meet one at the same moment (https://go.dev/issue/78156).
var alreadyDue = func() <-chan time.Time {
	c := make(chan time.Time)
	close(c)
	return c
}()

// next waits for one event, and returns the attempt that it ended, if any.
func (r *race) next() *runner {
	ctx, oldest, newest := r.order.Request.Context(), r.live[0], r.live[len(r.live)-1]
	select {
	case <-oldest.returned: // as nearly always, so no timer is needed
		return r.collect(oldest)
	default:
	}
	var alarm <-chan time.Time
	switch at, now := r.nextAlarm(), time.Now(); {
	case at.After(now):
		timer := time.NewTimer(at.Sub(now))
		defer timer.Stop()
		alarm = timer.C
	case !at.IsZero():
		alarm = alreadyDue
	}
	select {
	case <-oldest.returned:
		return r.collect(oldest)
	case <-newest.returned:
		return r.collect(newest)
	case <-ctx.Done():
		oldest.abandon()
		oldest.Err, oldest.Kind = ctx.Err(), policy.KindOther
		return oldest
	case <-alarm:
	}
	now := time.Now()
	if deadline := oldest.deadline(); !deadline.IsZero() && deadline.Sub(now) < nearly {
		time.Sleep(deadline.Sub(now))
		oldest.timeOut()
		return oldest
	}
	if !r.hedgeAt.IsZero() && !now.Before(r.hedgeAt) {
		r.hedge(now)
	}
	return nil
}

func (r *race) collect(run *runner) *runner {
	if run.panicked != nil {
		panic(run.panicked)
	}
	run.finish(r.order.Request.Context(), r.order.TLS, run.res, run.err)
	return run
}

func (r *race) hedge(now time.Time) {
	r.hedgeAt = time.Time{}
	body, ok := r.sender.Upload.another()
	if !ok {
		return
	}
	p, ok, askAgain := r.order.Hedger.Acquire()
	if ok {
		second := r.enter(p, body)
		second.Hedge = true
		go second.run(r.sender.Base)
		return
	}
	body.close()
	if askAgain {
		r.hedgeAt = now.Add(max(now.Sub(r.live[0].began), time.Millisecond))
	}
}

func (run *runner) timeOut() {
	run.abandon()
	run.expire()
	if run.watch.monitor.Stage() != wire.Connecting {
		return
	}
	// That proves nothing until the round trip has returned, which a cancelled one does at once.
	const grace = 50 * time.Millisecond
	if !run.Overdue {
		select {
		case <-run.returned:
			if run.watch.monitor.Stage() == wire.Connecting {
				run.Delivery = wire.Unreached
			}
		case <-time.After(grace):
		}
	}
}

// abandon cuts a round trip short, and sees to a response that comes nevertheless.
func (run *runner) abandon() {
	run.release()
	go func() {
		<-run.returned
		if run.err == nil && run.res != nil && run.res.Body != nil {
			_ = run.res.Body.Close()
		}
	}()
}

func (r *race) retire(run *runner) {
	r.live = slices.DeleteFunc(r.live, func(other *runner) bool { return other == run })
	answered := run.Response != nil && run.Status() < http.StatusBadRequest
	if r.order.Hedger != nil && (answered || run.Kind == policy.KindTimeout) {
		r.order.Hedger.Took(time.Since(run.began)) // quick failures say nothing of how long an answer takes
	}
}

func (r *race) abandonLive() {
	for _, run := range r.live {
		run.abandon()
		if r.order.Hedger != nil && !run.Hedge {
			r.order.Hedger.Took(time.Since(run.began)) // or the slow ones would drop out of the percentile
		}
	}
}
