// Package decision is how a queue decides. It stands apart so that explain-retry needs no store.
package decision

import (
	"time"

	"github.com/caddy-retry/caddy-retry/policy"
)

// For says what follows f. It differs from a transport's decision because no client is waiting:
// any failure that some policy matches is retried, a long hint is shortened, and only a 2xx is a success.
// The request must have its Idempotency-Key. inspect is called if a rule needs the response's body.
func For(policies *policy.Set, sequence *policy.Sequence, f *policy.Failure, inspect func()) policy.Decision {
	decide := func(s *policy.Sequence) policy.Decision {
		d := s.Decide(f)
		if d.NeedsBody {
			inspect()
			d = s.Decide(f)
		}
		return d
	}
	d := decide(sequence)
	if d.Reason == policy.PolicyMismatch {
		*sequence = policies.Begin()
		d = decide(sequence)
	}
	switch {
	case d.Reason == policy.RetryAfterTooLong:
		return d.WithHint(sequence.MaxRetryAfter())
	case d.Reason == policy.Success && f.Response.StatusCode/100 != 2:
		d.Reason = policy.NoMatch
	}
	return d
}

// AtLeast makes a hint that the policies did not see a floor on the wait of a retry, within max_retry_after.
func AtLeast(d policy.Decision, sequence *policy.Sequence, hint time.Duration) policy.Decision {
	if d.Reason != "" || hint <= d.Hint {
		return d
	}
	return d.WithHint(min(hint, sequence.MaxRetryAfter()))
}
