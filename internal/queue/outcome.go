package queue

import (
	"strings"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Outcome is what came of an attempt: a response, or else an error of some kind.
type Outcome struct {
	Response *store.Response
	// Excerpt, if set, is the start of the response. It is kept for operators until the next one comes.
	Excerpt *store.Response
	Kind    policy.Kind // empty for an error of the engine's own
	Err     error
	// Hint is the wait that a transport found in the answer, which Response may not show.
	Hint time.Duration
	// Hold, if set, is what of the proxy's own kept the request from being sent. Then it was no attempt.
	Hold *outcome.Hold
	// Fatal, if set, is why no attempt can work, whatever the policies say.
	Fatal policy.Reason
	// Release, if set, is called once the response is no longer needed.
	Release func()
	// Unsent is set by the engine for an outcome that was no attempt, for whatever reason.
	Unsent bool
	// Paused is set by the engine if the attempt has paused its group, and says why.
	Paused policy.Reason
}

// Describe names the failure of an attempt that got no response. It leaves out the text of an error that
// is not known to be the network's, as that may quote a request or a response.
func (o Outcome) Describe() string {
	if o.Kind == policy.KindOther || o.Err == nil {
		return string(o.Kind)
	}
	text := o.Err.Error()
	text = strings.ToValidUTF8(text[:min(len(text), 200)], "?")
	if o.Kind == "" {
		return text
	}
	return string(o.Kind) + ": " + text
}
