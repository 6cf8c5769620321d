package config

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/policy"
)

func (c *Config) policies(check *option.Checker) policy.Config {
	p := policy.Config{
		Name: cmp.Or(c.Name, "default"), Tags: c.Tags, Labels: c.Label, Dir: c.PolicyDir, Presets: c.Preset,
		Settings: c.compile(check, ""), AssumeIdempotent: c.AssumeIdempotent,
		IdempotencyHeaders: c.idempotencyHeaders(check),
	}
	p.Status, p.Errors = failures(check, "", c.Status, c.Errors)
	checkNamedMethods(check, "assume_idempotent", c.AssumeIdempotent)

	taken := map[string]bool{"default": true}
	add := func(word string, d Policy) {
		block := word + " " + d.Name
		if d.Name == "" {
			check.Note(word, errors.New("want a name"))
		} else if taken[d.Name] {
			check.Note(block, fmt.Errorf("duplicate name %q; each policy and deny needs its own, and default is taken", d.Name))
		}
		taken[d.Name] = true
		compiled := d.Deny.compile(check, block+": ")
		compiled.Deny, compiled.Settings = word == "deny", d.Settings.compile(check, block+": ")
		compiled.RetryAfter = d.RetryAfter
		check.Note(block+": retry_after", policy.Policy{RetryAfter: d.RetryAfter}.Validate())
		p.Policies = append(p.Policies, compiled)
	}
	for _, inline := range c.Policy {
		add("policy", inline)
	}
	for _, deny := range c.Deny {
		add("deny", Policy{Deny: deny})
	}

	if presets := (policy.Config{Presets: c.Preset}); c.Preset != nil {
		if len(check.Faults) == 0 {
			presets.Policies = p.Policies // whose names may clash with theirs
		}
		_, err := policy.New(presets)
		check.Note("preset", err)
	}
	return p
}

func (c *Config) idempotencyHeaders(check *option.Checker) []string {
	if len(c.IdempotencyHeaders) == 1 && strings.EqualFold(c.IdempotencyHeaders[0], "none") {
		return []string{}
	}
	for _, name := range c.IdempotencyHeaders {
		if !httpguts.ValidHeaderFieldName(name) || strings.EqualFold(name, "none") {
			check.Refuse("idempotency_headers", name, "header names, or none alone")
		}
	}
	return c.IdempotencyHeaders
}

func (d Deny) compile(check *option.Checker, block string) policy.Policy {
	p := policy.Policy{Name: d.Name, Methods: d.Methods, Rule: d.Rule}
	p.Status, p.Errors = failures(check, block, d.Status, d.Errors)
	if d.Methods != nil && len(d.Methods) == 0 {
		check.Note(block+"methods", errors.New("want at least one method; leave it out to select all"))
	}
	check.Note(block+"methods", policy.Policy{Methods: d.Methods}.Validate())
	check.Note(block+"rule", policy.Policy{Rule: d.Rule}.Validate())
	return p
}

func failures(check *option.Checker, block string, status, kinds List) ([]policy.StatusRange, []policy.Kind) {
	ranges, err := policy.ParseStatus(status...)
	check.Note(block+"status", err)
	parsed, err := policy.ParseKinds(kinds...)
	check.Note(block+"errors", err)
	return ranges, parsed
}

func (s *Settings) compile(check *option.Checker, block string) (compiled policy.Settings) {
	for _, setting := range option.Of(s) {
		var text string
		switch field := setting.Field.(type) {
		case *string:
			text = *field
		case *Number:
			text = string(*field)
		case *Duration:
			text = string(*field)
			if d, err := option.ParseDuration(text); err == nil && d > 0 {
				text = d.String() // Caddy knows days
			}
		}
		if text != "" {
			check.Note(block+setting.Name, compiled.Set(setting.Name, text))
		}
	}
	return compiled
}
