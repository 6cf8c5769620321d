package transport

import (
	"errors"
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/proxied"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/transport/internal/attempt"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream"
)

// Transport retries requests. It is safe for concurrent use.
type Transport struct {
	config   Config
	attempts attempt.Config
	controls *upstream.Controls
	store    *replay.Store
}

var _ http.RoundTripper = (*Transport)(nil)

// New checks c and returns its transport.
func New(c Config) (*Transport, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	c, err := c.withDefaults()
	if err != nil {
		return nil, err
	}
	t := &Transport{config: c, controls: c.controls()}
	t.attempts = attempt.Config{
		Base: c.Base, Cancellable: proxied.IsCancellable(c.Base),
		Timeout: c.AttemptTimeout, IdleTimeout: c.IdleTimeout, Header: c.AttemptHeader, Context: c.Hooks.Attempt,
	}
	t.store = replay.NewStore(replay.Limits(c.Replay), c.Hooks.Buffered, c.Hooks.SpillFailed)
	return t, nil
}

// RoundTrip sends req to the host in its URL, as often as the policies allow.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL == nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, errors.New("the request has no URL")
	}
	result := t.Forward(req, routeOf(req))
	return result.Response, result.Err
}

// Forward is RoundTrip for a proxy, which knows more about the upstream and may have others.
func (t *Transport) Forward(req *http.Request, route Route) Result {
	x := t.begin(req, route)
	return x.finish(x.run(nil))
}

func (t *Transport) begin(req *http.Request, route Route) *exchange {
	arrived := route.Proxied.Arrived
	if arrived.IsZero() {
		arrived = time.Now()
	}
	x := &exchange{config: &t.config, req: req, route: route}
	upload := &x.sender.Upload
	x.judge = judge{config: x.config, upload: upload, quota: &t.store.Memory, hold: t.config.HoldResponse}
	x.judge.tracker.Open(req.Context(), outcome.Terms{}, outcome.DefaultRefusals)
	terms := x.judge.tracker.Terms()
	x.judge.start(arrived)

	mayRepeat, mayMove := route.forbidsRetry(terms, false) == "", t.config.Credentials != nil && route.forbidsRetry(terms, true) == ""
	x.account = t.controls.Open(arrived, callerOf(req, &route, &x.judge, mayMove && req.ContentLength <= t.store.MaxSize))
	x.sender.Config = &t.attempts
	upload.Take(req, t.store, req.Body != nil && (mayMove || mayRepeat && t.config.Policies.MayRepeat(req)))
	upload.Borrow(terms.Body)
	if mayRepeat && t.config.Hedge.covers(req) && x.judge.idempotent(req) && (!upload.Recorded() || req.ContentLength <= t.store.MaxSize) {
		x.hedging = &hedging{judge: &x.judge, account: &x.account, route: &x.route, outcome: &x.outcome}
	}
	return x
}

// Busy returns a test for upstreams at which req would have to wait, so that a proxy can choose another
// before the first attempt. It is nil if there can be none. The route's own upstream is ignored.
//
// Deprecated: It is for this module's own use.
func (t *Transport) Busy(req *http.Request, route Route) func(upstream string) bool {
	if t.controls.Calm() {
		return nil
	}
	safe := t.config.Policies.Idempotent(req)
	return func(address string) bool { return t.controls.Busy(route.placeAt(address), safe) }
}

// Replay returns the limits in force, with defaults filled in and [None] as 0.
func (t *Transport) Replay() Replay { return t.config.Replay }

// CloseIdleConnections passes on the call of an [http.Client].
func (t *Transport) CloseIdleConnections() { t.attempts.CloseIdleConnections() }
