// Package outcome answers the question that decides every repeat, move and freed key: may this request
// have been carried out?
//
// Whoever sees the end of an attempt records the [Evidence] in a [Tracker]. Each handler around the
// attempt has a tracker of its own, which turns that evidence into a [Level] by the handler's own refusals.
package outcome

import (
	"net/http"

	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Level is how far a request may have got. A request's level is the highest of its attempts'.
type Level int

// The levels, from the lowest.
const (
	NotSent             Level = iota // It reached no upstream.
	Refused                          // An upstream turned it away without acting on it.
	FailedBeforeContent              // An event stream failed before any content, which `stream` declares safe to repeat.
	MayHaveRun                       // Nothing proves that it was not carried out.
)

// Meaning is what is known of an answer beyond its status.
type Meaning int

// The meanings.
const (
	ByStatus         Meaning = iota // Only a list of refusals can say that the request was not carried out.
	NotCarriedOut                   // A preset knows that it was not, whatever the status.
	PartlyCarriedOut                // A preset knows that this 429 came after a part had run.
	NoContent                       // The answer is an event stream that failed before its first content.
)

// Evidence is what one attempt showed. The zero value is an attempt of whose end nothing is known.
type Evidence struct {
	Delivery wire.Delivery
	Status   int // 0 if no answer came
	Meaning  Meaning
}

var nothingSent = Evidence{Delivery: wire.Unreached}

// MeaningOf reads the decision on an attempt. beforeContent says that it was an event stream that was held back.
func MeaningOf(d policy.Decision, status int, beforeContent bool) Meaning {
	switch {
	case beforeContent && d.Reason != policy.Success && d.Reason != policy.RuleError:
		return NoContent
	case d.Vouched:
		return NotCarriedOut
	case status == http.StatusTooManyRequests && !d.Refused:
		return PartlyCarriedOut
	}
	return ByStatus
}

// DefaultRefusals are those of a transport and of a queue, which have no option for them.
var DefaultRefusals = []policy.StatusRange{{Low: http.StatusTooManyRequests, High: http.StatusTooManyRequests}}

// Level classes an attempt for a handler to which the statuses in refusals mean "not carried out".
func (e Evidence) Level(refusals []policy.StatusRange) Level {
	switch {
	case e.Delivery == wire.Unreached:
		return NotSent
	case e.Delivery == wire.TurnedAway, e.Meaning == NotCarriedOut, e.Meaning == ByStatus && policy.HasStatus(refusals, e.Status):
		return Refused
	case e.Meaning == NoContent:
		return FailedBeforeContent
	}
	return MayHaveRun
}

// serverErrorsThatRefuse are the 5xx with which an upstream says that it has turned a request away.
var serverErrorsThatRefuse = []policy.StatusRange{{Low: 503, High: 503}, {Low: 529, High: 529}}

// LeavesDoubt reports an attempt that may have gone through with no answer to say so.
// An upstream may then refuse a retry only because that attempt did.
func (e Evidence) LeavesDoubt() bool {
	return (e.Status == 0 || e.Status >= http.StatusInternalServerError) && e.Level(serverErrorsThatRefuse) > Refused
}
