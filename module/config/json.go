package config

import (
	"encoding/json"
	"errors"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/option"
)

type (
	// Number is a number, a size such as 64KiB, or a word such as unlimited.
	Number string
	// Duration is text such as 100ms. As everywhere in Caddy's JSON, a number counts nanoseconds.
	Duration string
	// Switch is "on" or "off". In JSON it may be a boolean.
	Switch string
	// List is several values. In JSON one value may stand for it.
	List []string
	// Labels maps keys to values.
	Labels map[string]string
	// Policies is a list of policies. In JSON one may stand for it.
	Policies []Policy
	// Denies is a list of denies. In JSON one may stand for it.
	Denies []Deny
)

// MarshalJSON writes a plain number without quotes.
func (n Number) MarshalJSON() ([]byte, error) {
	if gjson.Valid(string(n)) && gjson.Parse(string(n)).Type == gjson.Number {
		return []byte(n), nil
	}
	return json.Marshal(string(n))
}

func marshalSwitched[T any](state Switch, options T) ([]byte, error) {
	if option.IsOff(state) {
		return json.Marshal("off")
	}
	return json.Marshal(options)
}

// UnmarshalJSON refuses unknown and repeated options by name.
func (c *Config) UnmarshalJSON(data []byte) error {
	inline := inlineHTTP{}
	if err := option.DecodeJSONWith(data, option.Replace(option.Of(c), "hedge", (*hedgeJSON)(&c.Hedge)), inline.take); err != nil {
		return err
	}
	return inline.nest(c)
}

// hedgeJSON is an object, or just the delay.
type hedgeJSON Hedge

func (h *hedgeJSON) UnmarshalJSON(data []byte) error {
	if value := gjson.ParseBytes(data); !value.IsObject() {
		return option.DecodeValue(value, &h.Delay)
	}
	err := option.DecodeJSON(data, option.Of(h))
	if err == nil && h.Delay == "" {
		return errors.New("want a delay, such as 50ms or p95")
	}
	return err
}

// inlineHTTP is the options of the HTTP transport that stand directly in ours, so that changing
// the word "http" to "retry" is all that a configuration needs.
type inlineHTTP map[string]json.RawMessage

// take keeps a member if it is one of those.
func (h inlineHTTP) take(name string, value gjson.Result) bool {
	if _, err := option.Find(option.Of(new(reverseproxy.HTTPTransport)), name); err != nil {
		return false
	}
	h[name] = json.RawMessage(value.Raw)
	return true
}

// nest makes them the wrapped transport of c.
func (h inlineHTTP) nest(c *Config) (err error) {
	if len(h) == 0 {
		return nil
	}
	if c.TransportRaw != nil {
		return errors.New("transport: options of the http transport stand beside it; move them into it")
	}
	h["protocol"] = json.RawMessage(`"http"`)
	c.TransportRaw, err = json.Marshal(h)
	return err
}
