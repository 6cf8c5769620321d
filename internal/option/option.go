// Package option is the one parser and checker of options, for the Caddyfile and for JSON.
// It fills structs whose fields have JSON tags. Values stay as they were written until a [Checker] reads them.
package option

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Option is a name and a pointer to its field. The type of that field says how the option is written:
//
//	a string type                   one value
//	one that is called Duration     the same, but in JSON a number counts nanoseconds
//	one that is called Switch       on or off, or just the option's name; in JSON it may be a boolean
//	a slice of strings              one or more values
//	a map of strings                a key and a value, on each of several lines
//	a struct                        a block; if it has a Switch called State, that is its argument
//	a slice of structs              several blocks; if they have a Name, that is their argument
//
// The fields of a struct that have the tag option:"argument" stand after its name, in their order. The last may be
// option:"optional", and if it is a slice it takes all the values that are left. In JSON
// they are members like any other, and a lone value stands for the first.
// A list of blocks that are only a name and a value may be one object, which maps each name to its value.
//
// A json.Unmarshaler reads itself from JSON, and a caddyfile.Unmarshaler from the Caddyfile.
type Option struct {
	Name  string
	Field any
}

// Repeated marks a field that reads itself, and whose option may stand more than once in a Caddyfile's block.
type Repeated interface{ Repeats() }

// Numbered is what a [Fault] calls the nth of several blocks that have no names.
func Numbered(name string, n int) string {
	if n == 1 {
		return name
	}
	return fmt.Sprint(name, " ", n)
}

// IsAbsent reports a block that was not written.
func IsAbsent[T any](block T) bool { return reflect.ValueOf(block).IsZero() }

func isSwitch(v reflect.Value) bool { return v.Type().Name() == "Switch" }

// grow adds an element to a slice, and returns it.
func grow(slice reflect.Value) reflect.Value {
	slice.Set(reflect.Append(slice, reflect.Zero(slice.Type().Elem())))
	return slice.Index(slice.Len() - 1)
}

// Of lists the fields of a struct under their JSON names, so that the Caddyfile has the same ones.
func Of[T any](block *T) []Option { return fieldsOf(reflect.ValueOf(block).Elem()) }

func fieldsOf(block reflect.Value) (all []Option) {
	for _, field := range reflect.VisibleFields(block.Type()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			all = append(all, Option{name, block.FieldByIndex(field.Index).Addr().Interface()})
		}
	}
	return all
}

// argumentsOf lists the fields of a block that stand on its first line, and says how many of them must.
func argumentsOf(block reflect.Value) (all []Option, required int) {
	for _, field := range reflect.VisibleFields(block.Type()) {
		if kind := field.Tag.Get("option"); kind != "" {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			all = append(all, Option{name, block.FieldByIndex(field.Index).Addr().Interface()})
			if kind == "argument" {
				required++
			}
		}
	}
	return all, required
}

// Without leaves out the options with these names.
func Without(options []Option, names ...string) []Option {
	return slices.DeleteFunc(options, func(o Option) bool { return slices.Contains(names, o.Name) })
}

// Replace gives the option with this name another field, which usually reads itself.
func Replace(options []Option, name string, field any) []Option {
	options[slices.IndexFunc(options, func(o Option) bool { return o.Name == name })].Field = field
	return options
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
	"credentials":         {"credential", "keys", "api_keys", "auth", "oauth2"},
	"scope":               {"scopes"},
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
