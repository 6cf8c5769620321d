package fallback

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/module/internal/subroute"
	"github.com/caddy-retry/caddy-retry/policy"
)

// clientRequest is the state of one request, until a target's answer or a refusal has been handed on.
type clientRequest struct {
	h    *Handler
	w    http.ResponseWriter
	r    *http.Request
	next caddyhttp.Handler

	body       body
	picker     picker
	blame      blame
	idempotent bool // by its method
	continued  bool // the client has been told to send its body
	moves      int
	lastKind   policy.Kind // of its latest failure, or empty before the first

	editable     []*target        // those whose json_set is known to work on the body
	unchangeable *outcome.Refusal // the latest that a skipped target would have given
}

func (x *clientRequest) serve() error {
	for s := x.nextStep(); s.action != giveUp; {
		if s.action == wait {
			x.blame.endProbes()
			x.body.readAhead(x.r)
			if !x.picker.sleep(x.r.Context(), s) {
				break
			}
			s = x.nextStep()
			continue
		}
		r := &targetRun{x: x, target: s.target, admission: s.admission}
		if err := r.serve(); r.onward.action == giveUp {
			return err
		}
		s = r.onward
	}
	return x.refuse()
}

// nextStep leaves out the targets that cannot be given the body.
func (x *clientRequest) nextStep() step {
	for {
		s := x.picker.next(func() bool { return x.outsideTakes(x.lastKind) })
		if s.action == giveUp || x.canBeSentTo(s.target) {
			return s
		}
		s.admission.abandon()
		x.picker.exclude(s.target)
		if !x.body.replayable() { // Reading it has shown that it cannot be kept.
			return step{}
		}
	}
}

// canBeSentTo tries a target's json_set while the answer of the one before is still at hand.
// The target at which a request starts is not tried, so that its refusal says what is wrong with the body.
func (x *clientRequest) canBeSentTo(t *target) bool {
	if t.edits == nil || t == x.picker.start() && x.lastKind == "" || slices.Contains(x.editable, t) {
		return true
	}
	own, err := x.body.tryChange(x.r, t.edits, x.h)
	if own != nil {
		x.unchangeable = own
		t.health.countMove(badBody)
		x.h.log.skipped(t.name, own.Type)
	}
	if own != nil || err != nil {
		return false
	}
	x.editable = append(x.editable, t)
	return true
}

// outsideTakes reports that a fallback around this one has a free target, and would take the request there after this failure.
func (x *clientRequest) outsideTakes(kind policy.Kind) bool {
	outer := x.picker.outer
	return outer.Elsewhere != nil && outer.Elsewhere() && outer.TakesOver(kind)
}

// maySendAgain reports whether the request can be sent anywhere else, after it has got this far at a target.
func (x *clientRequest) maySendAgain(level outcome.Level) bool {
	return x.idempotent || level < outcome.MayHaveRun
}

// mayMove reports whether this handler can send the request to another target.
func (x *clientRequest) mayMove(level outcome.Level) bool {
	return x.maySendAgain(level) && x.body.replayable() && (level <= outcome.Refused || !x.h.retries.Off())
}

func (x *clientRequest) refuse() error {
	if err := x.r.Context().Err(); errors.Is(err, context.Canceled) {
		return caddyhttp.Error(subroute.StatusClientLeft, err)
	}
	if x.unchangeable != nil && !x.body.replayable() {
		return x.answer(*x.unchangeable)
	}
	var first targetOutlook
	if all := x.picker.outlooks(); len(all) > 0 {
		first = all[0]
	}
	own := outcome.Refusal{
		Status: http.StatusServiceUnavailable, Type: "no_target_available", RetryAfter: max(first.wait, time.Second), By: x.h.values.Name,
		Message: "Every target behind this proxy has failed or is rate limited, and none comes free in time.",
	}
	if first.cause == refused {
		own.Status = http.StatusTooManyRequests
	}
	x.h.counts.refused.Add(1)
	x.h.log.refused(own.Status, first.wait)
	return x.answer(own)
}

func (x *clientRequest) answer(own outcome.Refusal) error {
	x.body.protect(x.w, x.r)
	defer x.body.drain(x.w)
	return own.Write(x.w, x.r)
}
