package queue

import (
	"cmp"
	"net/http"
	"net/url"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/progress"
	"github.com/caddy-retry/caddy-retry/internal/queue/decision"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/policy"
)

// verdict is what an outcome makes of a delivery.
type verdict struct {
	state  State
	due    time.Time     // if it is pending
	hold   string        // if it is pending, and waits with others
	reason policy.Reason // if it has ended

	attempt *Attempt      // nil if nothing was sent
	failed  bool          // an attempt was made and has failed; one that a stop cut off has not
	hint    time.Duration // how long its answer asks to wait
	policy  string
	start   time.Time // zero if neither that nor the policy has changed
}

func judge(policies *policy.Set, d *Delivery, request *Request, o Outcome, began, now time.Time) verdict {
	if o.Fatal != "" {
		return verdict{state: Dead, reason: o.Fatal, attempt: entryFor(d, o, began, now), failed: true}
	}
	start := cmp.Or(d.Start, began.UTC())
	sequence := policies.Restore(progress.Progress{Policy: d.Policy, Attempts: d.Attempts, Start: start})
	f := failure(request, o)
	f.Attempt, f.Start, f.Now = d.Attempts, start, now
	next := decision.For(policies, &sequence, f, func() { f.Inspect(replay.Open(o.Response.Content), policy.DefaultInspectLimit) })
	next = decision.AtLeast(next, &sequence, o.Hint)
	v := verdict{state: Dead, reason: next.Reason, policy: sequence.Policy(), start: start}
	v.attempt, v.failed, v.hint = entryFor(d, o, began, now), next.Reason != policy.Success, hintIn(next, &sequence, o)
	switch next.Reason {
	case "":
		v.state, v.due = Pending, now.Add(next.Wait.Draw()+time.Millisecond-1).Truncate(time.Millisecond) // A due time is stored in milliseconds.
	case policy.Success:
		v.state = Delivered
	default:
	}
	return v
}

// hintIn is the wait that a failure asks for, also if this delivery has no attempt left. An answer that no
// policy retries asks for none, whatever its headers say about the upstream's limits.
func hintIn(next policy.Decision, sequence *policy.Sequence, o Outcome) time.Duration {
	if !outcome.Matched(next.Reason) {
		return 0
	}
	return min(max(next.Hint, o.Hint), sequence.MaxRetryAfter())
}

// judgeHeld is for a request that was not sent. That uses no attempt and starts no clock, but it stops none either.
func judgeHeld(policies *policy.Set, d *Delivery, h *outcome.Hold, now time.Time) verdict {
	if _, allowed := d.limits(policies); !d.Start.IsZero() && now.Sub(d.Start) > allowed {
		return verdict{state: Dead, reason: policy.TimeExhausted}
	}
	v := verdict{state: Pending, due: d.NextAttemptAt, hold: holdID(h)}
	if h.Ready == nil && v.hold == d.hold { // Those behind it may fare better.
		v.due = now
	}
	return v
}

func (d *Delivery) limits(policies *policy.Set) (attempts int, elapsed time.Duration) {
	sequence := policies.Restore(progress.Progress{Policy: d.Policy})
	return sequence.Limits()
}

func entryFor(d *Delivery, o Outcome, began, now time.Time) *Attempt {
	entry := &Attempt{Number: d.Attempts, At: began.UTC().Round(time.Millisecond), DurationMS: now.Sub(began).Milliseconds()}
	if o.Response != nil {
		entry.Status = o.Response.Status
	} else {
		entry.Error = o.Describe()
	}
	return entry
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
