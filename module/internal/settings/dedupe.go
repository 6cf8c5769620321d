package settings

import (
	"cmp"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/module/config"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Caller is who sent a request, unless a scope says otherwise.
var Caller = []string{"{http.request.header.Authorization}", "{http.request.header.X-Api-Key}", "{http.auth.user.id}"}

// Dedupe is the JSON form of retry_dedupe. The zero value is a complete configuration.
type Dedupe struct {
	// Keys of different names never meet. Default: "default".
	Name string `json:"name,omitempty"`
	// The request header with the key. Default: Idempotency-Key.
	Header string `json:"header,omitempty"`
	// Placeholders that say who the caller is. Default: Authorization, X-Api-Key and Caddy's user id.
	Scope config.List `json:"scope,omitzero"`
	// Answers a POST or PATCH without a key with 400. Default: off.
	Require config.Switch `json:"require,omitempty"`
	// How long a key is kept after its request has ended. Default: 24h.
	TTL config.Duration `json:"ttl,omitempty"`
	// The same for a key whose outcome is unknown. Default: as ttl.
	KeepUnknown config.Duration `json:"keep_unknown,omitempty"`
	// How long a repeat waits for the first request. Default: 30s.
	MaxWait config.Duration `json:"max_wait,omitempty"`
	// Statuses that mean "not carried out", which free the key; or none. Default: 401 and 429.
	Refusals config.List `json:"refusals,omitzero"`
	Limits
	// Says that the upstream honours the key too, so an unknown outcome may run again. Default: off.
	UpstreamDedupes config.Switch `json:"upstream_dedupes,omitempty"`
	// Up to 8 placeholders by their names. Operators see their values, and find keys by them. Default: none.
	Label map[string]string `json:"label,omitempty"`
}

// UnmarshalJSON refuses unknown and repeated options by name.
func (d *Dedupe) UnmarshalJSON(data []byte) error { return option.DecodeJSON(data, option.Of(d)) }

// UnmarshalCaddyfile reads this syntax:
//
//	retry_dedupe [<matcher>] [{
//		name <label>
//		header <name>
//		scope <placeholder>...
//		require
//		ttl <duration>
//		keep_unknown <duration>
//		max_wait <duration>
//		refusals <code|range|class>...|none
//		max_body <size>
//		max_response <size>
//		upstream_dedupes
//		label <name> <placeholder>
//	}]
func (d *Dedupe) UnmarshalCaddyfile(tokens *caddyfile.Dispenser) error {
	tokens.Next()
	if tokens.NextArg() {
		return tokens.Errf("retry_dedupe takes no arguments, but got %q; put options in a { block }", tokens.Val())
	}
	return option.ParseBlock(tokens, option.Of(d), func() error { _, err := d.Compile(); return err })
}

// DedupeValues is a checked [Dedupe], with its defaults filled in.
type DedupeValues struct {
	Name, Header              string
	Scope                     []string
	Require, UpstreamDedupes  bool
	TTL, KeepUnknown, MaxWait time.Duration
	Labels                    map[string]string // placeholders, by name
	Refusals                  []policy.StatusRange
	MaxBody, MaxResponse      int64
}

// Compile checks the options. Its error joins a fault for each mistake.
func (d *Dedupe) Compile() (*DedupeValues, error) {
	check := new(option.Checker)
	v := &DedupeValues{
		Name: cmp.Or(d.Name, "default"), Header: http.CanonicalHeaderKey(cmp.Or(d.Header, "Idempotency-Key")),
		Require: check.Enabled("require", string(d.Require)), UpstreamDedupes: check.Enabled("upstream_dedupes", string(d.UpstreamDedupes)),
		TTL:      cmp.Or(check.Duration("ttl", string(d.TTL), option.AboveZero), 24*time.Hour),
		MaxWait:  max(0, cmp.Or(check.Duration("max_wait", string(d.MaxWait), option.OrZero), 30*time.Second)),
		Refusals: failureStatus(check, "refusals", d.Refusals, "401", "429"),
	}
	v.KeepUnknown = cmp.Or(check.Duration("keep_unknown", string(d.KeepUnknown), option.AboveZero), v.TTL)
	v.Labels = compileLabels(check, d.Label, nil)
	v.MaxBody, v.MaxResponse = d.compile(check)
	check.Note("name", CheckName(v.Name))
	checkHeaderName(check, "header", v.Header, "Idempotency-Key")
	for _, text := range d.Scope {
		v.Scope = append(v.Scope, template(check, "scope", text))
	}
	if v.Scope == nil {
		v.Scope = Caller
	}
	return v, check.Err()
}
