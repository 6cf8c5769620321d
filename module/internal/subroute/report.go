package subroute

import (
	"errors"
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/policy"
)

// StatusClientLeft is the status that Caddy gives a request that was canceled.
const StatusClientLeft = 499

// StatusOf is the status with which Caddy would answer an error.
func StatusOf(err error) int {
	if handler, ok := errors.AsType[caddyhttp.HandlerError](err); ok && handler.StatusCode != 0 {
		return handler.StatusCode
	}
	return http.StatusInternalServerError
}

// Report says what became of the request, given the status that the routes wrote or else the error that
// they returned. It may be asked as soon as they write their status. The status with which a handler has
// chosen to fail counts as the upstream's answer, but not for the handlers around this run.
func (r *Run) Report(status int, err error) outcome.Report {
	if err != nil {
		status = answerIn(err)
	}
	if hidden := r.endPlain(status, err); hidden {
		r.tracker.Restate(status)
	}
	return r.sumUp(status, err)
}

// reportFailure is Report for a handler to which no error proves anything about an upstream that was reached.
func (r *Run) reportFailure(err error) outcome.Report {
	r.endPlain(answerIn(err), err)
	return r.sumUp(0, err)
}

func (r *Run) sumUp(status int, err error) outcome.Report {
	report := r.tracker.Report(status)
	if err != nil && isRejection(answerIn(err)) {
		report.Kind = policy.KindStatus
	}
	return report
}

// Preview is what Report would say if a transport ended the request now, with its latest attempt.
func (r *Run) Preview(kind policy.Kind) outcome.Report {
	report := r.tracker.Report(0)
	report.Kind = kind
	return report
}

// answerIn is the status with which a handler has chosen to fail, or 0 if the error only says that something broke.
func answerIn(err error) int {
	switch status := StatusOf(err); status {
	case StatusClientLeft, http.StatusInternalServerError, http.StatusBadGateway, http.StatusGatewayTimeout:
		return 0
	default:
		return status
	}
}

// isRejection reports the status of an error with which a handler such as basic_auth turns a request down.
func isRejection(status int) bool {
	return http.StatusBadRequest <= status && status < StatusClientLeft
}

// endPlain speaks for a plain reverse_proxy, or any other handler that reports nothing.
// It reports whether an upstream may have given an answer, which err hides.
func (r *Run) endPlain(status int, err error) (hidden bool) {
	if r.tracker.Report(0).Ended {
		return false
	}
	stage := r.plain.Stage()
	kind, seen := policy.KindStatus, outcome.Evidence{Status: status}
	switch {
	case err == nil:
	case isRejection(status) && stage <= wire.Connecting:
		seen.Delivery = wire.Unreached
	default:
		kind, seen.Delivery = classify(err, stage)
	}
	hidden = err != nil && stage > wire.Connecting && kind != policy.KindRefused
	if hidden || kind == policy.KindRefused { // The latter is no answer, though Caddy gives it a 503 if it has no upstream.
		seen.Status = 0
	}
	r.tracker.Conclude(seen)
	r.tracker.End(outcome.Ending{Kind: kind})
	return hidden
}

func classify(err error, stage wire.Stage) (policy.Kind, wire.Delivery) {
	if dial, ok := errors.AsType[reverseproxy.DialError](err); ok {
		if strings.Contains(dial.Error(), ": lookup ") { // The error hides its cause.
			return policy.KindDNS, wire.Unreached
		}
		return policy.KindRefused, wire.Unreached
	}
	if handler, ok := errors.AsType[caddyhttp.HandlerError](err); ok && handler.Err != nil {
		err = handler.Err
	}
	if err.Error() == "no upstreams available" { // The error itself is private.
		return policy.KindRefused, wire.Unreached
	}
	if stage != wire.Connecting {
		stage = wire.Connected // A transport that fires no events, as FastCGI, proves nothing.
	}
	return wire.Classify(err, stage)
}
