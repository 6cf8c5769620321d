package upstream

import (
	"time"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
)

// Account is what one request has paid, waited and been told at the controls. One goroutine at a time uses it.
type Account struct {
	controls *Controls
	arrived  time.Time // gives the request its place in any queue
	tokens   tokens
	session  session
	held     [maxSteps]time.Duration // how much of each control's max_wait it has used
	charges  [maxSteps]time.Duration // of the retry that was last reserved
	vacancy  []pass                  // of a probe for "no upstream" that has found one, and so ends with the attempt there

	// These are of the latest attempt.
	address string
	cover   cover
	spared  bool
	setback setback
}

// Open starts the account of a request.
func (c *Controls) Open(arrived time.Time, caller credential.Caller) Account {
	return Account{controls: c, arrived: arrived, tokens: tokens{budget: c.budget}, session: c.begin(caller)}
}

// Credential names that of the latest attempt, and counts the moves from one to another.
func (a *Account) Credential() (name string, moves int) { return a.session.credential, a.session.moves }

// IsMoving reports that the next attempt only repeats the latest with another credential.
func (a *Account) IsMoving() bool { return a.session.isMoving() }

// Ruling is what the controls make of an attempt.
type Ruling struct {
	// Spared says that it does not count toward the request's limit. It reached nobody during an outage, or the request moves.
	Spared bool
	credential.Advice
}

// Report is called once for each attempt that came to an outcome.
func (a *Account) Report(p *Permit, r AttemptResult) Ruling {
	a.endVacancy()
	waited := &a.held[a.session.step]
	r.Credential.Waited = *waited
	advice := a.session.report(p.Credential, r.Credential)
	*waited += advice.Wait
	r.moved = a.IsMoving()
	if r.Credential.Fault != "" {
		r.Hint = advice.Hint
	}
	a.address, a.cover = p.address, coversNone
	if !r.moved { // To the budget, an attempt and its moves are one.
		a.charge(p, r)
	}
	for _, each := range p.passes {
		a.cover = max(a.cover, each.control.report(each, r))
	}
	a.spared = a.cover == coversOutage && r.Delivery == wire.Unreached
	return Ruling{a.spared || r.moved, advice}
}

func (a *Account) charge(p *Permit, r AttemptResult) {
	if !p.hedge {
		a.tokens.sent(r.Delivery)
	}
	p.strain.report(r, a.setback)
	a.setback = setbackOf(r)
}

func (a *Account) endVacancy() {
	for _, probe := range a.vacancy {
		probe.report(gate.Feedback{Sign: gate.Good})
	}
	a.vacancy = nil
}

// Close settles the account. If a download breaks later, Reopen follows.
func (a *Account) Close(address string, succeeded bool) {
	a.endVacancy()
	a.session.close()
	a.tokens.close(address, succeeded)
}

// Reopen goes on after a download broke. If that had made no progress, the budget takes back the credit for its success.
func (a *Account) Reopen(address string, now time.Time, progressed bool) {
	a.arrived, a.held, a.tokens.arrived = now, [maxSteps]time.Duration{}, true
	a.session.reopen()
	if !progressed {
		a.tokens.revoke(address)
	}
}
