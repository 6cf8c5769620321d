package settings

import (
	"errors"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/module/config"
)

// noticeSuffix follows a queue's name in that of the queue of its notices.
const noticeSuffix = ".notify"

// Notify is the JSON form of a queue's notify.
type Notify struct {
	// Which of dead, delivered and paused are told. Default: dead.
	Event config.List `json:"event,omitzero"`
	// The routes that handle each notice.
	Routes Routes `json:"routes,omitzero"`
	Sending
}

// IsZero leaves out of JSON a notify that was not written. One that was has its events.
func (n Notify) IsZero() bool { return n.Event == nil }

// UnmarshalJSON refuses unknown and repeated options by name.
func (n *Notify) UnmarshalJSON(data []byte) error {
	n.Event = config.List{"dead"}
	return option.DecodeJSON(data, option.Of(n))
}

// UnmarshalCaddyfile takes the events, send_to and sign out of the block, and leaves the rest to Caddy.
func (n *Notify) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	head := d.Token()
	n.Event = d.RemainingArgs()
	if len(n.Event) == 0 {
		n.Event = config.List{"dead"}
	}
	var directives []caddyfile.Token
	takeDirective := func() bool {
		directives = append(directives, d.NextSegment()...)
		return true
	}
	if err := option.ParseBlockWith(d, option.Of(&n.Sending), takeDirective, func() error { return nil }); err != nil || directives == nil {
		return err
	}
	opening, closing := head, d.Token()
	opening.Text = "{"
	return n.Routes.UnmarshalCaddyfile(caddyfile.NewDispenser(slices.Concat([]caddyfile.Token{head, opening}, directives, []caddyfile.Token{closing})))
}

// NotifyValues is a checked [Notify].
type NotifyValues struct {
	Events []string
	// Queue is that of the notices, which has a queue's defaults.
	Queue *QueueValues
}

// compile is nil if the option is absent.
func (n Notify) compile(check *option.Checker, of *QueueValues) *NotifyValues {
	if n.IsZero() {
		return nil
	}
	defaults := new(Queue)
	if of.Groups != nil {
		defaults.GroupBy.Placeholder = of.Groups.Placeholder
	}
	v := &NotifyValues{Queue: defaults.compileOptions(new(option.Checker))}
	v.Queue.Concurrency = max(v.Queue.Concurrency, of.Concurrency) // There may be as many slow receivers of notices as of deliveries.
	v.Queue.ShowContent = of.ShowContent
	v.Queue.Name, v.Queue.To = of.Name+noticeSuffix, n.Sending.compile(check, n.Routes, "notify", "notify: ")
	for _, word := range n.Event {
		event := strings.ToLower(word)
		v.Events = append(v.Events, event)
		if !slices.Contains([]string{"dead", "delivered", "paused"}, event) {
			// The word is not quoted, since it may be a chat's secret URL.
			check.Note("notify", errors.New("an event is not known; want dead, delivered or paused"))
		}
	}
	if len(n.Event) == 0 {
		check.Note("notify", errors.New("want one or more events"))
	}
	if n.SendTo.Headers != nil {
		check.Note("notify: send_to: headers", errors.New("a notice has none of the request's headers; remove this"))
	}
	return v
}
