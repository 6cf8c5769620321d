package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/progress"
)

// Sequence is the attempts of one request. It remembers the policy that the first failure chose,
// whose settings hold from then on.
type Sequence struct {
	set    *Set
	chosen *matcher
}

// Begin starts a sequence.
func (s *Set) Begin() Sequence { return Sequence{set: s} }

// Restore goes on with a sequence that was stored between its attempts.
// If the chosen policy is no longer in the set, the next failure chooses again.
//
// Deprecated: It is for this module's own use.
func (s *Set) Restore(p progress.Progress) Sequence {
	q := s.Begin()
	if i := slices.IndexFunc(s.retries, func(m *matcher) bool { return m.name == p.Policy }); i >= 0 {
		q.chosen = s.retries[i]
	}
	return q
}

// Decision is what follows a failure: a retry after Wait, or a stop for Reason.
type Decision struct {
	// NeedsBody means that nothing is decided yet: call [Failure.Inspect] and decide again.
	NeedsBody bool

	Reason Reason // empty for a retry
	Policy string // the chosen policy, or the deny or broken rule that stopped the retries
	Err    error  // for RuleError; it quotes nothing from the request or the response

	Wait Wait
	Hint time.Duration // how long the server asked to wait, or 0
	// Refused says that the response means "not carried out". Vouched says that a preset knows
	// this of its API; otherwise it rests on the status 429 alone.
	Refused, Vouched bool
	// Echo says that the response may refuse the request only because an earlier attempt went through.
	// If no retry follows, the outcome is unknown, and the response must not pass for a refusal.
	Echo bool
	// Credential is how the response blames the transport's own credential, if the transport has any.
	Credential CredentialFault

	// When only time or the hint is left to decide, WithHint needs these.
	timing  *retrySchedule
	backoff Wait
	room    time.Duration
}

// Decide says what follows f.
func (q *Sequence) Decide(f *Failure) Decision {
	if f.Canceled {
		says := q.set.interpretHeaders(f)
		return Decision{Reason: Canceled, Policy: q.Policy(), Hint: says.hint, Refused: says.refused}
	}
	fs := q.set.factsOf(f)
	by, d := q.choose(fs)
	if d.NeedsBody || d.Reason == Success {
		return d
	}
	says, unread := q.set.interpret(fs, by)
	if unread {
		return Decision{NeedsBody: true}
	}
	d.Echo = q.set.isEcho(f)
	if q.outwaits(f, d) {
		by, d.Reason, d.Policy = q.chosen, "", q.chosen.name
	}
	d.Hint, d.Refused, d.Vouched, d.Credential = says.hint, says.refused, says.vouched, says.credential
	if by == nil {
		return d
	}

	switch {
	case d.Credential == "" && !q.set.safeToRepeat(fs, by, d.Vouched):
		d.Reason = NotIdempotent
	case f.BodyLost:
		d.Reason = NotReplayable
	case f.Attempt >= q.chosen.schedule.maxAttempts:
		d.Reason = AttemptsExhausted
	default:
		d.timing = &q.chosen.schedule
		d.backoff, d.room = d.timing.after(f.Attempt).atMost(says.ceiling), d.timing.maxElapsed-max(0, f.Now.Sub(f.Start))
		if !f.Deadline.IsZero() {
			// An attempt that starts at the deadline could only time out.
			d.room = min(d.room, max(0, f.Deadline.Sub(f.Now))-1)
		}
	}
	return d.WithHint(d.Hint)
}

// WithHint returns d as it would be with another hint. A hint binds only the upstream that sent
// it, so this is the decision for a retry that goes elsewhere.
func (d Decision) WithHint(hint time.Duration) Decision {
	if d.timing == nil {
		return d
	}
	d.Hint, d.Reason, d.Wait = hint, "", d.backoff.atLeast(hint)
	switch {
	case hint > d.timing.maxHonored:
		d.Reason, d.Wait = RetryAfterTooLong, Wait{}
	case d.Wait.Nominal > d.room:
		d.Reason, d.Wait = TimeExhausted, Wait{}
	default: // jitter may use up half of the time that is to spare
		d.Wait.Max = min(d.Wait.Max, d.Wait.Nominal+(d.room-d.Wait.Nominal)/2)
	}
	return d
}

// Policy names the chosen policy. It is empty until a failure has matched one.
func (q *Sequence) Policy() string {
	if q.chosen == nil {
		return ""
	}
	return q.chosen.name
}

// Limits returns the max_attempts and max_elapsed_time in force: those of the chosen policy or,
// until there is one, of the default policy. No limit is the largest value of its type.
func (q *Sequence) Limits() (attempts int, elapsed time.Duration) {
	m := cmp.Or(q.chosen, q.set.defaultPolicy())
	return m.schedule.maxAttempts, m.schedule.maxElapsed
}

// MaxRetryAfter returns the longest hint that is waited for, under the same policy as [Sequence.Limits].
func (q *Sequence) MaxRetryAfter() time.Duration {
	return cmp.Or(q.chosen, q.set.defaultPolicy()).schedule.maxHonored
}

// choose asks the denies and the policies. It returns the policy under which f may be retried, or else the stop.
func (q *Sequence) choose(f *facts) (by *matcher, d Decision) {
	if f.preludeErr != nil {
		return nil, Decision{Reason: RuleError, Policy: q.Policy(), Err: f.preludeErr}
	}
	if f.belowFailure() {
		// This is no failure, and nothing for a deny to see, until some policy says so.
		if claim := find(q.set.claimers, f); claim.found == nil {
			return nil, Decision{Reason: Success, Policy: q.Policy()}
		} else if claim.undecided() {
			return nil, claim.decision()
		}
	}
	if f.advice == dontRetry {
		return nil, Decision{Reason: Denied, Policy: q.Policy()}
	}
	if deny := findAny(q.set.denies, f); deny.found != nil {
		return nil, deny.decision()
	}
	switch policy := find(q.candidates(), f); {
	case policy.undecided():
		return nil, policy.decision()
	case policy.found != nil:
		by = policy.found
	case f.advice == doRetry:
		by = cmp.Or(q.chosen, q.set.defaultPolicy())
	case q.chosen != nil:
		return nil, Decision{Reason: PolicyMismatch, Policy: q.chosen.name}
	default:
		return nil, Decision{Reason: NoMatch}
	}
	q.chosen = cmp.Or(q.chosen, by)
	return by, Decision{Policy: q.chosen.name}
}

// candidates are the policies that the next failure may match. The presets and the default policy
// are one family, so that a preset never ends a request that the default policy would have saved.
func (q *Sequence) candidates() []*matcher {
	switch {
	case q.chosen == nil:
		return q.set.retries
	case q.chosen.origin == fromUser:
		return []*matcher{q.chosen}
	}
	return q.set.retries[slices.IndexFunc(q.set.retries, func(m *matcher) bool { return m.origin != fromUser }):]
}

func (s *Set) safeToRepeat(f *facts, by *matcher, vouched bool) bool {
	switch {
	case f.Request == nil: // to call Do is to say so
		return true
	case f.Unprocessed, f.BeforeContent, f.advice == doRetry, s.idempotentFor(f.Failure):
		return true
	case by.origin == fromUser:
		return by.names(f.event)
	}
	return vouched
}
