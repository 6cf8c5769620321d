package upstream

import (
	"cmp"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
)

// Forecast is what an attempt at one upstream would meet.
type Forecast struct {
	Wait     time.Duration // until it would get a permit; a guess if no clock can tell
	WaitsFor policy.Reason // the control that causes Wait
	Refusal  policy.Reason // empty if it may go
	Down     bool          // the upstream is in an outage

	charges [maxSteps]time.Duration // the most that the backoff takes from each max_wait
}

// Forecast changes nothing. It is for a retry that first sleeps for backoff, and may not start after latest, unless that is zero.
func (a *Account) Forecast(at Place, backoff time.Duration, latest time.Time) (f Forecast) {
	if a.session.staysAtUpstream() && at.Address != a.address {
		return Forecast{Refusal: policy.NoCredential}
	}
	now, outright := time.Now(), policy.Reason("")
	gates, limits := a.controls.gatesAt(at)
	for i, control := range a.controls.steps {
		g, spec := gates[i], control.spec()
		if g == nil {
			continue
		}
		o := g.Outlook(gate.Request{Arrived: a.arrived, Retry: true, Limits: limits, Hurried: hurried(now, a.deadline(i, now, latest))}, nil)
		t := control.treat(plannedRetry{backoff, spec.maxWait - a.held[i], at.Address == a.address, a.spared}, o)
		f.Down, f.charges[i] = f.Down || o.State == load.Open, t.charge
		if t.refuse {
			outright = spec.reason
		}
		if o.Free || t.noWait {
			continue
		}
		if wait := max(o.Turn, time.Duration(o.Ahead+1)*time.Millisecond); wait > f.Wait {
			f.Wait, f.WaitsFor = wait, spec.reason
		}
		deadline := a.deadline(i, now.Add(t.startsIn), latest)
		if o.Turn > 0 && now.Add(o.Turn).After(deadline) || o.State == load.Open && !deadline.After(now) {
			f.Refusal = spec.reason
		}
	}
	f.Refusal = cmp.Or(outright, f.Refusal, a.budgetRefusal(at.Address, f))
	return f
}

// budgetRefusal is empty if the budget allows a retry.
func (a *Account) budgetRefusal(address string, f Forecast) policy.Reason {
	switch stopped := a.controls.budget.stops(address, a.setback); {
	case a.IsMoving():
	case stopped && a.setback == throttled && !a.controls.coolsDown:
		return policy.Throttled
	case a.pays(address, f) && (!a.tokens.canPay(address) || stopped && a.setback == timedOut):
		return policy.BudgetExhausted
	}
	return ""
}

// pays reports whether a retry at this address takes a token.
func (a *Account) pays(address string, f Forecast) bool {
	covered := a.cover == coversOutage || a.cover == coversSameUpstream && address == a.address
	return !f.Down && !covered && !a.tokens.free() && !a.IsMoving()
}

// deadline is when a wait that starts now at a step must end.
func (a *Account) deadline(step int, now, latest time.Time) time.Time {
	if end := now.Add(a.controls.steps[step].spec().maxWait - a.held[step]); latest.IsZero() || end.Before(latest) {
		return end
	}
	return latest
}

func hurried(now, deadline time.Time) bool { return deadline.Sub(now) < time.Second }

// Reserve pays for a retry that was forecast. It fails if another request took the last token.
func (a *Account) Reserve(address string, f Forecast) bool {
	if a.pays(address, f) && !a.tokens.pay(address) {
		return false
	}
	a.charges = f.charges
	return true
}

// Sleep says how long the backoff of that retry has come out, with its jitter.
func (a *Account) Sleep(backoff time.Duration) {
	for i, charge := range a.charges {
		a.held[i] += min(charge, backoff)
	}
}

// Move charges the upstream that a retry has come to, in place of the one that was planned.
func (a *Account) Move(address string) { a.tokens.moveTo(address) }
