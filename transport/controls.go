package transport

import (
	"cmp"
	"errors"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/fleet"
	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/quota"
)

// BudgetConfig sizes the bucket of tokens that each upstream has. The rates may be [None].
type BudgetConfig struct {
	Burst      float64 // how many it holds, and starts with; default 100
	PerSuccess float64 // added by each success; default 0.5
	PerSecond  float64 // added by time; default 2
}

// Budget limits retries so that they cannot multiply an outage. A retry takes a token, and gives it
// back if it succeeds. It is safe for concurrent use.
type Budget struct{ state *upstream.Budget }

// NewBudget returns a budget in which every bucket is full.
func NewBudget(c BudgetConfig) *Budget {
	return &Budget{upstream.NewBudget(upstream.Allowance{
		Burst: limitOr(c.Burst, 100), PerSuccess: limitOr(c.PerSuccess, 0.5), PerSecond: limitOr(c.PerSecond, 2),
	})}
}

// Left returns the tokens that an upstream has now, and the most that it can have.
func (b *Budget) Left(upstream string) (tokens, burst float64) { return b.state.Left(upstream) }

// CooldownConfig describes a [Cooldown].
type CooldownConfig struct {
	MaxWait     time.Duration // for one request, in all; default 30s; may be None
	MaxDuration time.Duration // of one pause, whatever the hint; default 60s
}

// Cooldown pauses or paces requests when an upstream's hinted rejections show a limit, and stops when
// they turn out not to. It is safe for concurrent use.
type Cooldown struct{ state *upstream.Cooldown }

// NewCooldown returns a Cooldown in which no upstream is paused.
func NewCooldown(c CooldownConfig) *Cooldown {
	return &Cooldown{upstream.NewCooldown(limitOr(c.MaxWait, 30*time.Second), cmp.Or(max(c.MaxDuration, 0), time.Minute))}
}

// Pause is the cool-down of one key at one upstream.
type Pause struct {
	Upstream string
	KeyHash  string    // empty without a key
	Until    time.Time // in the past once requests are being paced
	Heard    time.Time // the same, leaving out what came through Adopt
	Rate     float64   // requests a second, after Until
	Waiters  int
}

// Pauses lists the cool-downs that are pausing or pacing requests.
func (c *Cooldown) Pauses() (pauses []Pause) {
	for _, p := range c.state.Pauses() {
		pauses = append(pauses, Pause(p))
	}
	return pauses
}

// Adopt honours a pause that another process was asked for, within MaxDuration.
func (c *Cooldown) Adopt(upstream, keyHash string, until time.Time) {
	c.state.Adopt(upstream, keyHash, until)
}

// Busy reports whether an upstream is paused for this key, or paced with a second's wait or more.
func (c *Cooldown) Busy(upstream, key string) bool { return c.state.Busy(upstream, key) }

// Quiet reports, at almost no cost, that no upstream can be busy.
func (c *Cooldown) Quiet() bool { return c.state.Quiet() }

// BreakerConfig describes a [Breaker].
type BreakerConfig struct {
	MaxWait time.Duration // for one request, in all; default 10s; may be None
}

// Breaker holds requests unsent while an upstream is down, probes it with one at a time, and lets them
// go in a ramp when it is back. It is safe for concurrent use.
type Breaker struct{ state *upstream.Breaker }

// NewBreaker returns a Breaker that is closed at every upstream.
func NewBreaker(c BreakerConfig) *Breaker {
	return &Breaker{upstream.NewBreaker(limitOr(c.MaxWait, 10*time.Second))}
}

// Status describes the upstreams at which it is not closed.
//
// Deprecated: It is for this module's own use.
func (b *Breaker) Status() []load.Status { return b.state.Status() }

// LimitConfig describes a [Limit]. It needs a rate, a concurrency, or both.
type LimitConfig struct {
	Rate        int // attempts in any Period
	Period      time.Duration
	Concurrency int           // attempts at once; one ends when its response's body is closed
	MaxWait     time.Duration // for one request, in all; default 30s; may be None

	// Deprecated: It is for this module's own use.
	Keyed bool
	// Deprecated: It is for this module's own use.
	Ledger fleet.Ledger
}

// Limit keeps the attempts at each upstream within bounds that are known. It is safe for concurrent use.
type Limit struct{ state *upstream.Limit }

// NewLimit checks c and returns a Limit that no attempt has used yet.
func NewLimit(c LimitConfig) (*Limit, error) {
	if min(c.Rate, c.Concurrency) < 0 || max(c.Rate, c.Concurrency) == 0 || (c.Rate > 0) != (c.Period > 0) {
		return nil, errors.New("a limit needs a Rate with a Period, a Concurrency, or both, all above zero")
	}
	size := quota.Size{Rate: c.Rate, Period: c.Period, Concurrency: c.Concurrency}
	return &Limit{upstream.NewLimit(size, c.Keyed, limitOr(c.MaxWait, 30*time.Second), c.Ledger)}, nil
}

// Status describes the upstreams and keys for which it is counting attempts.
//
// Deprecated: It is for this module's own use.
func (l *Limit) Status() []load.Status { return l.state.Status() }

// GiveBack returns to its ledger what it has borrowed and not used.
//
// Deprecated: It is for this module's own use.
func (l *Limit) GiveBack() { l.state.GiveBack() }

func (c Config) controls() *upstream.Controls {
	var controls []upstream.Control
	if c.Cooldown != nil {
		controls = append(controls, c.Cooldown.state)
	}
	if c.Breaker != nil {
		controls = append(controls, c.Breaker.state)
	}
	if c.Credentials != nil {
		controls = append(controls, upstream.NewCredentials(c.Credentials))
	}
	for i, limit := range c.Limits {
		controls = append(controls, limit.state.At(i))
	}
	var hedges *upstream.Hedges
	if c.Hedge.Delay > 0 || c.Hedge.Percentile > 0 {
		hedges = &upstream.Hedges{Delay: c.Hedge.Delay, Percentile: c.Hedge.Percentile}
	}
	return upstream.New(cmp.Or(c.Budget, new(Budget)).state, hedges, controls, c.Hooks.Controls)
}
