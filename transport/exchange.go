package transport

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/attempt"
	"github.com/caddy-retry/caddy-retry/transport/internal/resume"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream"
)

// exchange is one request, from its first attempt until it commits. One goroutine at a time uses it.
type exchange struct {
	config *Config
	req    *http.Request
	route  Route

	sender  attempt.Sender
	judge   judge
	account upstream.Account
	hedging *hedging // nil if the request is not hedged
	visits  visits
	moves   int // to another upstream, in place of a wait
	outcome Outcome
}

// run is the loop. A new request and a handed-back one start with no attempt; a resume starts with the one that broke.
func (x *exchange) run(a *attempt.Attempt) (end loopEnd) {
	defer func() { x.releaseAfterPanic(end, a) }()
	for ; ; a = nil {
		if a == nil {
			permit, refused := x.acquire()
			if refused != nil {
				return *refused
			}
			a = x.send(permit)
		}
		d := x.report(a, x.judge.decide(x.req, x.route.Upstream, a))
		ranked, d := x.plan(a, x.hedging.heed(d))
		if d.Reason != "" {
			return x.judge.commit(x.req, a, d)
		}
		if stopped := x.sleep(x.discard(a, d)); stopped != nil {
			return *stopped
		}
		if ranked[0].upstream != x.route.Upstream {
			return loopEnd{handBack: true, choices: tiers(ranked)}
		}
		if x.route.withdrawn(x.req) {
			return loopEnd{handBack: true}
		}
	}
}

func (x *exchange) releaseAfterPanic(end loopEnd, a *attempt.Attempt) {
	if end.attempt == nil && !end.handBack {
		if a != nil {
			a.Drop()
		}
		x.sender.Upload.Release()
		x.account.Close(x.route.Upstream, false)
		x.judge.tracker.Record(outcome.Evidence{})
		x.judge.tracker.Detach()
	}
}

// acquire waits until the upstream may be sent an attempt.
func (x *exchange) acquire() (upstream.Permit, *loopEnd) {
	if v := x.visits.to(x.route.Upstream); time.Until(v.notBefore) > 0 { // the proxy did not go where it was asked to
		if v.tooLong {
			return upstream.Permit{}, x.judge.refuse(x.req, upstream.Denial{Reason: policy.CoolingDown, RetryAfter: time.Until(v.notBefore)})
		}
		if stopped := x.sleep(v.notBefore); stopped != nil {
			return upstream.Permit{}, stopped
		}
	}
	if permit, ok := x.account.TryAcquire(x.route.want(x.req)); ok {
		return permit, nil
	}
	return x.await()
}

// await ends early if the request could go at once somewhere else.
func (x *exchange) await() (upstream.Permit, *loopEnd) {
	began := time.Now()
	wait := permitWait{req: x.req, route: &x.route, account: &x.account, visits: x.visits, judge: &x.judge, mayMove: x.moves < maxMoves}
	permit, denial := wait.acquire(x.readAhead)
	x.noteWait(began)
	switch stopped := x.interruption(); {
	case stopped != nil:
		permit.Release()
		return upstream.Permit{}, stopped
	case denial.Left && wait.found:
		x.moves++
		return permit, &loopEnd{handBack: true, choices: wait.choices}
	case denial.Reason != "":
		end := x.judge.refuse(x.req, denial)
		if x.judge.tracker.Terms().NoWait {
			end.hold = wait.holdOf(denial)
		}
		return permit, end
	}
	return permit, nil
}

func (x *exchange) send(permit upstream.Permit) *attempt.Attempt {
	x.judge.progress.Attempts++
	if permitted := x.judge.tracker.Terms().Permitted; permitted != nil {
		permitted()
	}
	return x.sender.Send(attempt.Order{
		Request: x.req, Permit: permit, TLS: x.route.TLS, Vacant: x.route.Proxied.Vacant,
		Cutoff: x.judge.deadline, Hedger: x.hedging.begin(x.req, x.route.want(x.req)),
	})
}

// report returns d as it stands once the controls have heard of a.
func (x *exchange) report(a *attempt.Attempt, d policy.Decision) policy.Decision {
	h := hearing{&x.judge, x.req, &x.route, a}
	d = h.obey(d, x.account.Report(&a.Permit, h.result(d)))
	if d.Reason == policy.Success {
		x.hedging.succeeded(a)
	} else {
		x.outcome.Failure = failureOf(a, x.route.Upstream)
	}
	return d
}

// plan asks all that can refuse a retry, while a's response is still whole, and reserves what the retry needs.
func (x *exchange) plan(a *attempt.Attempt, d policy.Decision) ([]option, policy.Decision) {
	if !onlyTimeIsLeft(d) || a.Overdue {
		return nil, d
	}
	d.Reason = x.route.forbidsRetry(x.judge.tracker.Terms(), x.account.IsMoving())
	if d.Reason != "" {
		return nil, d
	}
	now, latest := time.Now(), x.judge.latestWaitEnd(x.req)
	x.visits = x.visits.with(visitOf(a, d, x.route.Upstream, x.sender.Made, now))
	var options []option
	for _, address := range x.route.reachable(x.req, a.Response) {
		v := x.visits.to(address)
		backoff := d.WithHint(max(0, v.notBefore.Sub(now))).Wait.Nominal
		options = append(options, option{visit: v, forecast: x.account.Forecast(x.route.placeAt(address), backoff, latest)})
	}
	ranked, stop := choose(d, options, now, x.judge.impatient(a, d))
	for i, best := range ranked {
		if !x.account.Reserve(best.upstream, best.forecast) {
			continue
		}
		if !x.sender.Upload.Rewind() {
			return nil, policy.Decision{Reason: policy.NotReplayable}
		}
		return ranked[i:], best.decision
	}
	return nil, stop
}

// discard is the point of no return. It returns when the retry is due.
func (x *exchange) discard(a *attempt.Attempt, d policy.Decision) (due time.Time) {
	wait, began := x.route.draw(d.Wait), time.Now()
	x.account.Sleep(wait)
	x.outcome.Retries++
	x.judge.tracker.Retrying()
	if hook := x.config.Hooks.Retry; hook != nil {
		hook(Retry{x.req, x.sender.Made, x.outcome.Failure, d.Policy, wait, d.Hint > 0 && d.Hint == d.Wait.Nominal})
	}
	x.readAhead()
	limit := 100 * time.Millisecond
	if latest := x.judge.latestWaitEnd(x.req); !latest.IsZero() {
		limit = min(limit, max(wait, time.Until(latest)/2))
	}
	a.Drain(x.req.Context(), limit)
	a.Drop()
	x.noteWait(began)
	return began.Add(wait)
}

func (x *exchange) readAhead() {
	if x.sender.Upload.Recorded() && x.route.ReadAhead != nil && x.route.ReadAhead(x.req) {
		x.sender.Upload.ReadAhead()
	}
}

func (x *exchange) sleep(until time.Time) *loopEnd {
	if began := time.Now(); until.After(began) {
		select {
		case <-time.After(until.Sub(began)):
		case <-x.req.Context().Done():
		case <-cmp.Or(x.route.Proxied.Stopping, context.Background()).Done():
		}
		x.noteWait(began)
	}
	return x.interruption()
}

func (x *exchange) noteWait(began time.Time) {
	waited := time.Since(began)
	x.outcome.Waited += waited
	x.judge.tracker.Terms().Patience.Spend(waited)
}

// interruption is how a wait ends if the client has left, its body has broken, or the process is stopping.
func (x *exchange) interruption() *loopEnd {
	if err := cmp.Or(x.req.Context().Err(), x.sender.Upload.Err()); err != nil {
		return canceled(err)
	}
	if x.route.stopping() {
		return x.judge.refuse(x.req, upstream.Denial{Reason: policy.Stopping, RetryAfter: time.Second})
	}
	return nil
}

// finish hands on the outcome, or the request itself if its next attempt is due elsewhere.
func (x *exchange) finish(end loopEnd) Result {
	if end.handBack {
		return Result{Handoff: newHandoff(x, end.choices)}
	}
	told := x.judge.leave(end)
	x.outcome.Refused, x.outcome.Hint = told.HeldBack, told.Hint
	if x.judge.echo && end.attempt.Kind == policy.KindStatus && end.decision.Reason != policy.Canceled {
		end.attempt.Drop()
		end = outcomeUnknown()
	}
	x.conclude(end.decision)
	result := Result{Err: end.attempt.Err}
	if o := &x.outcome; o.Attempts != 1 || o.Reason != policy.Success || o.Waited > 0 {
		result.Outcome = new(*o)
	}
	if end.attempt.Response != nil {
		result.Response = x.handOn(end.attempt)
	} else {
		end.attempt.Drop()
		x.sender.Upload.Release()
		if broken := x.sender.Upload.Err(); broken != nil && x.req.Context().Err() == nil {
			result.Err = broken
		}
	}
	if hook := x.config.Hooks.Done; hook != nil {
		hook(x.outcome)
	}
	return result
}

func (x *exchange) conclude(d policy.Decision) {
	x.account.Close(x.route.Upstream, d.Reason == policy.Success)
	o := &x.outcome
	o.Request, o.Upstream, o.Attempts = x.req, x.route.Upstream, x.sender.Made
	o.Credential, o.Moves = x.account.Credential()
	o.Reason, o.Policy, o.RuleErr = d.Reason, cmp.Or(d.Policy, x.judge.progress.Policy), d.Err
}

func (x *exchange) handOn(a *attempt.Attempt) *http.Response {
	x.sender.Upload.Seal()
	resumable := x.outcome.Reason == policy.Success && !x.config.DisableResume && x.sender.Upload.Absent() && a.Response.Body != http.NoBody
	res := a.HandOn()
	res.Request = x.req
	if resumable {
		resume.Wrap(x.req, res, x)
	}
	return res
}

// Fetch gets the rest of a download. The client has part of one upstream's response, so it stays there.
func (x *exchange) Fetch(b resume.Break) bool {
	x.req, x.route, x.hedging = b.Request, x.route.pinned(), nil
	x.judge.restart(b.Progressed)
	x.account.Reopen(x.route.Upstream, x.judge.progress.Start, b.Progressed)

	end := x.run(attempt.Broken(b.Err))
	if end.decision.Reason == policy.Success && !b.Accept(end.attempt.HandOn()) {
		end.decision.Reason = policy.NotReplayable
		if x.req.Context().Err() != nil {
			end.decision.Reason = policy.Canceled
		}
	}
	if end.decision.Reason != policy.Success {
		end.attempt.Drop()
	}
	x.conclude(end.decision)
	if hook := x.config.Hooks.Resumed; hook != nil {
		hook(x.outcome)
	}
	return end.decision.Reason == policy.Success
}
