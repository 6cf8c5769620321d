// Package config is the configuration of `transport retry`, as JSON and the Caddyfile share it.
// Values stay as they were written until [Config.Compile] checks them.
package config

import "encoding/json"

// Config is the JSON form of the transport. The zero value is a complete configuration.
type Config struct {
	// The transport's name in logs, metrics and rules. Default: "default".
	Name string `json:"name,omitempty"`
	// Tags for `match` in policy files.
	Tags List `json:"tags,omitzero"`
	// Labels for `match` in policy files.
	Label Labels `json:"label,omitempty"`

	// The statuses that the default policy retries: codes, ranges (500-504), classes (5xx), or none.
	// Default: 408 429 502 503 504.
	Status List `json:"status,omitzero"`
	// The kinds of error that the default policy retries, or none.
	// Default: refused dns tls reset timeout truncated.
	Errors List `json:"errors,omitzero"`
	Settings

	// Policies, in order of choice.
	Policy Policies `json:"policy,omitempty"`
	// Failures that are never retried.
	Deny Denies `json:"deny,omitempty"`
	// Built-in policies: openai, anthropic, gemini, aws, stripe, github, graphql, grpc, ratelimited.
	Preset List `json:"preset,omitzero"`
	// A folder of policy files, read at each load.
	PolicyDir string `json:"policy_dir,omitempty"`

	// More methods that are always safe to repeat.
	AssumeIdempotent List `json:"assume_idempotent,omitzero"`
	// Headers that make any request safe to repeat, or none. Default: Idempotency-Key X-Idempotency-Key.
	IdempotencyHeaders List `json:"idempotency_headers,omitzero"`
	// Ends an attempt that has no response headers yet. Default: none.
	AttemptTimeout Duration `json:"attempt_timeout,omitempty"`
	// Ends all attempts and waits. Default: none.
	TotalTimeout Duration `json:"total_timeout,omitempty"`
	// Breaks off a response body that sends nothing for this long. Default: none.
	IdleTimeout Duration `json:"idle_timeout,omitempty"`
	// What becomes of a response whose retries ran out: pass, flag or error. Default: pass.
	OnExhausted string `json:"on_exhausted,omitempty"`
	// A request header that carries the attempt's number. Default: none.
	AttemptHeader string `json:"attempt_header,omitempty"`

	// Limits on the recording of request bodies.
	Replay Replay `json:"replay,omitzero"`
	// How much of a response body a rule can see. Default: 64KiB.
	InspectLimit Number `json:"inspect_limit,omitempty"`
	// How long a rule waits for it. Default: 2s.
	InspectTimeout Duration `json:"inspect_timeout,omitempty"`

	// The limit on retries that requests to one upstream share. Default: on.
	Budget Budget `json:"budget,omitzero"`
	// Pauses or paces requests when an upstream's rejections show a limit. Default: off.
	Cooldown Cooldown `json:"cooldown,omitzero"`
	// Holds requests while an upstream is down. Default: off.
	Breaker Breaker `json:"breaker,omitzero"`
	// Known limits of each upstream, which must all allow an attempt. Default: none.
	Limit Limits `json:"limit,omitempty"`
	// API keys or an OAuth2 client, in place of the clients' own credentials. Default: none.
	Credentials Credentials `json:"credentials,omitzero"`
	// Sends retries to other upstreams. Default: on.
	Failover Switch `json:"failover,omitempty"`
	// Starts a second attempt beside a slow one. Default: off.
	Hedge Hedge `json:"hedge,omitzero"`
	// Goes on with a download that breaks off. Default: on.
	Resume Switch `json:"resume,omitempty"`
	// Reads a response up to this size whole before handing it on. Default: off.
	HoldResponse Number `json:"hold_response,omitempty"`
	// Retries an event stream that fails before its first content. Default: off.
	Stream Stream `json:"stream,omitzero"`

	// The transport that makes each attempt. Default: http.
	TransportRaw json.RawMessage `json:"transport,omitempty" caddy:"namespace=http.reverse_proxy.transport inline_key=protocol"`
}

// Settings say how often a policy retries and how long it waits.
type Settings struct {
	// Counts the first attempt; or unlimited. Default: 3.
	MaxAttempts Number `json:"max_attempts,omitempty"`
	// The first wait. Default: 100ms.
	InitialDelay Duration `json:"initial_delay,omitempty"`
	// constant, linear or exponential. Default: exponential.
	BackoffStrategy string `json:"backoff_strategy,omitempty"`
	// The growth of exponential waits. Default: 2.
	Multiplier Number `json:"multiplier,omitempty"`
	// 0 to 1, or full. Default: 0.2.
	RandomJitter Number `json:"random_jitter,omitempty"`
	// The longest backoff. Default: 30s, or initial_delay if that is larger.
	MaxDelay Duration `json:"max_delay,omitempty"`
	// No attempt starts later than this after the request came. Default: none.
	MaxElapsedTime Duration `json:"max_elapsed_time,omitempty"`
	// A longer hint from the server ends the retries. Default: 30s.
	MaxRetryAfter Duration `json:"max_retry_after,omitempty"`
}

// Deny selects failures. It matches when each selector that it sets holds.
type Deny struct {
	Name    string `json:"name"`
	Methods List   `json:"methods,omitzero"`
	Status  List   `json:"status,omitzero"`
	Errors  List   `json:"errors,omitzero"`
	// A CEL expression over `input`.
	Rule string `json:"rule,omitempty"`
}

// Policy selects failures as a [Deny] does, and retries them. To name a method declares it safe to repeat.
type Policy struct {
	Deny
	Settings
	// A CEL expression over `input` that gives the server's hint. Default: the hint in the headers.
	RetryAfter string `json:"retry_after,omitempty"`
}

// Replay limits the recording of request bodies. A body past a limit is sent once.
type Replay struct {
	// For one body. Default: 64MiB.
	MaxSize Number `json:"max_size,omitempty"`
	// For one body, before it goes to disk. Default: 1MiB.
	Memory Number `json:"memory,omitempty"`
	// Default: 128MiB.
	TotalMemory Number `json:"total_memory,omitempty"`
	// 0 never touches the disk. Default: 2GiB.
	TotalDisk Number `json:"total_disk,omitempty"`
	// Default: the system's temporary folder.
	Dir string `json:"dir,omitempty"`
}

// Hedge says when a second attempt starts. In JSON it is an object, or just the delay.
type Hedge struct {
	// A duration, or a percentile of the upstream's recent time to headers, such as p95.
	Delay Duration `json:"delay"`
	// Methods beyond GET, HEAD, OPTIONS and QUERY.
	Methods List `json:"methods,omitzero"`
}
