package fallback

import (
	"net/http"
	"time"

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
	byPolicy  reason = "policy"    // a failure that only a policy of the transport knows, such as an error inside a 200
	badBody   reason = "body"      // the target's json_set cannot change the body, so the request was never there
)

var reasons = []reason{refused, unreached, heldBack, badStatus, broken, noContent, byPolicy, badBody}

// failure is how a target has failed a request. The zero value is none.
type failure struct {
	why        reason
	hint       time.Duration
	throttled  bool // the upstream has asked this request to slow down
	passedOver bool // the target would have let the request wait at a load control, had no other been free
}

// failureOf describes a target's outcome. othersFree says that the target was told of a free one.
func (h *Handler) failureOf(r outcome.Report, status int, failed, othersFree bool) failure {
	f := failure{why: h.reasonToLeave(r, status, failed), hint: r.Hint}
	if f.why == "" || f.why == byPolicy { // The transport has waited out such a hint as often as its policy allows.
		return failure{why: f.why}
	}
	atControl := f.why == heldBack || r.Reason == policy.Limited || r.Reason == policy.CoolingDown || r.Reason == policy.BreakerOpen
	f.passedOver = othersFree && atControl && (f.why == heldBack || f.hint == 0)
	f.throttled = f.why != heldBack && (f.hint > 0 || status == http.StatusTooManyRequests && r.Reason != policy.Denied)
	return f
}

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
	case r.Reason != "" && outcome.Matched(r.Reason) && !r.Replaced && !optionsDecide(status):
		return byPolicy
	}
	return ""
}

// optionsDecide reports a status that the default options move on. If these do not, the user has chosen so.
func optionsDecide(status int) bool {
	return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
}
