package settings

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/module/internal/jsonset"
)

// Targets is a list of the targets of a retry_fallback.
type Targets []Target

// Target is one place where a request can go.
type Target struct {
	Name string `json:"name"`
	// Changes to the request's JSON body, for this target alone.
	JSONSet JSONSets `json:"json_set,omitempty"`
	// The routes that handle the request.
	Routes Routes `json:"routes"`
}

// JSONSets is a list of changes. In JSON one may stand for it.
type JSONSets []JSONSet

// JSONSet gives one member of a JSON body a value.
type JSONSet struct {
	// Keys and array positions, joined by dots.
	Path string `json:"path"`
	// JSON, or else text. Placeholders in text and in strings are replaced.
	Value string `json:"value"`
}

// Edits compiles the target's changes.
func (t Target) Edits() (edits []jsonset.Edit, err error) {
	for _, set := range t.JSONSet {
		edit, err := jsonset.Compile(set.Path, set.Value)
		if err != nil {
			return nil, fmt.Errorf("json_set: %w", err)
		}
		edits = append(edits, edit)
	}
	return edits, nil
}

func (t Target) check(earlier Targets) error {
	if err := CheckName(t.Name); err != nil {
		return fmt.Errorf("name: %w", err)
	}
	_, err := t.Edits()
	switch {
	case slices.ContainsFunc(earlier, func(other Target) bool { return other.Name == t.Name }):
		return fmt.Errorf("duplicate name %q; each target needs its own", t.Name)
	case t.Routes.empty():
		return fmt.Errorf("%s is empty; want a handler in it, such as reverse_proxy", t.Name)
	case err != nil:
		return fmt.Errorf("%s: %w", t.Name, err)
	}
	return nil
}

// UnmarshalJSON takes a value that is no string as the JSON that it is.
func (s *JSONSets) UnmarshalJSON(data []byte) error {
	for _, item := range gjson.ParseBytes(data).Array() {
		value := item.Get("value")
		set := JSONSet{Value: value.Raw}
		if value.Type == gjson.String {
			set.Value = value.Str
		}
		err := option.DecodeJSON([]byte(item.Raw), []option.Option{{Name: "path", Field: &set.Path}, {Name: "value", Field: new(json.RawMessage)}})
		if err != nil {
			return err
		} else if !value.Exists() {
			return errors.New("want a value")
		}
		*s = append(*s, set)
	}
	return nil
}

// targetBlocks reads the targets of a Caddyfile.
type targetBlocks struct {
	into   *Targets
	helper httpcaddyfile.Helper
}

// Repeats makes it an [option.Repeated].
func (*targetBlocks) Repeats() {}

// UnmarshalCaddyfile takes the name and the json_set lines out of one block, and leaves the rest to Caddy.
func (b *targetBlocks) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	t := Target{Routes: Routes{helper: b.helper}}
	d.Next()
	if !d.AllArgs(&t.Name) {
		return d.Err("target: want one name and then a { block }")
	}
	d.Delete()
	for d.NextBlock(0) {
		if d.Val() != "json_set" {
			d.NextSegment()
			continue
		}
		var set JSONSet
		if !d.AllArgs(&set.Path, &set.Value) {
			return d.Err("json_set: want a path and one value; put a value with spaces in quotes or backticks")
		}
		if _, err := jsonset.Compile(set.Path, set.Value); err != nil {
			return d.Errf("json_set: %v", err)
		}
		t.JSONSet = append(t.JSONSet, set)
		d.DeleteN(3)
	}
	d.Reset()
	if err := t.Routes.UnmarshalCaddyfile(d); err != nil {
		return err
	}
	if err := t.check(*b.into); err != nil {
		d.Reset()
		d.Next() // for the place
		return d.Errf("target: %v", err)
	}
	*b.into = append(*b.into, t)
	return nil
}
