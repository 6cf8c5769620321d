package upstream

import "github.com/caddy-retry/caddy-retry/internal/wire"

// tokens are what one request has taken from the budget. Only load on an upstream costs anything: the first
// attempt to arrive at one is free, and a token stays good until an attempt has arrived with it.
type tokens struct {
	budget   *Budget // nil if off
	arrived  bool
	held     *bucket // paid for the next attempt
	spent    *bucket // paid for the last
	credited float64
}

func (t *tokens) free() bool { return t.budget == nil || !t.arrived }

func (t *tokens) canPay(upstream string) bool {
	return t.free() || t.budget.has(upstream) || t.held != nil && t.held == t.budget.bucket(upstream)
}

func (t *tokens) pay(upstream string) bool {
	if t.free() {
		return true
	}
	bucket := t.budget.bucket(upstream)
	if bucket != t.held {
		if !bucket.take() {
			return false
		}
		t.refund()
		t.held = bucket
	}
	return true
}

// moveTo charges the upstream that a handoff went to, in place of the one that was planned.
func (t *tokens) moveTo(upstream string) {
	if t.held != nil {
		t.refund()
		t.held = t.budget.bucket(upstream)
		t.held.add(-1)
	}
}

func (t *tokens) sent(d wire.Delivery) {
	t.spent = nil
	if d != wire.Unreached {
		t.arrived, t.spent, t.held = true, t.held, nil
	}
}

func (t *tokens) refund() {
	if t.held != nil {
		t.held.add(1)
		t.held = nil
	}
}

func (t *tokens) close(upstream string, succeeded bool) {
	t.refund()
	if t.budget == nil || !succeeded {
		return
	}
	if t.spent != nil {
		t.credited = t.spent.give(1 + t.budget.config.PerSuccess)
	} else {
		t.credited = t.budget.credit(upstream)
	}
}

// revoke takes back the credit for a success whose body then broke. Otherwise an upstream that
// breaks every download would pay for its own retries.
func (t *tokens) revoke(upstream string) {
	if t.credited > 0 {
		t.budget.bucket(upstream).add(-t.credited)
		t.credited = 0
	}
}
