package transport

import (
	"cmp"
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/progress"
	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/attempt"
	"github.com/caddy-retry/caddy-retry/transport/internal/lookahead"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream"
)

// judge applies the policies and the clocks to the attempts of one request, and records what they showed.
type judge struct {
	config  *Config
	upload  *attempt.Upload
	quota   lookahead.Quota
	hold    int64 // the size up to which a response is read whole
	tracker outcome.Tracker

	progress progress.Progress
	deadline time.Time // from TotalTimeout, or zero

	doubt bool          // an attempt may have gone through, with no answer to say so
	echo  bool          // the latest response may refuse only because that attempt went through
	hint  time.Duration // of the latest attempt

	earlierPolicy string // the chosen one, before the latest attempt was judged
	misleading    bool   // the latest response is a dead key's, while a live one has only asked the request to wait
}

func (j *judge) start(now time.Time) {
	j.progress.Start = now
	if j.config.TotalTimeout > 0 {
		j.deadline = now.Add(j.config.TotalTimeout)
	}
}

// restart sets the clocks going again at a break in a download, whose rest is never held.
func (j *judge) restart(countAgain bool) {
	j.start(time.Now())
	j.hold = 0
	if countAgain {
		j.progress.Attempts = 1
	}
}

// decide says what follows a. It may look into the body, and a held body that breaks turns a into a failure.
func (j *judge) decide(req *http.Request, address string, a *attempt.Attempt) policy.Decision {
	j.earlierPolicy = j.progress.Policy
	if j.config.Stream.covers(req, a, j.upload) {
		return j.decideStream(req, address, a)
	}
	d := j.ask(req, address, a, &j.progress)
	final := d.Reason == policy.Success || d.Reason == policy.NoMatch
	// The rest of an upload may be waiting for the start of the response.
	if final && j.hold > 0 && j.upload.Arrived() && !a.Hold(req.Context(), j.hold, j.quota) {
		d = j.ask(req, address, a, &j.progress)
	}
	j.record(a, d)
	return d
}

// decideStream holds an event stream first. One that has to be handed on without content is a success.
func (j *judge) decideStream(req *http.Request, address string, a *attempt.Attempt) policy.Decision {
	d, f := policy.Decision{Reason: policy.Success}, j.failure(req, address, a, &j.progress)
	switch {
	case !j.config.Stream.await(a, f, j.config):
	case a.Response == nil:
		d = j.ask(req, address, a, &j.progress)
	default:
		d = j.put(f, a, &j.progress)
	}
	j.record(a, d)
	return d
}

// ask puts a to the policies, and keeps their choice in p.
func (j *judge) ask(req *http.Request, address string, a *attempt.Attempt, p *progress.Progress) policy.Decision {
	switch {
	case a.Response != nil && !j.config.Policies.MayFail(a.Response.StatusCode):
		return policy.Decision{Reason: policy.Success}
	case a.Overdue:
		return policy.Decision{Reason: policy.TimeExhausted}
	}
	return j.put(j.failure(req, address, a, p), a, p)
}

func (j *judge) failure(req *http.Request, address string, a *attempt.Attempt, p *progress.Progress) *policy.Failure {
	return &policy.Failure{
		Request: req, Upstream: address, Attempt: p.Attempts, Start: p.Start, Now: time.Now(),
		Kind: a.Kind, Response: a.Response, Err: a.Err, BeforeContent: a.BeforeContent,
		Unprocessed: a.Delivery != wire.MaybeProcessed, KeyIgnored: j.tracker.Terms().KeyIgnored, AfterDoubt: j.doubt,
	}
}

// put asks the policies about f, and reads the start of the body if a rule needs that.
func (j *judge) put(f *policy.Failure, a *attempt.Attempt, p *progress.Progress) policy.Decision {
	req, sequence := f.Request, j.config.Policies.Restore(*p)
	for {
		f.Now, f.Canceled, f.BodyLost = time.Now(), req.Context().Err() != nil || j.upload.Err() != nil, j.upload.Lost()
		f.Deadline = attempt.Earlier(j.hardDeadline(req), j.endOfPatience(f.Now))
		if d := sequence.Decide(f); !d.NeedsBody {
			p.Policy = sequence.Policy()
			return d
		}
		f.Inspect(a.Peek(req.Context(), attempt.Earlier(f.Now.Add(j.config.InspectTimeout), j.deadline)), j.config.InspectLimit)
	}
}

// record tells the handlers around the transport what a showed.
func (j *judge) record(a *attempt.Attempt, d policy.Decision) {
	seen := evidenceOf(a, d)
	j.tracker.Record(seen)
	j.doubt, j.echo, j.hint = j.doubt || seen.LeavesDoubt(), d.Echo, d.Hint
}

// idempotent reports whether req is safe to repeat after any failure.
func (j *judge) idempotent(req *http.Request) bool {
	if j.tracker.Terms().KeyIgnored {
		req = &http.Request{Method: req.Method}
	}
	return j.config.Policies.Idempotent(req)
}

func (j *judge) refuse(req *http.Request, r upstream.Denial) *loopEnd {
	return refused(r, j.tracker.Report(0).Level <= outcome.Refused || j.idempotent(req))
}

// impatient reports that a handler around the transport has a better place for the request than a wait
// after a, and is able to take it there.
func (j *judge) impatient(a *attempt.Attempt, d policy.Decision) bool {
	if takesOver := j.tracker.Terms().TakesOver; takesOver != nil {
		return (d.Hint > 0 || j.hasElsewhere()) && takesOver(a.Kind)
	}
	return j.hasElsewhere()
}

func (j *judge) hasElsewhere() bool {
	elsewhere := j.tracker.Terms().Elsewhere
	return elsewhere != nil && elsewhere()
}

// commit ends a request with a. If that reached nobody and the breaker will not hold the request, a refusal says more than the error.
func (j *judge) commit(req *http.Request, a *attempt.Attempt, d policy.Decision) loopEnd {
	if d.Reason == policy.BreakerOpen && a.Delivery == wire.Unreached {
		a.Drop()
		return *j.refuse(req, upstream.Denial{Reason: d.Reason})
	}
	if j.misleading {
		a.Drop()
		end := *j.refuse(req, upstream.Denial{Reason: policy.NoCredential, RetryAfter: j.hint})
		end.attempt.Kind = policy.KindStatus // It stands for the live key's 429.
		return end
	}
	return loopEnd{attempt: a, decision: d}
}

// leave tells the handlers around the transport how the request has ended, and returns that.
func (j *judge) leave(end loopEnd) outcome.Ending {
	a := end.attempt
	e := outcome.Ending{Kind: a.Kind, HeldBack: a.Kind == "" && a.Response != nil, Reason: end.decision.Reason, Hint: end.decision.Hint}
	if e.HeldBack {
		e.Hold = end.hold
		e.Hold.ID = cmp.Or(e.Hold.ID, string(e.Reason))
	}
	if a.Kind == policy.KindStatus {
		e.Hint = j.hint
	}
	j.tracker.End(e)
	j.tracker.Detach()
	return e
}

// hardDeadline is when attempts and waits end, or zero.
func (j *judge) hardDeadline(req *http.Request) time.Time {
	callers, _ := req.Context().Deadline()
	return attempt.Earlier(j.deadline, callers)
}

func (j *judge) limits() (attempts int, elapsed time.Duration) {
	sequence := j.config.Policies.Restore(j.progress)
	return sequence.Limits()
}

// latestStart is the last moment at which another attempt may start, or zero.
func (j *judge) latestStart(req *http.Request) time.Time {
	const century = 100 * 365 * 24 * time.Hour
	if _, elapsed := j.limits(); elapsed < century {
		return attempt.Earlier(j.hardDeadline(req), j.progress.Start.Add(elapsed))
	}
	return j.hardDeadline(req)
}

// latestWaitEnd is latestStart for an attempt that has to wait first.
func (j *judge) latestWaitEnd(req *http.Request) time.Time {
	return attempt.Earlier(j.latestStart(req), j.endOfPatience(time.Now()))
}

// endOfPatience is the first moment that is too late for a wait which begins now, by the terms of a handler around
// the transport. It is zero if there are none.
func (j *judge) endOfPatience(now time.Time) time.Time {
	if patience := j.tracker.Terms().Patience; patience != nil {
		return now.Add(patience.Left()).Add(time.Nanosecond)
	}
	return time.Time{}
}

// onlyTimeIsLeft reports a decision to retry, or a stop that is due only to timing, which may be better at another upstream.
func onlyTimeIsLeft(d policy.Decision) bool {
	return d.Reason == "" || d.Reason == policy.RetryAfterTooLong || d.Reason == policy.TimeExhausted
}
