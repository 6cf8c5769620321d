package settings

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/module/config"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Queue is the JSON form of retry_queue.
type Queue struct {
	// Of these, a queue has the name, attempt_timeout, and those that choose failures and waits.
	config.Config

	// Attempts at once, on one instance. Default: 16.
	Concurrency config.Number `json:"concurrency,omitempty"`
	// A placeholder. Requests with one value are delivered one at a time, in order. Default: none.
	OrderBy string `json:"order_by,omitempty"`
	// continue, or stop to make a dead delivery hold the later ones with its value. Default: continue.
	OnDead string `json:"on_dead,omitempty"`
	// A placeholder by which a sender's repeat is known, or none. Default: {header.Idempotency-Key}; with verify, the event's id.
	UniqueBy string `json:"unique_by,omitempty"`
	// How long a client waits for the upstream's own answer before it gets a 202. Default: none.
	Wait config.Duration `json:"wait,omitempty"`
	// How long a delivered request is kept. Default: 24h.
	Keep config.Duration `json:"keep,omitempty"`
	// How long a dead or canceled one is kept. Default: 14d.
	KeepDead config.Duration `json:"keep_dead,omitempty"`
	Limits
	// With this many deliveries that have not ended, a request gets 503. Default: 1000000.
	MaxPending config.Number `json:"max_pending,omitempty"`
	// The size of the requests' bodies that the queue may keep. Default: none.
	MaxBytes config.Number `json:"max_bytes,omitempty"`
	// The routes that make each attempt.
	Deliver Routes `json:"deliver,omitzero"`
	Sending
	// Turns away the requests that a webhook's sender has not signed, and signs each attempt afresh. Default: none.
	Verify Verify `json:"verify,omitzero"`
	// The answer to a request that has been stored.
	Acknowledge Acknowledge `json:"acknowledge,omitzero"`
	// Keeps one receiver's trouble away from the others. Default: none.
	GroupBy GroupBy `json:"group_by,omitzero"`
	// Tells of deliveries that have ended, and of groups that have been paused. Default: none.
	Notify Notify `json:"notify,omitzero"`
	// Up to 8 placeholders by their names. Operators see their values, and find deliveries by them. Default: none.
	Label map[string]string `json:"label,omitempty"`
	// Lets operators see each request and its latest answer, with credentials masked. Default: off.
	ShowContent config.Switch `json:"show_content,omitempty"`
}

// Routes is a list of routes, as in a subroute handler.
type Routes struct {
	json.RawMessage
	helper httpcaddyfile.Helper
}

// UnmarshalCaddyfile reads a block of directives.
func (r *Routes) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	handler, err := httpcaddyfile.ParseSegmentAsSubroute(r.helper.WithDispenser(d))
	if err == nil {
		r.RawMessage, err = json.Marshal(handler.(*caddyhttp.Subroute).Routes)
	}
	return err
}

// IsZero leaves routes that were not written out of JSON.
func (r Routes) IsZero() bool { return r.RawMessage == nil }

func (r Routes) empty() bool { return !gjson.GetBytes(r.RawMessage, "#.handle|@flatten|0").Exists() }

var sharedWithTransport = []string{
	"status", "errors", "max_attempts", "initial_delay", "backoff_strategy", "multiplier", "random_jitter", "max_delay",
	"max_elapsed_time", "max_retry_after", "policy", "deny", "preset", "policy_dir", "attempt_timeout",
}

// Accepts lists the options beside the name.
func (q *Queue) Accepts() []option.Option {
	return slices.DeleteFunc(option.Of(q), func(o option.Option) bool {
		return slices.Contains(option.Of(&q.Config), o) && !slices.Contains(sharedWithTransport, o.Name)
	})
}

// UnmarshalJSON refuses unknown and repeated options by name.
func (q *Queue) UnmarshalJSON(data []byte) error {
	return option.DecodeJSON(data, append(q.Accepts(), option.Option{Name: "name", Field: &q.Name}))
}

// Parse reads this syntax:
//
//	retry_queue [<matcher>] <name> {
//		status, errors, policy, deny, preset, policy_dir and the settings, as in transport retry
//		attempt_timeout <duration>
//		concurrency <n>
//		order_by <placeholder>|none
//		on_dead continue|stop
//		unique_by <placeholder>|none
//		wait <duration>|none
//		keep <duration>
//		keep_dead <duration>
//		max_body <size>
//		max_response <size>
//		max_pending <n>
//		max_bytes <size>|none
//		deliver { <directives> }
//		send_to <url> [{ headers <name>...; allow <cidr>... }]
//		sign <secret>...
//		verify <sender> <secret>... [{ tolerance <duration> }]
//		verify hmac <secret>... { header <name>; prefix <text>; hash <name>; encoding hex|base64 }
//		acknowledge <status> [<body>]
//		group_by <placeholder> [{ concurrency <n>; max_pending <n>; pause_on <status>...; pause_after <duration> }]
//		notify [<event>...] { <directives>, or send_to; sign }
//		label <name> <placeholder>
//		show_content
//	}
func (q *Queue) Parse(h httpcaddyfile.Helper) error {
	h.Next()
	if !h.AllArgs(&q.Name) {
		return h.Err("retry_queue: want one name and then a { block }")
	}
	q.Deliver.helper, q.Notify.Routes.helper = h, h
	return option.ParseBlock(h.Dispenser, q.Accepts(), func() error { _, err := q.Compile(); return err })
}

// QueueValues is a checked [Queue], with its defaults filled in.
type QueueValues struct {
	Name                                 string
	Policies                             policy.Config
	AttemptTimeout, Wait, Keep, KeepDead time.Duration
	Concurrency, MaxPending              int64
	MaxBody, MaxResponse                 int64
	MaxBytes                             int64  // 0 for none
	OrderBy, UniqueBy                    string // empty for none
	StopOnDead, ShowContent              bool
	Labels                               map[string]string // placeholders, by name
	// UniqueByEvent says that a repeat is known by the id of its event, in place of UniqueBy.
	UniqueByEvent bool

	To          Destination
	Acknowledge AcknowledgeValues
	// Each of these is nil if its option is absent.
	Verify *VerifyValues
	Groups *GroupValues
	Notify *NotifyValues
}

// Compile checks all that can be checked without the file system. Its error joins a fault for each mistake.
func (q *Queue) Compile() (*QueueValues, error) {
	check := new(option.Checker)
	check.Note("name", CheckName(q.Name))
	v := q.compileOptions(check)
	v.To, v.Notify = q.Sending.compile(check, q.Deliver, "deliver", ""), q.Notify.compile(check, v)
	v.checkSecretHeaders(check)
	v.Labels = compileLabels(check, q.Label, v.signs())
	return v, check.Err()
}

// compileOptions leaves out where the deliveries and the notices go.
func (q *Queue) compileOptions(check *option.Checker) *QueueValues {
	v := &QueueValues{
		Name:           q.Name,
		Verify:         q.Verify.compile(check),
		Groups:         q.GroupBy.compile(check),
		Policies:       q.policies(check),
		AttemptTimeout: cmp.Or(check.Duration("attempt_timeout", string(q.AttemptTimeout), option.AboveZero), 30*time.Second),
		Keep:           cmp.Or(check.Duration("keep", string(q.Keep), option.AboveZero), 24*time.Hour),
		KeepDead:       cmp.Or(check.Duration("keep_dead", string(q.KeepDead), option.AboveZero), 14*24*time.Hour),
		Concurrency:    count(check, "concurrency", q.Concurrency, 16, 10_000),
		MaxPending:     count(check, "max_pending", q.MaxPending, 1_000_000, 1e12),
		ShowContent:    check.Enabled("show_content", string(q.ShowContent)),
		StopOnDead:     strings.EqualFold(q.OnDead, "stop"),
	}
	v.MaxBody, v.MaxResponse = q.Limits.compile(check)
	v.MaxBytes = check.Size("max_bytes", string(option.UnlessOff(q.MaxBytes)), option.AboveZero)
	v.Wait = max(0, check.Duration("wait", string(option.UnlessOff(q.Wait)), option.OrZero))
	if option.UnlessOff(q.OrderBy) != "" {
		v.OrderBy = template(check, "order_by", q.OrderBy)
	}
	v.Acknowledge, v.UniqueByEvent = q.Acknowledge.compile(check, v.Verify), v.Verify != nil && q.UniqueBy == ""
	if uniqueBy := option.UnlessOff(cmp.Or(q.UniqueBy, "{header.Idempotency-Key}")); uniqueBy != "" && !v.UniqueByEvent {
		v.UniqueBy = template(check, "unique_by", uniqueBy)
	}
	if q.OnDead != "" && !v.StopOnDead && !strings.EqualFold(q.OnDead, "continue") {
		check.Refuse("on_dead", q.OnDead, "continue or stop")
	} else if v.StopOnDead && v.OrderBy == "" {
		check.Note("on_dead", errors.New("without order_by a delivery has no successors to stop; add that, or remove this"))
	}
	return v
}

// policies is the transport's compiler, with the patience of a queue for what is not set.
func (q *Queue) policies(check *option.Checker) policy.Config {
	c := q.Config
	c.AttemptTimeout = "" // which here cannot be none
	if c.Status == nil {
		c.Status = config.List{"408", "429", "5xx"}
	}
	if c.Errors == nil {
		c.Errors = config.List{"refused", "dns", "tls", "certificate", "reset", "timeout", "truncated", "other"}
	}
	c.MaxAttempts, c.InitialDelay = cmp.Or(c.MaxAttempts, "unlimited"), cmp.Or(c.InitialDelay, "1s")
	c.MaxElapsedTime, c.MaxRetryAfter = cmp.Or(c.MaxElapsedTime, "72h"), cmp.Or(c.MaxRetryAfter, "1h")
	p := asTransport(check, c).Policies
	if p.Settings.MaxDelay == nil {
		for i := range p.Policies {
			if !p.Policies[i].Deny {
				fillMaxDelay(&p.Policies[i].Settings)
			}
		}
		fillMaxDelay(&p.Settings)
	}
	return p
}

func fillMaxDelay(s *policy.Settings) {
	if s.MaxDelay == nil && s.InitialDelay != nil {
		s.MaxDelay = new(max(100*time.Second, *s.InitialDelay))
	}
}
