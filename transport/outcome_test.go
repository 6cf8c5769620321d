package transport_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

func TestOurOwnRetryNeverTurnsUnknownIntoRefused(t *testing.T) {
	const key, condition = "Idempotency-Key: k", "If-None-Match: *"
	reset, inUse, changed := fail(errReset), reply(409, ""), reply(412, "")
	for name, c := range map[string]struct {
		method, header string
		answers        []answer
		status, hits   int
	}{
		"a 412 after a reset":      {"PUT", condition, []answer{reset, changed}, 502, 2},
		"a 412 after a timeout":    {"DELETE", "If-Match: \"v1\"", []answer{hang, changed}, 502, 2},
		"a 412 after a 504":        {"PUT", condition, []answer{reply(504, ""), changed}, 502, 2},
		"a 412 after a 502, later": {"PUT", condition, []answer{reply(502, ""), unavailable, changed}, 502, 3},
		"a 409 that passes":        {"POST", key, []answer{reset, inUse, reply(201, "")}, 201, 3},
		"a 409 that stays":         {"POST", key, []answer{reset, inUse}, 502, 3},
		"a 409 that says stop":     {"POST", key, []answer{reset, reply(409, "", "X-Should-Retry: false")}, 502, 2},

		"a first 412":             {"PUT", condition, []answer{changed}, 412, 1},
		"a first 409":             {"POST", key, []answer{inUse}, 409, 1},
		"after no connection":     {"PUT", condition, []answer{fail(errRefused), changed}, 412, 2},
		"after a 429":             {"POST", key, []answer{reply(429, ""), inUse}, 409, 2},
		"after a 503":             {"PUT", condition, []answer{unavailable, changed}, 412, 2},
		"a 412 to a read":         {"GET", "If-Match: \"v1\"", []answer{reset, changed}, 412, 2},
		"a 412 with no condition": {"PUT", key, []answer{reset, changed}, 412, 2},
		"a 409 with no key":       {"PUT", condition, []answer{reset, inUse}, 409, 2},
	} {
		bubble(t, name, func(t *testing.T) {
			upstream, req := play(c.answers...), request(t.Context(), c.method, "http://"+host, nil)
			name, value, _ := strings.Cut(c.header, ": ")
			req.Header.Set(name, value)
			g := send(build(t, transport.Config{Base: upstream, AttemptTimeout: time.Second}), req)
			assert.Equal(t, c.status, g.status)
			assert.Len(t, upstream.hits(), c.hits)
			assert.Equal(t, c.status == 502, g.Reason == policy.OutcomeUnknown && strings.Contains(g.body, "outcome_unknown"))
		})
	}
}

func TestAHandlerSetsTermsAndLearnsWhatMayHaveRun(t *testing.T) {
	for name, c := range map[string]struct {
		terms   outcome.Terms
		answers []answer
		level   outcome.Level
		ending  outcome.Ending
	}{
		"a success": {
			answers: []answer{fail(errRefused), ok}, level: outcome.MayHaveRun, ending: outcome.Ending{Reason: policy.Success, Kind: policy.KindStatus},
		},
		"never reached": {
			answers: []answer{fail(errRefused)}, level: outcome.NotSent, ending: outcome.Ending{Reason: policy.AttemptsExhausted, Kind: policy.KindRefused},
		},
		"a 429 after a reset": {
			answers: []answer{fail(errReset), reply(429, "")}, level: outcome.MayHaveRun,
			ending: outcome.Ending{Reason: policy.AttemptsExhausted, Kind: policy.KindStatus},
		},
		"one attempt": {
			outcome.Terms{OneAttempt: true}, []answer{fail(errRefused), ok}, outcome.NotSent,
			outcome.Ending{Reason: policy.AttemptsExhausted, Kind: policy.KindRefused},
		},
		"a key that is ignored": {
			outcome.Terms{KeyIgnored: true}, []answer{fail(errReset), ok}, outcome.MayHaveRun,
			outcome.Ending{Reason: policy.NotIdempotent, Kind: policy.KindReset},
		},
		"a hint, and a free target": {
			outcome.Terms{Elsewhere: func() bool { return true }}, []answer{reply(429, "", "Retry-After: 2"), ok}, outcome.Refused,
			outcome.Ending{Reason: policy.RetryAfterTooLong, Kind: policy.KindStatus, Hint: 2 * time.Second},
		},
	} {
		bubble(t, name, func(t *testing.T) {
			ctx, handler := insideHandler(c.terms)
			req := request(ctx, "POST", "http://"+host, nil)
			req.Header.Set("Idempotency-Key", "k")
			send(build(t, transport.Config{Base: play(c.answers...)}), req)
			assert.Equal(t, c.level, handler.Report(0).Level)
			assert.Equal(t, c.ending, handler.Report(0).Ending)
			assert.True(t, handler.Innermost())
		})
	}
}

// insideHandler returns the context of a request inside a handler whose one refusal is 429.
func insideHandler(terms outcome.Terms) (context.Context, *outcome.Tracker) {
	handler := new(outcome.Tracker)
	handler.Open(context.Background(), terms, outcome.DefaultRefusals)
	return outcome.With(context.Background(), handler), handler
}

func TestWhileSwitchedOffThereIsOneAttempt(t *testing.T) {
	route := transport.Route{Upstream: host}
	route.Proxied.Disabled = func() bool { return true }
	for name, c := range map[string]struct {
		base answer
		want policy.Reason
	}{
		"no retry":  {unavailable, policy.Disabled},
		"no hedge":  {after(time.Second, ok), policy.Success},
		"no resume": {file("0123456789", 6, v1), policy.Success},
		"a 404":     {reply(404, ""), policy.NoMatch},
	} {
		bubble(t, name, func(t *testing.T) {
			upstream := play(c.base)
			g := sendVia(build(t, transport.Config{Base: upstream, Hedge: hedgeSoon}), request(t.Context(), "GET", "http://"+host, nil), route)
			assert.Equal(t, c.want, g.Reason)
			assert.Len(t, upstream.hits(), 1)
		})
	}
}
