package settings

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/module/config"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Fallback is the JSON form of retry_fallback.
type Fallback struct {
	// The handler's name in logs and metrics. Default: "default".
	Name string `json:"name,omitempty"`
	// ordered, or rotate to start each request at the next target. Default: ordered.
	Strategy string `json:"strategy,omitempty"`
	// Statuses that mean "not carried out", after which any request moves on; or none. Default: 429.
	Refusals config.List `json:"refusals,omitzero"`
	// Statuses after which only a request that is safe to repeat moves on; or none. Default: 408 5xx.
	Status config.List `json:"status,omitzero"`
	// More methods that are always safe to repeat.
	AssumeIdempotent config.List `json:"assume_idempotent,omitzero"`
	// How long a target is skipped after three failures in a row that are its own. Default: 10s.
	Bench config.Duration `json:"bench,omitempty"`
	// How long one request may wait, in all: for a target to come free, and inside the targets. Default: 30s.
	MaxWait config.Duration `json:"max_wait,omitempty"`
	// Limits on the recording of request bodies.
	Replay config.Replay `json:"replay,omitzero"`
	// Two or more, in order of choice.
	Target Targets `json:"target,omitempty"`
}

// UnmarshalJSON refuses unknown and repeated options by name.
func (f *Fallback) UnmarshalJSON(data []byte) error { return option.DecodeJSON(data, option.Of(f)) }

// Parse reads this syntax:
//
//	retry_fallback [<matcher>] {
//		name <label>
//		strategy ordered|rotate
//		refusals <code|range|class>...|none
//		status <code|range|class>...|none
//		assume_idempotent <method>...
//		bench <duration>
//		max_wait <duration>
//		replay { max_size, memory, total_memory, total_disk, dir }
//		target <name> {
//			json_set <path> <value>
//			<directives>
//		}
//	}
func (f *Fallback) Parse(h httpcaddyfile.Helper) error {
	h.Next()
	if h.NextArg() {
		return h.Errf("retry_fallback takes no arguments, but got %q; put options in a { block }", h.Val())
	}
	accepted := option.Replace(option.Of(f), "target", &targetBlocks{&f.Target, h})
	return option.ParseBlock(h.Dispenser, accepted, func() error { _, err := f.Compile(); return err })
}

// FallbackValues is a checked [Fallback], with its defaults filled in but for those of the transport's options.
type FallbackValues struct {
	Name             string
	Rotate           bool
	Refusals, Status []policy.StatusRange
	Bench, MaxWait   time.Duration
	Transport        *config.Values // has replay and assume_idempotent
}

// Compile checks all but the targets' routes. Its error joins a fault for each mistake.
func (f *Fallback) Compile() (*FallbackValues, error) {
	check := new(option.Checker)
	v := &FallbackValues{
		Name: cmp.Or(f.Name, "default"), Rotate: strings.EqualFold(f.Strategy, "rotate"),
		Refusals: failureStatus(check, "refusals", f.Refusals, "429"),
		Status:   failureStatus(check, "status", f.Status, "408", "5xx"),
		Bench:    cmp.Or(check.Duration("bench", string(f.Bench), option.AboveZero), 10*time.Second),
		MaxWait:  max(0, cmp.Or(check.Duration("max_wait", string(f.MaxWait), option.OrZero), 30*time.Second)),
		// The next target has never seen an idempotency key.
		Transport: asTransport(check, config.Config{Replay: f.Replay, AssumeIdempotent: f.AssumeIdempotent, IdempotencyHeaders: config.List{}}),
	}
	check.Note("name", CheckName(v.Name))
	if f.Strategy != "" && !v.Rotate && !strings.EqualFold(f.Strategy, "ordered") {
		check.Refuse("strategy", f.Strategy, "ordered or rotate")
	}
	if len(f.Target) < 2 {
		check.Note("target", fmt.Errorf("want two or more, but got %d", len(f.Target)))
	}
	for i, t := range f.Target {
		check.Note("target", t.check(f.Target[:i]))
	}
	return v, check.Err()
}

// asTransport checks the options that a handler shares with the transport.
func asTransport(check *option.Checker, c config.Config) *config.Values {
	values, err := c.Compile()
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, each := range joined.Unwrap() {
			fault, _ := errors.AsType[*config.Fault](each)
			check.Note(fault.Option, fault.Err)
		}
	}
	return values
}

func failureStatus(check *option.Checker, name string, words config.List, otherwise ...string) []policy.StatusRange {
	if words == nil {
		words = otherwise
	}
	ranges, err := policy.ParseStatus(words...)
	check.Note(name, err)
	for i, r := range ranges {
		if r.Low < http.StatusMultipleChoices {
			check.Refuse(name, words[i], "statuses from 300 to 599, since a 2xx was carried out")
		}
	}
	return ranges
}
