package transport

import (
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/attempt"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream"
)

// evidenceOf is a judged attempt as the handlers around the transport see it.
func evidenceOf(a *attempt.Attempt, d policy.Decision) outcome.Evidence {
	return outcome.Evidence{Delivery: a.Delivery, Status: a.Status(), Meaning: outcome.MeaningOf(d, a.Status(), a.BeforeContent)}
}

// resultOf is a judged attempt as the upstream's controls see it.
func resultOf(a *attempt.Attempt, d policy.Decision) upstream.AttemptResult {
	r := upstream.AttemptResult{Delivery: a.Delivery, Status: a.Status(), TimedOut: a.Kind == policy.KindTimeout, Last: d.Reason == policy.AttemptsExhausted}
	r.Credential = credential.Answer{
		Served: d.Reason == policy.Success, MayHaveRun: evidenceOf(a, d).Level(outcome.DefaultRefusals) == outcome.MayHaveRun,
		Fault: d.Credential, Hint: d.Hint, Denied: d.Reason == policy.Denied,
	}
	r.Matched = onlyTimeIsLeft(d) || r.Last || d.Reason == policy.NotIdempotent || d.Reason == policy.NotReplayable
	// The hint of a 202 or a redirect concerns only its own request.
	if r.Status == http.StatusTooManyRequests || r.Status == http.StatusServiceUnavailable ||
		outcome.Matched(d.Reason) && (r.Status == http.StatusOK || r.Status >= http.StatusBadRequest) {
		r.Hint, r.Rejected = d.Hint, d.Hint > 0 || r.Status == http.StatusTooManyRequests && d.Reason != policy.Denied
	}
	return r
}

// failureOf is a failed attempt as the hooks see it.
func failureOf(a *attempt.Attempt, address string) Failure {
	f := Failure{Upstream: address, Kind: a.Kind, Status: a.Status(), Err: a.Err}
	if g := a.Permit.Credential; g != nil {
		f.Credential = g.Name
	}
	return f
}

// visitOf is a failed attempt as the choice of an upstream sees it.
func visitOf(a *attempt.Attempt, d policy.Decision, address string, number int, now time.Time) visit {
	return visit{
		upstream: address, attempt: number, down: a.Delivery == wire.Unreached && a.Kind != policy.KindReset,
		notBefore: now.Add(d.Hint), tooLong: d.WithHint(d.Hint).Reason != "",
	}
}
