package fallback

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/module/internal/subroute"
)

// clientRequest is the state of one request, until a target's answer or a refusal has been handed on.
type clientRequest struct {
	h    *Handler
	w    http.ResponseWriter
	r    *http.Request
	next caddyhttp.Handler

	body      body
	picker    picker
	mayRepeat bool // by its method
	continued bool // the client has been told to send its body
	moves     int
}

func (x *clientRequest) serve() error {
	s, ok := x.picker.next()
	if !ok && !x.picker.mayWait() {
		return x.refuse()
	}
	for {
		if !ok {
			x.body.readAhead(x.r)
			if s, ok = x.picker.await(x.r.Context()); !ok {
				return x.refuse()
			}
		}
		r := &targetRun{x: x, choice: s}
		if err := r.serve(); !r.left {
			return err
		}
		s, ok = r.onward, r.onward.target != nil
	}
}

// maySendAgain reports whether the request can be sent anywhere else, after it has got this far at a target.
func (x *clientRequest) maySendAgain(level outcome.Level) bool {
	return x.mayRepeat || level < outcome.MayHaveRun
}

// mayMove reports whether the request can go to another target.
func (x *clientRequest) mayMove(why reason, level outcome.Level) bool {
	return why != "" && x.maySendAgain(level) && x.body.replayable()
}

func (x *clientRequest) refuse() error {
	if err := x.r.Context().Err(); errors.Is(err, context.Canceled) {
		return caddyhttp.Error(subroute.StatusClientLeft, err)
	}
	p := x.picker.overview(nobody)
	own := outcome.Refusal{
		Status: http.StatusServiceUnavailable, Type: "no_target_available", RetryAfter: max(p.soonest, time.Second), By: x.h.values.Name,
		Message: "Every target behind this proxy has failed or is rate limited, and none comes free in time.",
	}
	if p.limited {
		own.Status = http.StatusTooManyRequests
	}
	x.h.counts.refused.Add(1)
	x.h.log.refused(own.Status, p.soonest)
	return x.answer(own)
}

func (x *clientRequest) answer(own outcome.Refusal) error {
	x.body.protect(x.w, x.r)
	defer x.body.drain(x.w)
	return own.Write(x.w, x.r)
}
