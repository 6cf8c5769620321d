package queue

import (
	"bytes"
	"cmp"
	"net/http"
	"net/url"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/progress"
	"github.com/caddy-retry/caddy-retry/internal/queue/decision"
	"github.com/caddy-retry/caddy-retry/policy"
)

// verdict is what an outcome makes of a delivery.
type verdict struct {
	state  State
	due    time.Time     // if it is pending
	reason policy.Reason // if it has ended

	attempt *Attempt // nil if nothing was sent
	policy  string
	start   time.Time // zero if neither that nor the policy has changed
}

func judge(policies *policy.Set, d *Delivery, request *Request, o Outcome, began, now time.Time) verdict {
	start := cmp.Or(d.Start, began.UTC())
	sequence := policies.Restore(progress.Progress{Policy: d.Policy, Attempts: d.Attempts, Start: start})
	f := failure(request, o)
	f.Attempt, f.Start, f.Now = d.Attempts, start, now
	if o.HeldBack {
		const longest = time.Minute // the control may open sooner than it said
		v := verdict{state: Pending, due: now.Add(min(max(f.Hint(), o.Hint, 250*time.Millisecond), longest)), policy: d.Policy, start: start}
		if _, allowed := sequence.Limits(); now.Sub(start) > allowed {
			v.state, v.reason = Dead, policy.TimeExhausted
		}
		return v
	}

	next := decision.For(policies, &sequence, f, func() { f.Inspect(bytes.NewReader(o.Response.Body), policy.DefaultInspectLimit) })
	next = decision.AtLeast(next, &sequence, o.Hint)
	v := verdict{state: Dead, reason: next.Reason, policy: sequence.Policy(), start: start}
	v.attempt = &Attempt{Number: d.Attempts, At: began.UTC().Round(time.Millisecond), DurationMS: now.Sub(began).Milliseconds()}
	if o.Response != nil {
		v.attempt.Status = o.Response.Status
	} else {
		v.attempt.Error = o.Describe()
	}
	switch next.Reason {
	case "":
		v.state, v.due = Pending, now.Add(next.Wait.Draw())
	case policy.Success:
		v.state = Delivered
	default:
	}
	return v
}

func failure(request *Request, o Outcome) *policy.Failure {
	target, err := url.ParseRequestURI(request.URI)
	if err != nil {
		target = new(url.URL)
	}
	f := &policy.Failure{
		Request: &http.Request{Method: request.Method, Host: request.Host, URL: target, Header: request.Header},
		Kind:    o.Kind, Err: o.Err,
	}
	if o.Response != nil {
		f.Kind, f.Response = policy.KindStatus, &http.Response{StatusCode: o.Response.Status, Header: o.Response.Header}
	}
	return f
}
