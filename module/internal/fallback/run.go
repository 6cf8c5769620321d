package fallback

import (
	"cmp"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/module/internal/subroute"
	"github.com/caddy-retry/caddy-retry/policy"
)

// run is one request at one target.
type run struct {
	x *exchange
	stop

	scope  scope
	writer writer
	inner  *subroute.Run

	decided atomic.Bool
	level   outcome.Level // how far the request has got here, once that is decided
	left    bool          // the request moves on
	onward  stop          // where to; the zero value if it must wait first
}

// drainTime is how long an answer that nobody will see may take to end, which saves its connection.
const drainTime = 50 * time.Millisecond

func (r *run) serve() error {
	x := r.x
	defer r.abandonIfUndecided()
	r.writer = writer{run: r, client: x.w, before: x.w.Header().Clone()}
	req := r.scope.open(x.r, &r.writer, r.target, x.next)
	lender, own, err := x.body.give(req, r.edits, x.h, r.scope.expand)
	if own != nil {
		return x.answer(*own)
	} else if err != nil {
		return caddyhttp.Error(http.StatusBadRequest, err)
	}

	terms := outcome.Terms{NoResend: !x.mayRepeat, Elsewhere: r.elsewhere, TakesOver: r.takesOver, Body: lender}
	r.inner = subroute.Begin(x.r.Context(), terms, x.h.values.Refusals)
	defer r.inner.End()
	r.scope.Context = r.inner.Context
	err = subroute.Serve(r.routes, &r.writer, req)
	if !r.left || subroute.Crash(err) != nil { // A reverse_proxy aborts when the answer that was left is cut off.
		r.finish(subroute.PassOn(err))
	}
	if r.left {
		r.writer.undo()
	}
	return err
}

// finish follows routes that have returned, unless the request has already moved on.
func (r *run) finish(err error) {
	x := r.x
	switch {
	case r.decided.Load():
		r.scope.publishVars() // Handlers such as log_append set some on their way out.
		x.body.drain(x.w)
	case err == nil: // The routes wrote nothing.
		r.decide(http.StatusOK, nil)
		x.body.drain(nil)
	case r.decide(subroute.StatusOf(err), err):
		x.body.drain(nil)
		x.body.handBack(x.r, x.maySendAgain(r.level))
	}
}

func (r *run) abandonIfUndecided() {
	if !r.decided.Load() {
		r.ticket.abandon()
	}
}

// decide is the point of no return. It reports whether the client gets this target's outcome.
func (r *run) decide(status int, err error) (commit bool) {
	x := r.x
	r.decided.Store(true)
	report := r.inner.Report(status, err)
	r.level = report.Level
	if x.r.Context().Err() != nil || x.body.broken() { // That is the client's doing, and says nothing of the target.
		r.ticket.abandon()
	} else if r.leave(report, status, err != nil) {
		return false
	}
	r.seat.answered.Add(1)
	r.scope.publish()
	if x.moves > 0 {
		noteInAccessLog(x.r, r.name, x.moves)
	}
	if status != http.StatusSwitchingProtocols {
		x.body.protect(&r.writer, x.r)
	}
	if err == nil {
		x.body.seal()
	}
	return true
}

// leave moves the request on, if the target has failed it and it can go elsewhere.
func (r *run) leave(report outcome.Report, status int, failed bool) (left bool) {
	x := r.x
	if report.Reason == "" && status >= http.StatusMultipleChoices { // No transport has read the hint.
		report.Hint = (&policy.Failure{Response: &http.Response{Header: r.writer.Header()}, Now: time.Now()}).Hint()
	}
	why := x.h.reasonToLeave(report, status, failed)
	r.noteHealth(why, report.Hint)
	if !x.mayMove(why, r.level) || !r.moveOn() {
		return false
	}
	r.seat.countMove(why)
	x.moves++
	x.h.log.moved(r.stop, r.onward, why, status)
	time.AfterFunc(drainTime, r.inner.CutOff)
	return true
}

// noteHealth tells the other requests what this one has shown about the target.
func (r *run) noteHealth(why reason, hint time.Duration) {
	h := r.x.h
	switch why {
	case "":
		if r.ticket.succeed() {
			h.log.restored(r.name)
		}
		return
	case heldBack: // the transport remembers that itself, and asking it again costs the upstream nothing
		r.ticket.abandon()
	default:
		if benched := r.ticket.fail(why, hint, h.values.Bench); benched > 0 {
			h.log.benched(r.name, why, hint > 0, benched)
		}
	}
	r.x.tour.note(r.stop, why, hint)
}

// moveOn secures what the next run needs: a target or the time to wait for one, and the body.
func (r *run) moveOn() bool {
	x := r.x
	onward, ok := x.tour.next()
	if !ok && !x.tour.mayWait() {
		return false
	}
	tooLarge := ok && onward.edits != nil && x.r.ContentLength > x.h.store.MaxSize
	if tooLarge || !x.body.rewind() {
		onward.ticket.abandon()
		return false
	}
	r.left, r.onward = true, onward
	return true
}

// elsewhere spares the target's transport the wait for a permit.
func (r *run) elsewhere() bool {
	return !r.decided.Load() && r.x.body.replayable() && r.x.tour.prospect(r.index).free
}

// takesOver spares it the wait for a hint. When no target is free, the handler still knows best which comes free first.
func (r *run) takesOver(kind policy.Kind) bool {
	report := r.inner.Preview(kind)
	why := r.x.h.reasonToLeave(report, cmp.Or(report.Last.Status, http.StatusBadGateway), kind != policy.KindStatus)
	if r.decided.Load() || !r.x.mayMove(why, report.Level) {
		return false
	}
	others := r.x.tour.prospect(r.index)
	return others.free || !others.failed
}
