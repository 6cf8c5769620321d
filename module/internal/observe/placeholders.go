package observe

import (
	"crypto/rand"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

const (
	attemptsKey   = "http.reverse_proxy.retry.attempts"
	reasonKey     = "http.reverse_proxy.retry.reason"
	policyKey     = "http.reverse_proxy.retry.policy"
	waitedKey     = "http.reverse_proxy.retry.waited_ms"
	credentialKey = "http.reverse_proxy.retry.credential"

	idKey = "retry}id"
)

// Publish sets the placeholders and, if the request met trouble, the field in its access log.
// A nil outcome is a success at the first attempt.
func Publish(repl *caddy.Replacer, o *transport.Outcome) {
	if o == nil {
		o = &healthy
	}
	repl.Set(attemptsKey, o.Attempts)
	repl.Set(reasonKey, string(o.Reason))
	repl.Set(policyKey, o.Policy)
	repl.Set(waitedKey, int(o.Waited.Milliseconds()))
	if o.Failure.Kind == "" && o.Attempts == 1 && o.Waited == 0 {
		return
	}
	AddToAccessLog(o.Request, accessField(requestID(repl), *o))
}

// AddToAccessLog gives a request's entry a field.
func AddToAccessLog(r *http.Request, field zap.Field) {
	if extra, ok := r.Context().Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields); ok {
		extra.Set(field)
	}
}

var healthy = transport.Outcome{Attempts: 1, Reason: policy.Success}

// requestID ties a request's log entries together. Caddy's own id lives in the vars, which
// cannot be read while an attempt runs.
func requestID(repl *caddy.Replacer) string {
	id, ok := repl.GetString(idKey)
	if !ok {
		id = rand.Text()[:16]
		repl.Set(idKey, id)
	}
	return id
}
