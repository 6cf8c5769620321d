package upstream

import (
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
)

// Permit allows one attempt. The zero value is that of an attempt which no control concerns.
type Permit struct {
	Credential *credential.Grant // nil if the attempt goes with the caller's own

	address string
	hedge   bool // the hedge quota has paid for it, not the budget
	strain  strainWatch
	passes  []pass
}

// HoldsSlot reports that others may be waiting for the attempt to end.
func (p *Permit) HoldsSlot() bool {
	return slices.ContainsFunc(p.passes, func(each pass) bool { return each.control.holdsSlot() })
}

// Release must be called once, from any goroutine, when the attempt is over. That may be before its report.
func (p *Permit) Release() {
	for _, each := range p.passes {
		if each.ticket.Probe || each.control.holdsSlot() {
			each.gate.End(each.ticket)
		}
	}
}

// pass is a ticket from one control's gate.
type pass struct {
	control Control
	gate    *gate.Gate
	ticket  gate.Ticket
}

func (p pass) report(f gate.Feedback) gate.Effect { return p.gate.Report(p.ticket, f) }

// AttemptResult is what became of an attempt.
type AttemptResult struct {
	Delivery wire.Delivery
	Status   int           // 0 after an error
	Rejected bool          // the answer may speak of a limit for the whole upstream
	Hint     time.Duration // of a rejection; a 429 may have none
	Matched  bool          // a policy retries this kind of failure, if not for this request
	TimedOut bool
	Last     bool // the request has used up its attempts

	Credential credential.Answer
	moved      bool // the request goes on to another credential, so the answer was only about this one
}
