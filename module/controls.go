package module

import (
	"fmt"
	"net/http"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/module/config"
	"github.com/caddy-retry/caddy-retry/module/internal/ledgers"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/replacers"
	"github.com/caddy-retry/caddy-retry/module/internal/secrets"
	"github.com/caddy-retry/caddy-retry/transport"
)

// joinControls gives c the load controls that transports with this name and these settings share.
func (t *Transport) joinControls(ctx caddy.Context, c *transport.Config) (err error) {
	v := t.values
	if b := v.Budget; b.On {
		c.Budget = kept(t, b, transport.NewBudget(transport.BudgetConfig{Burst: b.Burst, PerSuccess: b.PerSuccess, PerSecond: b.PerSecond}))
	}
	if cool := v.Cooldown; cool.On {
		c.Cooldown = kept(t, cool, transport.NewCooldown(transport.CooldownConfig{MaxWait: cool.MaxWait, MaxDuration: cool.MaxDuration}))
	}
	if b := v.Breaker; b.On {
		c.Breaker = kept(t, b, transport.NewBreaker(transport.BreakerConfig{MaxWait: b.MaxWait}))
	}
	for i, l := range v.Limits {
		limit, err := t.joinLimit(ctx, l)
		if err != nil {
			return fmt.Errorf("%s: %w", option.Numbered("limit", i+1), err)
		}
		c.Limits = append(c.Limits, limit)
	}
	c.Credentials, err = secrets.Setup{Credentials: t.Credentials, Values: v, Policies: c.Policies, Holder: &t.kept, Listener: t.observer}.Source()
	return err
}

// limitKey tells a limit from one with the same settings in another store.
type limitKey struct {
	config.LimitValues
	store string
}

func (t *Transport) joinLimit(ctx caddy.Context, l config.LimitValues) (_ *transport.Limit, err error) {
	var link ledgers.Link
	if l.Shared {
		// Instances of different releases must agree on these words.
		link, err = ledgers.Open(ctx, t.values.Policies.Name, fmt.Sprint(l.Rate, int64(l.Period), l.Concurrency), l.Key)
		if err != nil {
			return nil, fmt.Errorf("shared: %w", err)
		}
	}
	fresh, err := transport.NewLimit(transport.LimitConfig{
		Rate: l.Rate, Period: l.Period, Concurrency: l.Concurrency, MaxWait: l.MaxWait, Keyed: l.Key != "", Ledger: link.Ledger,
	})
	if err != nil {
		return nil, err
	}
	limit := kept(t, limitKey{l, link.Location}, fresh)
	if l.Shared {
		link.BeforeExit(limit.GiveBack)
	}
	return limit, nil
}

type controlKey[S comparable] struct {
	name     string
	settings S
}

func kept[S comparable, T any](t *Transport, settings S, fresh *T) *T {
	return lifecycle.Keep(&t.kept, controlKey[S]{t.values.Policies.Name, settings}, fresh)
}

// holds reports a load control that can make a request wait.
func (t *Transport) holds() bool {
	return t.values.Cooldown.On || t.values.Breaker.On || len(t.values.Limits) > 0
}

// blanks knows no placeholder, so it leaves only the text between them.
var blanks = caddy.NewEmptyReplacer()

// expandKey also reports whether all the placeholders in text have come out empty.
func expandKey(repl *caddy.Replacer, text string) (key string, blank bool) {
	key, between := repl.ReplaceAll(text, ""), blanks.ReplaceAll(text, "")
	return key, key == between && between != text
}

// keyed returns a route with the request's keys. It calls empty for each whose placeholders all come out so.
func (t *Transport) keyed(repl *caddy.Replacer, empty func(load.Control, string)) (route transport.Route) {
	value := func(control load.Control, placeholder string) string {
		key, blank := expandKey(repl, placeholder)
		if blank {
			empty(control, placeholder)
		}
		return key
	}
	if key := t.values.Cooldown.Key; key != "" {
		route.Key = value(load.Cooldown, key)
	}
	if stickBy := option.UnlessOff(t.Credentials.StickBy); stickBy != "" {
		if value, blank := expandKey(repl, stickBy); !blank { // Requests without one take the keys in turn.
			route.Proxied.StickBy = value
		}
	}
	for i, l := range t.values.Limits {
		if l.Key == "" {
			continue
		}
		if route.Proxied.LimitKeys == nil {
			route.Proxied.LimitKeys = make([]string, len(t.values.Limits))
		}
		route.Proxied.LimitKeys[i] = value(load.Limit, l.Key)
	}
	return route
}

// busy returns a test for upstreams at which req would have to wait, or nil if there can be none.
func (t *Transport) busy(req *http.Request) func(address string) bool {
	if !t.holds() {
		return nil
	}
	repl := replacers.From(req.Context())
	return t.retrier.Busy(req, t.keyed(repl, func(load.Control, string) {}))
}
