package failover

import (
	"fmt"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/module/config"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

// OnExhausted carries out that option, and returns what reverse_proxy is to get.
func (t *Trip) OnExhausted(req *http.Request, result transport.Result) (*http.Response, error) {
	res, o, mode := result.Response, result.Outcome, t.proxy.options.OnExhausted
	switch {
	case o == nil || mode == config.Pass:
	case mode == config.Flag && res == nil:
		forbidRetries(t.header(), o) // Caddy writes the 502 or 504 with these
	case mode == config.Flag:
		flag(res, o)
	case res == nil || !ranOut(o):
	case t.bodyWouldSeemEmpty(req):
		flag(res, o)
	default:
		return nil, asError(res, o)
	}
	return res, result.Err
}

func flag(res *http.Response, o *transport.Outcome) {
	if ranOut(o) {
		res.Header.Set("Retry-Exhausted", fmt.Sprintf("%s;attempts=%d", o.Reason, o.Attempts))
	}
	forbidRetries(res.Header, o)
}

func forbidRetries(header http.Header, o *transport.Outcome) {
	if header != nil && ForbidsClientRetries(o) {
		outcome.ForbidRetries(header)
	}
}

func asError(res *http.Response, o *transport.Outcome) error {
	_ = res.Body.Close()
	status := res.StatusCode
	if status < http.StatusBadRequest {
		status = http.StatusBadGateway
	}
	return caddyhttp.Error(status, fmt.Errorf("upstream answered %d (%s, attempts=%d)", res.StatusCode, o.Reason, o.Attempts))
}

// ranOut reports that a policy would have gone on, had the attempts, the time, the hint, the budget or the keys allowed it.
func ranOut(o *transport.Outcome) bool {
	switch o.Reason {
	case policy.AttemptsExhausted, policy.TimeExhausted, policy.RetryAfterTooLong, policy.BudgetExhausted, policy.Throttled, policy.NoCredential:
		return !o.Refused
	default:
		return false
	}
}

// ForbidsClientRetries reports that a client's own retries would only multiply ours.
func ForbidsClientRetries(o *transport.Outcome) bool {
	switch {
	case o.Reason == policy.Success, o.Reason == policy.Canceled, o.Reason == policy.Stopping, o.Refused:
		return false
	case o.Hint > 0: // the client's retry may well succeed, unless we have waited that long already and tried again
		return o.Reason == policy.AttemptsExhausted && o.Retries > o.Moves && o.Waited >= o.Hint
	}
	return o.Retries > o.Moves || o.Reason == policy.Denied || o.Reason == policy.AttemptsExhausted ||
		o.Reason == policy.BudgetExhausted || o.Reason == policy.Throttled
}
