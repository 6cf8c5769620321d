package attempt

import (
	"net/http"
	"slices"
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

// race is an attempt that a timeout or a hedge may overtake. Each runs on a goroutine of its own,
// because not every transport returns when its context ends.
type race struct {
	sender  *Sender
	order   Order
	live    []*runner
	hedgeAt time.Time // zero once there will be no hedge
}

type runner struct {
	*Attempt
	returned chan struct{} // closed once these are set:
	res      *http.Response
	err      error
	panicked any
}

func (s *Sender) race(o Order) *Attempt {
	r := race{sender: s, order: o}
	defer r.abandonLive()
	first := r.launch(o.Permit, s.Upload.next())
	if o.Hedger != nil && o.Hedger.Delay() > 0 {
		r.hedgeAt = first.began.Add(o.Hedger.Delay())
	}
	for {
		done := r.next()
		if done == nil {
			continue
		}
		r.retire(done)
		if len(r.live) == 0 || done.Overdue || o.Request.Context().Err() != nil || o.Hedger.Wins(done.Attempt) {
			return done.Attempt
		}
		done.Drop()
	}
}

func (r *race) launch(p upstream.Permit, body sentBody) *runner {
	run := &runner{Attempt: r.sender.prepare(&r.order, p, body, true), returned: make(chan struct{})}
	r.live = append(r.live, run)
	base := r.sender.Base
	go func() {
		defer close(run.returned)
		defer func() { run.panicked = recover() }() // the caller may be a server that recovers
		run.res, run.err = base.RoundTrip(&run.req)
	}()
	return run
}

// next waits for one event, and returns the attempt that it ended, if any.
func (r *race) next() *runner {
	ctx, oldest, newest := r.order.Request.Context(), r.live[0], r.live[len(r.live)-1]
	var alarm <-chan time.Time
	if at := Earlier(oldest.deadline(), r.hedgeAt); !at.IsZero() {
		timer := time.NewTimer(time.Until(at))
		defer timer.Stop()
		alarm = timer.C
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
		r.launch(p, body).Hedge = true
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
