package config

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/internal/option"
)

// Budget is a bucket of tokens for each upstream. In JSON it is an object, or a switch.
type Budget struct {
	State Switch `json:"-"`
	// The tokens in a full bucket. Default: 100.
	Burst Number `json:"burst,omitempty"`
	// Tokens that each success adds. Default: 0.5.
	PerSuccess Number `json:"per_success,omitempty"`
	// Tokens that each second adds. Default: 2.
	PerSecond Number `json:"per_second,omitempty"`
}

// MarshalJSON writes the switch if it is off, and otherwise the options.
func (b Budget) MarshalJSON() ([]byte, error) {
	type options Budget
	return marshalSwitched(b.State, options(b))
}

func (b Budget) compile(check *option.Checker, v *Values) {
	v.Budget.On = check.Enabled("budget", string(cmp.Or(b.State, "on")))
	v.Budget.Burst = check.Number("budget: burst", string(b.Burst), option.AboveZero)
	v.Budget.PerSuccess = check.Number("budget: per_success", string(b.PerSuccess), option.OrZero)
	v.Budget.PerSecond = check.Number("budget: per_second", string(b.PerSecond), option.OrZero)
	if 0 < v.Budget.Burst && v.Budget.Burst < 1 {
		check.Refuse("budget: burst", string(b.Burst), "1 or more, since a retry takes a whole token")
	}
	if option.IsOff(b.State) && b != (Budget{State: b.State}) {
		check.Note("budget", errOffWithOptions)
	}
}

var errOffWithOptions = errors.New("it is off, so its options would be ignored; remove them or the word off")

// Cooldown holds requests while an upstream has asked for a pause. In JSON it is an object, or a switch.
type Cooldown struct {
	State Switch `json:"-"`
	// A placeholder that separates quotas. Its value is hashed.
	Key string `json:"key,omitempty"`
	// The longest that one request is held. Default: 30s.
	MaxWait Duration `json:"max_wait,omitempty"`
	// The longest pause, whatever the hint. Default: 60s.
	MaxDuration Duration `json:"max_duration,omitempty"`
	// Exchanges pauses with other instances through Caddy's storage. Default: off.
	Shared Switch `json:"shared,omitempty"`
}

// MarshalJSON writes the switch if it is off, and otherwise the options.
func (c Cooldown) MarshalJSON() ([]byte, error) {
	type options Cooldown
	return marshalSwitched(c.State, options(c))
}

func (c Cooldown) compile(check *option.Checker, v *Values) {
	v.Cooldown.On = check.Enabled("cooldown", string(c.State))
	v.Cooldown.Shared = check.Enabled("cooldown: shared", string(c.Shared))
	v.Cooldown.MaxWait = check.Duration("cooldown: max_wait", string(c.MaxWait), option.OrZero)
	v.Cooldown.MaxDuration = check.Duration("cooldown: max_duration", string(c.MaxDuration), option.AboveZero)
	v.Cooldown.Key = checkKey(check, "cooldown: key", c.Key)
	if option.IsOff(c.State) && c != (Cooldown{State: c.State}) {
		check.Note("cooldown", errOffWithOptions)
	}
}

// Breaker holds requests while an upstream is down. In JSON it is an object, or a switch.
type Breaker struct {
	State Switch `json:"-"`
	// The longest that one request is held; 0 refuses at once. Default: 10s.
	MaxWait Duration `json:"max_wait,omitempty"`
}

// MarshalJSON writes the switch if it is off, and otherwise the options.
func (b Breaker) MarshalJSON() ([]byte, error) {
	type options Breaker
	return marshalSwitched(b.State, options(b))
}

// BreakerValues is a checked [Breaker].
type BreakerValues struct {
	On      bool
	MaxWait time.Duration
}

func (b Breaker) compile(check *option.Checker) BreakerValues {
	if option.IsOff(b.State) && b.MaxWait != "" {
		check.Note("breaker", errOffWithOptions)
	}
	return BreakerValues{check.Enabled("breaker", string(b.State)), check.Duration("breaker: max_wait", string(b.MaxWait), option.OrZero)}
}

// Limit is a known limit of each upstream. It needs a rate, a concurrency, or both.
type Limit struct {
	// The most attempts in any period, such as 20/s, 500/m or 5/10s.
	Rate string `json:"rate,omitempty"`
	// The most attempts at once.
	Concurrency Number `json:"concurrency,omitempty"`
	// A placeholder that gives each of its values a quota. Its value is hashed.
	Key string `json:"key,omitempty"`
	// The longest that one request is held; 0 refuses at once. Default: 30s.
	MaxWait Duration `json:"max_wait,omitempty"`
	// Counts together with the other instances on the same retry_store. Default: off.
	Shared Switch `json:"shared,omitempty"`
}

// Limits is a list of limits. In JSON one may stand for it.
type Limits []Limit

// Newest is what a [Fault] calls the last of the limits.
//
// Deprecated: It is for this module's own use.
func (ls Limits) Newest() string { return option.Numbered("limit", len(ls)) }

// LimitValues is a checked [Limit].
type LimitValues struct {
	Rate, Concurrency int
	Period, MaxWait   time.Duration
	Key               string
	Shared            bool
}

func (ls Limits) compile(check *option.Checker) (all []LimitValues) {
	for i, l := range ls {
		name := option.Numbered("limit", i+1)
		v := LimitValues{Key: checkKey(check, name+": key", l.Key), MaxWait: check.Duration(name+": max_wait", string(l.MaxWait), option.OrZero)}
		var ok bool
		v.Rate, v.Period, ok = parseRate(l.Rate)
		if !ok && l.Rate != "" {
			check.Refuse(name+": rate", l.Rate, "a whole number from 1 to 1e9 and a period of up to a year, such as 20/s, 500/m, 10000/h or 5/10s")
		}
		v.Concurrency, ok = parseCount(string(l.Concurrency))
		if !ok && l.Concurrency != "" {
			check.Refuse(name+": concurrency", string(l.Concurrency), "a whole number from 1 to 1e9")
		}
		v.Shared = check.Enabled(name+": shared", string(l.Shared))
		if l.Rate == "" && l.Concurrency == "" {
			check.Note(name, errors.New("want a { block } with a rate, a concurrency, or both"))
		}
		if i == load.MaxLimits {
			check.Note(name, fmt.Errorf("too many; want at most %d limits", load.MaxLimits))
		}
		all = append(all, v)
	}
	return all
}

func parseCount(text string) (n int, ok bool) {
	f, err := strconv.ParseFloat(text, 64)
	return int(f), err == nil && 1 <= f && f <= 1e9 && f == float64(int(f))
}

var periodWords = map[string]string{"sec": "s", "second": "s", "min": "m", "minute": "m", "hour": "h", "day": "d"}

func parseRate(text string) (n int, period time.Duration, ok bool) {
	count, per, _ := strings.Cut(strings.ToLower(text), "/")
	per = cmp.Or(periodWords[per], per)
	if per != "" && 'a' <= per[0] {
		per = "1" + per
	}
	n, ok = parseCount(count)
	period, err := option.ParseDuration(per)
	return n, period, ok && err == nil && period > 0 && period <= 366*24*time.Hour
}

func checkKey(check *option.Checker, name, text string) string {
	if text != "" && (!strings.Contains(text, "{") || !strings.Contains(text, "}")) {
		check.Refuse(name, text, "a placeholder, such as {http.request.header.Authorization}")
	}
	return text
}
