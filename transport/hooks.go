package transport

import (
	"context"
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Hooks report what a transport does. Each is optional, must be quick, and may run for many requests at once.
type Hooks struct {
	// Attempt returns ctx with values added for one attempt, or nil to add none. Attempts are numbered from 1.
	Attempt func(ctx context.Context, number int) context.Context
	// Retry runs before each wait.
	Retry func(Retry)
	// Done runs once for each request, when it commits.
	Done func(Outcome)
	// Resumed runs after each break in a download that could be resumed. The reason is success if it goes on.
	Resumed func(Outcome)
	// Buffered reports changes in the bytes that recorded and held bodies take up.
	Buffered func(memory, disk int64)
	// SpillFailed says why a body could not be kept on disk. Its request goes on, but is not repeated.
	SpillFailed func(error)
	// Deprecated: It is for this module's own use.
	Controls load.Listener
}

// Failure is how an attempt failed. The text of Err may quote the request or the upstream.
type Failure struct {
	Upstream string
	Kind     policy.Kind
	Status   int   // for the kind status
	Err      error // for the others

	Credential string // the name of the transport's own key, if the attempt had one
}

// Retry is a failure that another attempt will follow.
type Retry struct {
	Request *http.Request
	Attempt int
	Failure Failure
	Policy  string
	Wait    time.Duration
	Hinted  bool // the server's hint, not the backoff, set Wait
}

// Outcome is how a request ended.
type Outcome struct {
	Request  *http.Request
	Upstream string // of the last attempt
	Attempts int
	Waited   time.Duration // in backoff and for permits

	Reason  policy.Reason
	Policy  string        // the chosen policy, or the deny or broken rule that stopped the retries
	RuleErr error         // for the reason rule_error
	Refused bool          // the response is the transport's own, because the request could not be sent in time
	Hint    time.Duration // how long the failed response that was handed on asks its client to wait

	// Failure is the latest one, even if a later attempt succeeded. Its Kind is empty if there was none.
	Failure  Failure
	Retries  int
	Hedges   int
	HedgeWon bool

	Credential string // the name of the transport's own key that was used last, if any
	Moves      int    // the retries that only went to another key or token
}
