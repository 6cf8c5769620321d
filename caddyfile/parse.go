// Package caddyfile turns the tokens of `transport retry` into its configuration.
package caddyfile

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/module/config"
)

// Parsed is a checked configuration. The wrapped transport is still a module, because
// reverse_proxy goes on to set it up for the upstreams' scheme.
type Parsed struct {
	Config        config.Config
	Transport     http.RoundTripper // nil if none was written
	TransportName string
}

// Parse reads this syntax:
//
//	transport retry {
//		name <label>
//		tags <tag>...
//		label <key> <value>
//		status <code|range|class>...|none
//		errors <kind>...|none
//		<setting>...
//		policy <name> {
//			methods <method>...
//			status ...
//			errors ...
//			rule <CEL>
//			retry_after <CEL>
//			<setting>...
//		}
//		deny <name> { methods, status, errors, rule }
//		preset <name>...
//		policy_dir <path>
//		assume_idempotent <method>...
//		idempotency_headers <name>...|none
//		attempt_timeout <duration>
//		total_timeout <duration>
//		idle_timeout <duration>
//		on_exhausted pass|flag|error
//		attempt_header <name>
//		replay { max_size, memory, total_memory, total_disk, dir }
//		inspect_limit <size>
//		inspect_timeout <duration>
//		budget [off] [{ burst, per_success, per_second }]
//		cooldown [{ key, max_wait, max_duration, shared }]
//		breaker [{ max_wait }]
//		limit { rate, concurrency, key, max_wait, shared }
//		credentials {
//			key <name> <value>
//			file <path>
//			oauth2 <token url> { client_id, client_secret, scope, param }
//			header <name> [<prefix>]
//			invalid <CEL>
//			stick_by <placeholder>
//			max_wait <duration>
//		}
//		failover [off]
//		hedge <duration>|p<NN> [<method>...]
//		resume [off]
//		hold_response <size>
//		stream [off] [{ first_event_timeout, max_hold, prelude }]
//		transport <module> { ... }
//		<option of transport http>...
//	}
//
// The settings are max_attempts, initial_delay, backoff_strategy, multiplier, random_jitter,
// max_delay, max_elapsed_time and max_retry_after.
func Parse(d *caddyfile.Dispenser) (*Parsed, error) {
	p := &transportParser{Dispenser: d}
	d.Next()
	if d.NextArg() {
		return nil, d.Errf("transport retry takes no arguments, but got %q; put options in a { block }", d.Val())
	}
	options := option.Replace(option.Of(&p.Config), "hedge", (*hedgeLine)(&p.Config.Hedge))
	options = option.Replace(options, "transport", (*wrappedTransport)(&p.Parsed))
	err := option.ParseBlockWith(d, options, p.takeHTTPOption, func() error {
		if err := p.nestHTTPOptions(); err != nil {
			return err
		}
		_, err := p.Config.Compile()
		return err
	})
	if err != nil {
		return nil, err
	}
	return &p.Parsed, nil
}

type transportParser struct {
	*caddyfile.Dispenser
	Parsed
	httpOptions []caddyfile.Token
}

type hedgeLine config.Hedge

func (h *hedgeLine) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	args := d.RemainingArgs()
	switch {
	case len(args) == 0:
		return d.Err("hedge: want a duration such as 50ms or a percentile such as p95, and then any methods")
	case slices.Contains(args, ""):
		return d.Err("hedge: a value is empty")
	case d.NextBlock(0):
		return d.Err("hedge: takes no { block }")
	}
	h.Delay, h.Methods = config.Duration(args[0]), append(config.List(nil), args[1:]...)
	return nil
}

type wrappedTransport Parsed

func (w *wrappedTransport) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	if !d.NextArg() || d.Val() == "retry" {
		return d.Err("transport: want the name of another transport module, such as http")
	}
	w.TransportName = d.Val()
	module, err := caddyfile.UnmarshalModule(d, "http.reverse_proxy.transport."+w.TransportName)
	if err != nil {
		return err
	}
	var ok bool
	if w.Transport, ok = module.(http.RoundTripper); !ok {
		return d.Errf("transport: the module %s cannot send requests", w.TransportName)
	}
	return nil
}
