package policy

// Reason says why a sequence of attempts ended. The set is closed.
type Reason string

// The reasons, as they appear in logs, metrics and placeholders.
const (
	Success           Reason = "success"              // the last attempt was not a failure
	NoMatch           Reason = "no_match"             // no policy matched the first failure
	Denied            Reason = "denied"               // a deny matched, or the upstream forbade a retry
	PolicyMismatch    Reason = "policy_mismatch"      // a later failure did not match the chosen policy
	RuleError         Reason = "rule_error"           // a rule could not be evaluated
	NotIdempotent     Reason = "not_idempotent"       // the request is not safe to repeat
	NotReplayable     Reason = "not_replayable"       // a body cannot be reproduced exactly
	AttemptsExhausted Reason = "attempts_exhausted"   // max_attempts was reached
	TimeExhausted     Reason = "time_exhausted"       // no time is left for the wait or the attempt
	RetryAfterTooLong Reason = "retry_after_too_long" // the server's hint exceeds max_retry_after
	BudgetExhausted   Reason = "budget_exhausted"     // the upstream's retry budget is spent
	Throttled         Reason = "throttled"            // too many retries after a 429 have failed at the upstream
	CoolingDown       Reason = "cooling_down"         // the upstream's cool-down outlasts the request
	BreakerOpen       Reason = "breaker_open"         // the upstream stays down for longer than the request can be held
	Limited           Reason = "limited"              // a stated limit has no room for the request in time
	NoCredential      Reason = "no_credential"        // no key or token is left that the request could go with now
	OutcomeUnknown    Reason = "outcome_unknown"      // a refusal may be the echo of an earlier attempt that went through
	Disabled          Reason = "disabled"             // an operator has switched retries off
	Stopping          Reason = "stopping"             // the process is about to end
	Canceled          Reason = "canceled"             // the client left, or its body could not be read
)
