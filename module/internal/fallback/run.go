package fallback

import (
	"cmp"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
	"github.com/caddy-retry/caddy-retry/module/internal/subroute"
	"github.com/caddy-retry/caddy-retry/policy"
)

// targetRun is one request at one target.
type targetRun struct {
	x *clientRequest
	*target
	admission admission

	scope  scope
	writer writer
	inner  *subroute.Run

	othersFree atomic.Bool // the target's routes have been told that another would take the request
	decided    atomic.Bool
	level      outcome.Level // how far the request has got here, once that is decided
	onward     step          // the zero value unless the request moves on
}

// drainTime is how long an answer that nobody will see may take to end, which saves its connection.
const drainTime = 50 * time.Millisecond

func (r *targetRun) serve() error {
	x := r.x
	defer r.abandonIfUndecided()
	r.writer = writer{run: r, client: x.w, before: x.w.Header().Clone()}
	req := r.scope.open(x.r, &r.writer, r.target, x.next)
	if r.admission.early {
		r.health.sentEarly.Add(1)
	}
	lender, own, err := x.body.give(req, r.edits, x.h, r.scope.expand)
	if own != nil {
		return x.answer(*own)
	} else if err != nil {
		return caddyhttp.Error(http.StatusBadRequest, err)
	}

	terms := outcome.Terms{NoResend: !x.idempotent, Elsewhere: r.elsewhere, TakesOver: r.takesOver, Patience: &x.picker.patience, Body: lender}
	r.inner = subroute.Begin(x.r.Context(), x.r.Header, terms, x.h.values.Refusals)
	defer r.inner.End()
	r.scope.Context = r.inner.Context
	err = subroute.Serve(r.routes, &r.writer, req)
	if !r.hasLeft() || subroute.Crash(err) != nil { // A reverse_proxy aborts when the answer that was left is cut off.
		r.finish(subroute.PassOn(err))
	}
	if r.hasLeft() {
		r.writer.undo()
	}
	return err
}

func (r *targetRun) hasLeft() bool { return r.onward.action != giveUp }

// finish follows routes that have returned, unless the request has already moved on.
func (r *targetRun) finish(err error) {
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

func (r *targetRun) abandonIfUndecided() {
	if !r.decided.Load() {
		r.admission.abandon()
	}
}

// decide is the point of no return. It reports whether the client gets this target's outcome.
func (r *targetRun) decide(status int, err error) (commit bool) {
	x := r.x
	r.decided.Store(true)
	r.inner.Answered()
	report := r.inner.Report(status, err)
	r.level = report.Level
	if x.r.Context().Err() != nil || x.body.broken() { // That is the client's doing, and says nothing of the target.
		r.admission.abandon()
	} else if r.leave(report, status, err != nil) {
		return false
	}
	x.blame.endProbes()
	r.health.answered.Add(1)
	r.scope.publish()
	if x.moves > 0 {
		observe.AddToAccessLog(x.r, zap.Dict("retry_fallback", zap.String("target", r.name), zap.Int("moves", x.moves)))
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
func (r *targetRun) leave(report outcome.Report, status int, failed bool) (left bool) {
	x := r.x
	if report.Reason == "" && status >= http.StatusMultipleChoices { // No transport has read the hint.
		report.Hint = (&policy.Failure{Response: &http.Response{Header: r.writer.Header()}, Now: time.Now()}).Hint()
	}
	f := x.h.failureOf(report, status, failed, r.othersFree.Load())
	if f.why == "" {
		x.blame.answered(r.admission, status < http.StatusBadRequest)
		return false
	}
	x.blame.failed(r.admission, f)
	x.picker.note(r.target, f)
	x.lastKind = cmp.Or(report.Kind, policy.KindStatus)
	if !x.mayMove(r.level) || !r.moveOn() {
		return false
	}
	r.health.countMove(f.why)
	x.moves++
	x.h.log.moved(r.name, r.onward, f.why, status)
	time.AfterFunc(drainTime, r.inner.CutOff)
	return true
}

// moveOn secures what the next run needs: a target or the time to wait for one, and the body.
func (r *targetRun) moveOn() bool {
	onward := r.x.nextStep()
	if onward.action == giveUp || !r.x.body.rewind() {
		onward.admission.abandon()
		return false
	}
	r.onward = onward
	return true
}

// elsewhere spares the target's transport the wait for a permit.
func (r *targetRun) elsewhere() bool {
	x, outer := r.x, r.x.picker.outer
	if r.decided.Load() {
		return false
	}
	free := x.mayMove(r.inner.Preview("").Level) && x.picker.hasOpenTarget() || outer.Elsewhere != nil && outer.Elsewhere()
	if free {
		r.othersFree.Store(true)
	}
	return free
}

// takesOver spares it the wait for a hint. When no target is free, the handler still knows best which comes free first.
func (r *targetRun) takesOver(kind policy.Kind) bool {
	if r.decided.Load() {
		return false
	}
	report := r.inner.Preview(kind)
	why := r.x.h.reasonToLeave(report, cmp.Or(report.Last.Status, http.StatusBadGateway), kind != policy.KindStatus)
	return why != "" && r.x.mayMove(report.Level) || r.x.outsideTakes(kind)
}
