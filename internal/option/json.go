package option

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/tidwall/gjson"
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
	if state.is(off) {
		return json.Marshal(off)
	}
	return json.Marshal(options)
}

// UnmarshalJSON refuses unknown and repeated options by name.
func (c *Config) UnmarshalJSON(data []byte) error {
	inline := inlineHTTP{}
	if err := decodeMembers(gjson.ParseBytes(bytes.TrimSpace(data)), c.Options(), inline.take); err != nil {
		return err
	}
	return inline.nest(c)
}

// DecodeJSON fills the options from an object, and refuses unknown and repeated ones by name.
func DecodeJSON(object []byte, options []Option) error {
	return decodeObject(gjson.ParseBytes(bytes.TrimSpace(object)), options)
}

func decodeObject(object gjson.Result, options []Option) error {
	return decodeMembers(object, options, nil)
}

// decodeMembers offers a member that is not among the options to other, if that is set.
func decodeMembers(object gjson.Result, options []Option, other func(name string, value gjson.Result) bool) error {
	if !object.IsObject() {
		return errors.New("want an object")
	}
	seen := map[string]bool{}
	for key, value := range object.ForEach {
		field, err := Find(options, key.Str)
		if err != nil && other != nil && other(key.Str, value) {
			continue
		}
		if err != nil {
			return err
		}
		if seen[key.Str] {
			return fmt.Errorf("%s: given twice", key.Str)
		}
		seen[key.Str] = true
		if value.Type == gjson.Null {
			continue
		}
		if err := decode(value, field); err != nil {
			return fmt.Errorf("%s: %w", key.Str, err)
		}
	}
	return nil
}

func decode(value gjson.Result, field any) error {
	switch field := field.(type) {
	case *string:
		return decodeScalar(value, field)
	case *Number:
		return decodeScalar(value, field)
	case *Duration:
		if value.Type == gjson.Number {
			*field = Duration(value.Raw + "ns")
			return nil
		}
		return decodeScalar(value, field)
	case *Switch:
		return decodeSwitch(value, field)
	case *List:
		return decodeList(value, field, decodeScalar)
	case *Labels:
		return decodeLabels(value, field)
	case *Policies:
		return decodeList(value, field, func(item gjson.Result, p *Policy) error { return decodeObject(item, Of(p)) })
	case *Denies:
		return decodeList(value, field, func(item gjson.Result, d *Deny) error { return decodeObject(item, Of(d)) })
	case *Replay:
		return decodeObject(value, field.Options())
	case switchedBlock:
		return decodeSwitched(value, field)
	case *Limits:
		return decodeList(value, field, func(item gjson.Result, l *Limit) error { return decodeObject(item, l.Options()) })
	case *Hedge:
		return decodeHedge(value, field)
	}
	return json.Unmarshal([]byte(value.Raw), field)
}

func decodeScalar[T ~string](value gjson.Result, into *T) error {
	switch {
	case value.Type == gjson.Number:
		*into = T(value.Raw)
	case value.Str != "":
		*into = T(value.Str)
	default:
		return errors.New("want one value that is not empty")
	}
	return nil
}

func decodeSwitch(value gjson.Result, into *Switch) error {
	if !value.IsBool() {
		return decodeScalar(value, into)
	}
	*into = off
	if value.Bool() {
		*into = on
	}
	return nil
}

func decodeList[S ~[]T, T any](value gjson.Result, into *S, decodeItem func(gjson.Result, *T) error) error {
	items := value.Array()
	*into = make(S, len(items))
	for i, item := range items {
		if err := decodeItem(item, &(*into)[i]); err != nil {
			return fmt.Errorf("item %d: %w", i+1, err)
		}
	}
	return nil
}

func decodeLabels(object gjson.Result, into *Labels) error {
	if !object.IsObject() {
		return errors.New("want an object of keys and values")
	}
	*into = Labels{}
	for key, value := range object.ForEach {
		if _, twice := (*into)[key.Str]; twice || value.Type == gjson.JSON {
			return fmt.Errorf("%s: want exactly one value", key.Str)
		}
		(*into)[key.Str] = value.String()
	}
	return nil
}

func decodeSwitched(value gjson.Result, block switchedBlock) error {
	if !value.IsObject() {
		return decodeSwitch(value, block.state())
	}
	*block.state() = on
	return decodeObject(value, block.Options())
}

func decodeHedge(value gjson.Result, h *Hedge) error {
	if !value.IsObject() {
		return decode(value, &h.Delay)
	}
	err := decodeObject(value, Of(h))
	if err == nil && h.Delay == "" {
		return errors.New("want a delay, such as 50ms or p95")
	}
	return err
}
