package config

import (
	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Stream holds an event stream back until its first content. In JSON it is an object, or a switch.
type Stream struct {
	State Switch `json:"-"`
	// Ends an attempt that has had its headers for this long, and no content. Default: none.
	FirstEventTimeout Duration `json:"first_event_timeout,omitempty"`
	// After this the stream is handed on, even without content. Default: 30s.
	MaxHold Duration `json:"max_hold,omitempty"`
	// A CEL expression over `input` that is true for an event that is not content yet.
	Prelude string `json:"prelude,omitempty"`
}

// MarshalJSON writes the switch if it is off, and otherwise the options.
func (s Stream) MarshalJSON() ([]byte, error) {
	type options Stream
	return marshalSwitched(s.State, options(s))
}

func (s Stream) compile(check *option.Checker, v *Values) {
	v.Stream.On = check.Enabled("stream", string(s.State))
	v.Stream.FirstEventTimeout = check.Duration("stream: first_event_timeout", string(option.UnlessOff(s.FirstEventTimeout)), option.AboveZero)
	v.Stream.MaxHold = check.Duration("stream: max_hold", string(s.MaxHold), option.AboveZero)
	v.Policies.Prelude = s.Prelude
	check.Note("stream: prelude", policy.Policy{Rule: s.Prelude}.Validate())
	if option.IsOff(s.State) && s != (Stream{State: s.State}) {
		check.Note("stream", errOffWithOptions)
	}
}
