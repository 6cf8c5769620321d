package fallback

import (
	"net/http"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/policy"
)

// reason is why a request leaves a target. The set is closed.
type reason string

const (
	refused   reason = "refused"   // the answer means "not carried out"
	unreached reason = "unreached" // nothing was sent
	heldBack  reason = "held_back" // a load control of the target's transport sent nothing
	badStatus reason = "status"    // one of those in the option status
	broken    reason = "error"     // any other transport error
	noContent reason = "stream"    // an event stream failed before its first content
)

var reasons = []reason{refused, unreached, heldBack, badStatus, broken, noContent}

// reasonToLeave is empty for an answer that is the client's to have. It takes the status that a target wrote or,
// if failed is set, the one that its error stands for.
func (h *Handler) reasonToLeave(r outcome.Report, status int, failed bool) reason {
	unanswered := failed && r.Kind != policy.KindStatus && r.Last.Status == 0
	// The errors of a proxy have these statuses. Others are a handler's own.
	broke := unanswered && (status == http.StatusBadGateway || status == http.StatusGatewayTimeout)
	switch {
	case r.HeldBack:
		return heldBack
	case unanswered && r.Level <= outcome.Refused:
		return unreached
	case r.Last.Meaning == outcome.NotCarriedOut, !broke && policy.HasStatus(h.values.Refusals, status):
		return refused
	case r.Last.Meaning == outcome.NoContent:
		return noContent
	case broke:
		return broken
	case policy.HasStatus(h.values.Status, status):
		return badStatus
	}
	return ""
}
