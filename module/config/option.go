package config

import "github.com/caddy-retry/caddy-retry/internal/option"

// Option is a name and a pointer to its field.
//
// Deprecated: It is for this module's own use.
type Option struct {
	Name  string
	Field any
}

// Block is a group of options.
//
// Deprecated: It is for this module's own use.
type Block interface{ Options() []Option }

// Find returns the field of the option with this name. The error says what is accepted.
//
// Deprecated: It is for this module's own use.
func Find(options []Option, name string) (field any, err error) {
	var all []option.Option
	for _, o := range options {
		all = append(all, option.Option(o))
	}
	return option.Find(all, name)
}

func optionsOf[T any](block *T, except ...string) (all []Option) {
	for _, o := range option.Without(option.Of(block), except...) {
		all = append(all, Option(o))
	}
	return all
}

// Options lists what c accepts.
func (c *Config) Options() []Option { return optionsOf(c) }

// Options lists what d accepts beside its name.
func (d *Deny) Options() []Option { return optionsOf(d, "name") }

// Options lists what p accepts beside its name.
func (p *Policy) Options() []Option { return optionsOf(p, "name") }

// Options lists what r accepts.
func (r *Replay) Options() []Option { return optionsOf(r) }

// Options lists what b accepts.
func (b *Budget) Options() []Option { return optionsOf(b) }

// Options lists what c accepts.
func (c *Cooldown) Options() []Option { return optionsOf(c) }

// Options lists what b accepts.
func (b *Breaker) Options() []Option { return optionsOf(b) }

// Options lists what l accepts.
func (l *Limit) Options() []Option { return optionsOf(l) }

// Options lists what s accepts.
func (s *Stream) Options() []Option { return optionsOf(s) }
