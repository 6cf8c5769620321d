// Package option is the one parser and checker of options, for the Caddyfile and for JSON.
// It also holds the options of `transport retry`, which the handlers share in part.
// Values stay as they were written until a [Checker] reads them.
package option

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Option is a name and a pointer to its field. A field whose type is not one of this package's
// reads itself, as a json.Unmarshaler and a caddyfile.Unmarshaler.
type Option struct {
	Name  string
	Field any
}

// Block is a group of options.
type Block interface{ Options() []Option }

// switchedBlock is a block that may be on or off, and is on if it is written at all.
type switchedBlock interface {
	Block
	state() *Switch
}

// Repeated marks a field that reads itself, and whose option may stand more than once in a Caddyfile's block.
type Repeated interface{ Repeats() }

// Of lists the fields of a struct under their JSON names, so that the Caddyfile has the same ones.
func Of[T any](block *T) (all []Option) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[T]()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			all = append(all, Option{name, reflect.ValueOf(block).Elem().FieldByIndex(field.Index).Addr().Interface()})
		}
	}
	return all
}

// Without leaves out the options with these names.
func Without(options []Option, names ...string) []Option {
	return slices.DeleteFunc(options, func(o Option) bool { return slices.Contains(names, o.Name) })
}

// otherWords are what other tools call our options.
var otherWords = map[string][]string{
	"max_attempts":        {"max_retries", "retries", "attempts", "num_retries", "lb_retries", "tries", "max_tries", "retry"},
	"backoff_strategy":    {"backoff", "strategy"},
	"initial_delay":       {"backoff", "delay", "interval", "initial_interval", "base_interval", "lb_try_interval", "wait"},
	"max_delay":           {"max_interval", "max_backoff"},
	"random_jitter":       {"jitter"},
	"multiplier":          {"factor", "backoff_factor", "backoff_multiplier"},
	"max_elapsed_time":    {"lb_try_duration", "max_elapsed", "max_time"},
	"attempt_timeout":     {"timeout", "per_try_timeout"},
	"total_timeout":       {"timeout", "deadline"},
	"status":              {"statuses", "status_codes", "codes", "retry_on", "retriable_status_codes"},
	"errors":              {"error", "retry_on"},
	"methods":             {"method"},
	"assume_idempotent":   {"method", "methods", "non_idempotent"},
	"rule":                {"conditions", "condition", "when", "expression"},
	"policy":              {"policies", "rule", "lb_retry_match"},
	"preset":              {"presets"},
	"breaker":             {"circuit_breaker"},
	"limit":               {"limits", "rate_limit", "ratelimit", "rate", "concurrency"},
	"label":               {"labels"},
	"tags":                {"tag"},
	"idempotency_headers": {"idempotency_header", "idempotency_key"},
}

// Find returns the field of the option with this name. The error says what is accepted.
func Find(options []Option, name string) (field any, err error) {
	var all, likely []string
	spelling := strings.ReplaceAll(strings.ToLower(name), "-", "_")
	for _, option := range options {
		if option.Name == name {
			return option.Field, nil
		}
		all = append(all, option.Name)
		if option.Name == spelling || slices.Contains(otherWords[option.Name], spelling) {
			likely = append(likely, option.Name)
		}
	}
	if len(likely) == 0 {
		return nil, fmt.Errorf("unknown option %q; want one of %s", name, strings.Join(all, ", "))
	}
	note := ""
	if likely[0] == "max_attempts" {
		note = ", which counts the first attempt too"
	}
	return nil, fmt.Errorf("unknown option %q; use %s%s", name, strings.Join(likely, " or "), note)
}
