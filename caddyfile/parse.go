// Package caddyfile turns the tokens of `transport retry` into its configuration.
package caddyfile

import (
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-retry/caddy-retry/internal/option"
)

// Parsed is a checked Config, with the wrapped Transport and its TransportName if one was written.
type Parsed = option.Parsed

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
//		limit { rate, concurrency, key, max_wait }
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
func Parse(d *caddyfile.Dispenser) (*Parsed, error) { return option.ParseTransport(d) }
