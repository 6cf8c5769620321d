// Package config is the configuration of `transport retry`, as JSON and the Caddyfile share it.
// Values stay as they were written until Config.Compile checks them.
package config

import "github.com/caddy-retry/caddy-retry/internal/option"

// Config is the JSON form of the transport. The zero value is a complete configuration.
type Config = option.Config

// Settings and the others here are the blocks of a Config.
type (
	Settings = option.Settings
	Policy   = option.Policy
	Policies = option.Policies
	Deny     = option.Deny
	Denies   = option.Denies
	Replay   = option.Replay
	Budget   = option.Budget
	Cooldown = option.Cooldown
	Breaker  = option.Breaker
	Limit    = option.Limit
	Limits   = option.Limits
	Hedge    = option.Hedge
	Stream   = option.Stream
)

// Number and the others here are the values in a Config, as they were written.
type (
	Number   = option.Number
	Duration = option.Duration
	Switch   = option.Switch
	List     = option.List
	Labels   = option.Labels
)

// Values is what Config.Compile returns.
type Values = option.Values

// Fault is a mistake in one option.
type Fault = option.Fault

// BreakerValues and the others here are parts of Values.
type (
	BreakerValues = option.BreakerValues
	LimitValues   = option.LimitValues
	Exhausted     = option.Exhausted
)

// The values of on_exhausted.
const (
	Pass  = option.Pass
	Flag  = option.Flag
	Error = option.Error
)

// Option is a name and a pointer to its field.
//
// Deprecated: It is for this module's own parser.
type Option = option.Option

// Block is a group of options.
//
// Deprecated: It is for this module's own parser.
type Block = option.Block

// Find returns the field of the option with this name. The error says what is accepted.
//
// Deprecated: It is for this module's own parser.
func Find(options []Option, name string) (field any, err error) { return option.Find(options, name) }
