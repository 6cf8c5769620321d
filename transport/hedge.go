package transport

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/attempt"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream"
)

// covers reports a request of a kind that may be hedged.
func (h Hedge) covers(req *http.Request) bool {
	if h.Delay == 0 && h.Percentile == 0 || len(req.Header["Upgrade"]) > 0 {
		return false
	}
	return attempt.IsReadOnly(req.Method) && req.Method != http.MethodTrace ||
		slices.ContainsFunc(h.Methods, func(method string) bool { return strings.ToUpper(method) == req.Method })
}

// hedging says when the attempts of one request get a second beside them, and which of the two counts.
// A nil one never hedges.
type hedging struct {
	judge   *judge
	account *upstream.Account
	route   *Route
	outcome *Outcome

	// These are of the attempt under way.
	req     *http.Request
	address string
	quota   upstream.Hedge
	delay   time.Duration
	loser   policy.Decision // on whichever of the two attempts failed first
}

func (h *hedging) begin(req *http.Request, w upstream.Want) attempt.Hedger {
	if h == nil {
		return nil
	}
	h.req, h.address, h.loser = req, w.Address, policy.Decision{}
	h.quota, h.delay = h.account.Hedge(w)
	return h
}

func (h *hedging) Delay() time.Duration { return h.delay }
func (h *hedging) Took(d time.Duration) { h.quota.Took(d) }

func (h *hedging) Acquire() (p upstream.Permit, ok, askAgain bool) {
	attempts, _ := h.judge.limits()
	latest := h.judge.latestStart(h.req)
	if h.judge.progress.Attempts >= attempts || !latest.IsZero() && time.Now().After(latest) || h.forbidden() {
		return p, false, false
	}
	p, ok, askAgain = h.quota.Acquire()
	if ok {
		h.judge.progress.Attempts++
		h.outcome.Hedges++
	}
	return p, ok, askAgain
}

// forbidden asks the denies about a timeout, since a hedge is the retry after one, made early.
func (h *hedging) forbidden() bool {
	timeout := &attempt.Attempt{Kind: policy.KindTimeout, Err: context.DeadlineExceeded}
	reason := h.judge.ask(h.req, h.address, timeout, new(h.judge.progress)).Reason
	return reason == policy.Denied || reason == policy.RuleError || reason == policy.Canceled
}

// Wins lets a failure wait for the other attempt, whose success may have caused it. That cannot be so for
// a method without side effects, so there an answer that no policy would retry is final.
func (h *hedging) Wins(a *attempt.Attempt) bool {
	d := h.judge.ask(h.req, h.address, a, new(h.judge.progress))
	final := d.Reason == policy.NoMatch || d.Reason == policy.Denied || d.Reason == policy.PolicyMismatch
	if d.Reason == policy.Success || final && a.Response != nil && attempt.IsReadOnly(h.req.Method) {
		return true
	}
	h.judge.record(a, d)
	h.account.Report(&a.Permit, hearing{h.judge, h.req, h.route, a}.result(d))
	h.outcome.Failure = failureOf(a, h.address)
	if d.Credential == "" { // Otherwise its deny or hint is about one key, and the pool has taken note.
		h.loser = d
	}
	return false
}

// succeeded is told of the attempt that had the success.
func (h *hedging) succeeded(a *attempt.Attempt) {
	if h != nil {
		h.outcome.HedgeWon = h.outcome.HedgeWon || a.Hedge
		h.quota.Succeeded(a.Hedge)
	}
}

// heed applies a deny or a hint that the losing attempt got to the decision on the one that counted.
func (h *hedging) heed(d policy.Decision) policy.Decision {
	if h == nil || !onlyTimeIsLeft(d) {
		return d
	}
	if h.loser.Reason == policy.Denied || h.loser.Reason == policy.RuleError {
		return h.loser
	}
	return d.WithHint(max(d.Hint, h.loser.Hint))
}
