package config

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Exhausted is a value of on_exhausted.
type Exhausted string

// The values of on_exhausted.
const (
	Pass  Exhausted = "pass"
	Flag  Exhausted = "flag"
	Error Exhausted = "error"
)

// Values is a checked [Config]. An amount of 0 was not set, and a negative one was set to zero.
type Values struct {
	Policies policy.Config

	AttemptTimeout, TotalTimeout, InspectTimeout, IdleTimeout time.Duration
	InspectLimit, HoldResponse                                int64
	OnExhausted                                               Exhausted
	AttemptHeader                                             string
	Failover, Resume                                          bool

	Replay struct {
		MaxSize, Memory, TotalMemory, TotalDisk int64
		Dir                                     string
	}
	Budget struct {
		On                           bool
		Burst, PerSuccess, PerSecond float64
	}
	Cooldown struct {
		On, Shared           bool
		Key                  string
		MaxWait, MaxDuration time.Duration
	}
	Stream struct {
		On                         bool
		FirstEventTimeout, MaxHold time.Duration
	}
	Breaker BreakerValues
	Limits  []LimitValues
	// KeyWait is the max_wait of credentials.
	KeyWait time.Duration
	Hedge   struct {
		Delay      time.Duration
		Percentile float64
		Methods    []string
	}
}

// Fault is a mistake in one option.
type Fault struct {
	Option string // with the blocks around it: "policy slow: max_attempts"
	Err    error
}

func (f *Fault) Error() string { return (*option.Fault)(f).Error() }
func (f *Fault) Unwrap() error { return f.Err }

// Compile checks all that can be checked without the file system. Its error joins a [*Fault] for each mistake.
func (c *Config) Compile() (*Values, error) {
	check := new(option.Checker)
	v := &Values{
		Policies:       c.policies(check),
		AttemptTimeout: check.Duration("attempt_timeout", string(option.UnlessOff(c.AttemptTimeout)), option.AboveZero),
		TotalTimeout:   check.Duration("total_timeout", string(option.UnlessOff(c.TotalTimeout)), option.AboveZero),
		IdleTimeout:    check.Duration("idle_timeout", string(option.UnlessOff(c.IdleTimeout)), option.AboveZero),
		InspectTimeout: check.Duration("inspect_timeout", string(c.InspectTimeout), option.AboveZero),
		InspectLimit:   check.Size("inspect_limit", string(c.InspectLimit), option.AboveZero),
		HoldResponse:   check.Size("hold_response", string(option.UnlessOff(c.HoldResponse)), option.AboveZero),
		OnExhausted:    cmp.Or(Exhausted(strings.ToLower(c.OnExhausted)), Pass),
		AttemptHeader:  option.UnlessOff(c.AttemptHeader),
		Failover:       check.Enabled("failover", string(cmp.Or(c.Failover, "on"))),
		Resume:         check.Enabled("resume", string(cmp.Or(c.Resume, "on"))),
	}
	if !utf8.ValidString(c.Name) {
		check.Refuse("name", c.Name, "text in UTF-8")
	}
	if v.InspectLimit > policy.MaxInspectLimit {
		check.Refuse("inspect_limit", string(c.InspectLimit), "at most 4MiB")
	}
	if !slices.Contains([]Exhausted{Pass, Flag, Error}, v.OnExhausted) {
		check.Refuse("on_exhausted", c.OnExhausted, "pass, flag or error")
	}
	c.checkAttemptHeader(check)
	c.Replay.compile(check, v)
	c.Budget.compile(check, v)
	c.Cooldown.compile(check, v)
	v.Breaker, v.Limits = c.Breaker.compile(check), c.Limit.compile(check)
	v.KeyWait = c.Credentials.compile(check, v, v.AttemptHeader)
	c.Hedge.compile(check, v)
	c.Stream.compile(check, v)
	var faults []error
	for _, fault := range check.Faults {
		faults = append(faults, (*Fault)(fault))
	}
	return v, errors.Join(faults...)
}

func (c *Config) checkAttemptHeader(check *option.Checker) {
	if name := option.UnlessOff(c.AttemptHeader); name != "" && !isFreeHeader(name, c.IdempotencyHeaders...) {
		check.Refuse("attempt_header", name, "a header name that has no other meaning, such as X-Attempt")
	}
}

// isFreeHeader reports a name that the transport could set without changing what the request means.
func isFreeHeader(name string, taken ...string) bool {
	taken = append([]string{"Host", "Content-Length", "Transfer-Encoding", "Connection", "Idempotency-Key", "X-Idempotency-Key"}, taken...)
	return httpguts.ValidHeaderFieldName(name) && !slices.ContainsFunc(taken, func(other string) bool { return strings.EqualFold(other, name) })
}

func (r Replay) compile(check *option.Checker, v *Values) {
	v.Replay.MaxSize = check.Size("replay: max_size", string(r.MaxSize), option.OrZero)
	v.Replay.Memory = check.Size("replay: memory", string(r.Memory), option.OrZero)
	v.Replay.TotalMemory = check.Size("replay: total_memory", string(r.TotalMemory), option.OrZero)
	v.Replay.TotalDisk = check.Size("replay: total_disk", string(r.TotalDisk), option.OrZero)
	v.Replay.Dir = r.Dir
}

func (h Hedge) compile(check *option.Checker, v *Values) {
	if option.UnlessOff(h.Delay) == "" {
		if len(h.Methods) > 0 {
			check.Note("hedge", errOffWithOptions)
		}
		return
	}
	var err error
	if number, ok := strings.CutPrefix(strings.ToLower(string(h.Delay)), "p"); ok {
		v.Hedge.Percentile, err = strconv.ParseFloat(number, 64)
	} else {
		v.Hedge.Delay, err = option.ParseDuration(string(h.Delay))
	}
	if err != nil || v.Hedge.Delay <= 0 && !(1 <= v.Hedge.Percentile && v.Hedge.Percentile < 100) {
		check.Refuse("hedge", string(h.Delay), "a duration above zero, such as 50ms, or a percentile from p1 to p99.9")
	}
	v.Hedge.Methods = h.Methods
	checkNamedMethods(check, "hedge", h.Methods)
}

func checkNamedMethods(check *option.Checker, name string, methods []string) {
	for _, method := range methods {
		if !httpguts.ValidHeaderFieldName(method) || strings.Contains(method, "*") {
			check.Refuse(name, method, "methods by name, such as "+http.MethodPut+" "+http.MethodPost)
		}
	}
}
