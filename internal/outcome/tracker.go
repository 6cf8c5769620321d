package outcome

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Terms are what a handler asks of the proxies inside it, and of those in other handlers inside it.
// The zero value asks nothing.
type Terms struct {
	// OneAttempt leaves all retrying to the handler. Load controls still apply.
	OneAttempt bool
	// KeyIgnored says that an idempotency key does not make the request safe to repeat.
	KeyIgnored bool
	// NoResend keeps net/http from sending the request again by itself, under a plain reverse_proxy.
	NoResend bool
	// NoWait has a request refused where it would wait for a permit or a target. The ending then names the [Hold].
	NoWait bool
	// Permitted, if set, is called when a transport's controls have let an attempt pass.
	Permitted func()
	// Elsewhere, if set, reports whether the handler has another place for the request now.
	// While it has, a transport waits neither for a hint nor for a permit.
	Elsewhere func() bool
	// TakesOver, if set, has the last word before a wait that follows a failure. It reports whether the handler
	// would take the request on if the transport ended it now, with its latest attempt, which is of this kind.
	TakesOver func(policy.Kind) bool
	// Patience, if set, bounds all backoffs and waits for a permit, and is told of each.
	Patience *Patience
	// Body is the handler's recording of the request's body, which a transport need not store again.
	Body replay.Lender
	// KeyTrail, if set, carries a pool's choice of key from one of the handler's attempts to the next.
	KeyTrail *KeyTrail
}

// Ending describes the response or the error with which a request ended.
type Ending struct {
	// Kind is that of the attempt which it came from. It is empty if it is the proxy's own.
	Kind policy.Kind
	// HeldBack says that it is a refusal of the proxy's own, which a later try may not meet. Hold is what has refused.
	HeldBack bool
	Hold     Hold
	// Reason is why a transport made no more attempts. It is empty if none took part.
	Reason policy.Reason
	// Hint is how long the response asks to wait, if a transport has read it or the proxy has set it.
	Hint time.Duration
}

// Matched reports whether a transport that ended for this reason had a failure that one of its policies retries.
func Matched(reason policy.Reason) bool {
	switch reason {
	case policy.Success, policy.NoMatch, policy.Denied, policy.PolicyMismatch, policy.RuleError, policy.Canceled:
		return false
	default:
		return true
	}
}

// Hold is something of the proxy's own that keeps requests from being sent.
type Hold struct {
	// ID is the same for all the requests that it holds for one reason, on any instance.
	ID string
	// Ready, if set, reports whether a request might pass now. If not, turn is the least time until one could,
	// or 0 if no clock can tell, and wake is nudged if it gives way before that.
	Ready func(wake chan<- struct{}) (free bool, turn time.Duration)
}

// Report is what has become of a request, as one handler sees it.
type Report struct {
	Level Level
	// Concluded is the level without the attempts whose end was not seen, such as that of a forward_auth.
	Concluded Level
	Ending
	// Ended is false if nothing has ended the request since its latest attempt. Then there is no Ending.
	Ended bool
	// Last is the attempt that the ending came from, if it came from one.
	Last Evidence
	// Replaced says that the routes have put a status of their own in place of that attempt's.
	Replaced bool
}

// Tracker follows one request through a handler's routes, or through a transport. What it is told also
// reaches the trackers around it. It is safe for concurrent use, and a nil one ignores what it is told.
type Tracker struct {
	outer    *Tracker
	terms    Terms
	refusals []policy.StatusRange

	mu      sync.Mutex
	earlier levels // of the attempts before the last
	report  Report
	pending bool // the last attempt has connected, and not been concluded
	inner   int  // trackers that are open inside this one
}

type levels struct{ highest, concluded Level }

type trackerKey struct{}

// From returns the tracker of the innermost handler, or nil.
func From(ctx context.Context) *Tracker {
	t, _ := ctx.Value(trackerKey{}).(*Tracker)
	return t
}

// With returns a context in which t is the innermost tracker.
func With(ctx context.Context, t *Tracker) context.Context {
	return context.WithValue(ctx, trackerKey{}, t)
}

// Open starts t inside the tracker of ctx, whose terms it inherits. It does not inherit refusals. Close must follow.
func (t *Tracker) Open(ctx context.Context, terms Terms, refusals []policy.StatusRange) {
	t.outer = From(ctx)
	if t.outer != nil {
		outer := t.outer.terms
		terms.OneAttempt = terms.OneAttempt || outer.OneAttempt
		terms.KeyIgnored = terms.KeyIgnored || outer.KeyIgnored
		terms.NoResend = terms.NoResend || outer.NoResend
		terms.NoWait = terms.NoWait || outer.NoWait
		if terms.Permitted == nil {
			terms.Permitted = outer.Permitted
		}
		if terms.Elsewhere == nil {
			terms.Elsewhere, terms.TakesOver = outer.Elsewhere, outer.TakesOver
		}
		if terms.Patience == nil {
			terms.Patience = outer.Patience
		}
		if terms.Body == nil {
			terms.Body = outer.Body
		}
		if terms.KeyTrail == nil {
			terms.KeyTrail = outer.KeyTrail
		}
	}
	t.terms, t.refusals, t.report.Last = terms, refusals, nothingSent
	t.outer.update(func(each *Tracker) { each.inner++ })
}

// Close says that the request has left t.
func (t *Tracker) Close() { t.outer.update(func(each *Tracker) { each.inner-- }) }

// Detach is Close for a transport, which may go on to resume a download. It keeps only the limits on retrying,
// and tells the handlers nothing more.
func (t *Tracker) Detach() {
	t.Close()
	t.outer, t.terms = nil, Terms{OneAttempt: t.terms.OneAttempt, KeyIgnored: t.terms.KeyIgnored}
}

func (t *Tracker) update(change func(*Tracker)) {
	for ; t != nil; t = t.outer {
		t.mu.Lock()
		change(t)
		t.mu.Unlock()
	}
}

// Terms returns those in force.
func (t *Tracker) Terms() Terms {
	if t == nil {
		return Terms{}
	}
	return t.terms
}

// Innermost reports that no tracker is open inside t. A connection that is made now is then a plain reverse_proxy's.
func (t *Tracker) Innermost() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.inner == 0
}

// Record adds an attempt.
func (t *Tracker) Record(e Evidence) { t.update(func(each *Tracker) { each.record(e, false) }) }

func (t *Tracker) record(e Evidence, pending bool) {
	t.earlier = t.levelsWith(t.report.Last)
	t.report, t.pending = Report{Last: e}, pending
}

func (t *Tracker) levelsWith(last Evidence) levels {
	all, level := t.earlier, last.Level(t.refusals)
	all.highest = max(all.highest, level)
	if !t.pending {
		all.concluded = max(all.concluded, level)
	}
	return all
}

// Retrying says that t repeats its latest attempt. If t took that for refused, so do the handlers around it,
// whatever their own refusals: the request has been sent again on that ground.
func (t *Tracker) Retrying() {
	if t.Report(0).Last.Level(t.refusals) == Refused {
		t.update(func(each *Tracker) { each.report.Last.Meaning = NotCarriedOut })
	}
}

// Restate gives the latest attempt a status for t alone.
func (t *Tracker) Restate(status int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.report.Last.Status = status
}

// Connected adds an attempt whose end may never be seen, as that of a forward_auth. It may have run, unless Conclude follows.
func (t *Tracker) Connected() { t.update(func(each *Tracker) { each.record(Evidence{}, true) }) }

// Conclude gives the end of the attempt that has just connected. If there is none, or e proves that
// nothing was reached and so cannot be about that connection, e is an attempt of its own.
func (t *Tracker) Conclude(e Evidence) {
	t.update(func(each *Tracker) {
		if each.pending && e.Delivery != wire.Unreached {
			each.report.Last = nothingSent
		}
		each.record(e, false)
	})
}

// End notes how the request ended. A later attempt, as at another target, takes that back.
func (t *Tracker) End(e Ending) {
	if e.Kind == "" {
		t.Record(nothingSent)
	}
	t.update(func(each *Tracker) { each.report.Ending, each.report.Ended = e, true })
}

// Report sums up. status is the one that the routes have given, or 0. A route may have put it in place of an
// upstream's failure, as replace_status does, and then it is the one that counts.
func (t *Tracker) Report(status int) Report {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.report
	if status != 0 && r.Last.Status >= http.StatusMultipleChoices {
		r.Last.Status, r.Replaced = status, status != r.Last.Status
	}
	all := t.levelsWith(r.Last)
	r.Level, r.Concluded = all.highest, all.concluded
	return r
}
