package transport

import (
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/attempt"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream"
)

// loopEnd is how the loop returns: with an outcome, or to hand the request back.
type loopEnd struct {
	attempt  *attempt.Attempt // it has no kind if the outcome is our own
	decision policy.Decision
	hold     outcome.Hold // if a control has refused

	handBack bool
	choices  [][]string
}

func canceled(err error) *loopEnd {
	return &loopEnd{attempt: &attempt.Attempt{Err: err}, decision: policy.Decision{Reason: policy.Canceled}}
}

// refused answers a request that gets no permit. A 429 claims that nothing has happened, so it is
// given only if the request is harmless to send again.
func refused(r upstream.Denial, harmless bool) *loopEnd {
	status, message := http.StatusServiceUnavailable, "The proxy is stopping. Try again."
	switch r.Reason {
	case policy.CoolingDown, policy.NoCredential:
		status, message = http.StatusTooManyRequests, "The upstream has asked for a pause. Try again later."
	case policy.Limited:
		status, message = http.StatusTooManyRequests, "The proxy's limit on requests to the upstream has been reached. Try again later."
	case policy.BreakerOpen:
		message = "The upstream is down. Try again later."
	default:
	}
	if !harmless {
		status, message = http.StatusServiceUnavailable, message+" An earlier attempt of this request may have been carried out."
	}
	return new(ownAnswer(r.Reason, status, message, max(r.RetryAfter, time.Second)))
}

func outcomeUnknown() loopEnd {
	return ownAnswer(policy.OutcomeUnknown, http.StatusBadGateway,
		"An attempt failed in a way that left its outcome open, and the upstream refused the next, perhaps because the first went through. Check before you repeat it.", 0)
}

func ownAnswer(reason policy.Reason, status int, message string, retryAfter time.Duration) loopEnd {
	answer := outcome.Refusal{Status: status, Type: string(reason), Message: message, RetryAfter: retryAfter}
	return loopEnd{attempt: &attempt.Attempt{Response: answer.Response()}, decision: policy.Decision{Reason: reason, Hint: retryAfter}}
}
