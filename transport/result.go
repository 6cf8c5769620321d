package transport

import (
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/attempt"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream"
)

// resultOf is a judged attempt as the upstream's controls see it.
func resultOf(a *attempt.Attempt, d policy.Decision) upstream.AttemptResult {
	r := upstream.AttemptResult{Delivery: a.Delivery, Status: a.Status(), TimedOut: a.Kind == policy.KindTimeout, Last: d.Reason == policy.AttemptsExhausted}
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
	return Failure{Upstream: address, Kind: a.Kind, Status: a.Status(), Err: a.Err}
}

// visitOf is a failed attempt as the choice of an upstream sees it.
func visitOf(a *attempt.Attempt, d policy.Decision, address string, number int, now time.Time) visit {
	return visit{
		upstream: address, attempt: number, down: a.Delivery == wire.Unreached && a.Kind != policy.KindReset,
		notBefore: now.Add(d.Hint), tooLong: d.WithHint(d.Hint).Reason != "",
	}
}
