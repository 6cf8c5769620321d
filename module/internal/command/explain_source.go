package command

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/module/config"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
	"github.com/caddy-retry/caddy-retry/policy"
)

// sourceFlags say which policies to ask.
type sourceFlags struct {
	file, adapter, name, dir string
	tags                     []string
	labels                   map[string]string
}

func (s *sourceFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&s.file, "config", "c", "", "Caddyfile or JSON configuration (default: ./Caddyfile)")
	flags.StringVarP(&s.adapter, "adapter", "a", "", "Name of the config adapter")
	flags.StringVar(&s.name, "name", "", "Name of the transport or queue, if there are several")
	flags.StringVar(&s.dir, "policy-dir", "", "Folder of policy files, in place of --config")
	flags.StringSliceVar(&s.tags, "tag", nil, "With --policy-dir, a tag of the transport")
	flags.StringToStringVar(&s.labels, "label", nil, "With --policy-dir, a label of the transport as key=value")
}

func (s *sourceFlags) load() (*subject, error) {
	switch {
	case s.dir != "" && (s.file != "" || s.adapter != ""):
		return nil, errors.New("give --config or --policy-dir, not both")
	case s.dir != "":
		values, err := (&config.Config{Name: s.name, Tags: s.tags, Label: s.labels, PolicyDir: s.dir}).Compile()
		return &subject{Values: values}, err
	case s.tags != nil || s.labels != nil:
		return nil, errors.New("--tag and --label go with --policy-dir; a configuration has its own")
	}
	data, file, _, err := caddycmd.LoadConfig(s.file, s.adapter)
	if err != nil {
		return nil, err
	}
	if file == "" {
		return nil, errors.New("give --config or --policy-dir")
	}
	var all []*subject
	for _, object := range subjectsIn(gjson.ParseBytes(data)) {
		values, err := compile(object)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		all = append(all, values)
	}
	return s.choose(all, file)
}

// subject is a transport or a queue.
type subject struct {
	*config.Values
	isQueue bool
	pauseOn []policy.StatusRange
}

// subjectsIn leaves out the transports inside a queue, which decide nothing.
func subjectsIn(value gjson.Result) (found []gjson.Result) {
	if value.Type != gjson.JSON {
		return nil
	}
	for key, child := range value.ForEach {
		if key.Str == "transport" && child.Get("protocol").Str == "retry" || child.Get("handler").Str == "retry_queue" {
			found = append(found, child)
		} else {
			found = append(found, subjectsIn(child)...)
		}
	}
	return found
}

func compile(object gjson.Result) (*subject, error) {
	var members []string
	for key, value := range object.ForEach {
		if key.Str != "protocol" && key.Str != "handler" && key.Str != "@id" {
			members = append(members, key.Raw+":"+value.Raw)
		}
	}
	options := []byte("{" + strings.Join(members, ",") + "}")
	if object.Get("handler").Exists() {
		var q settings.Queue
		if err := json.Unmarshal(options, &q); err != nil {
			return nil, fmt.Errorf("retry_queue: %w", err)
		}
		values, err := q.Compile()
		return &subject{&config.Values{Policies: values.Policies}, true, cmp.Or(values.Groups, new(settings.GroupValues)).PauseOn}, err
	}
	var c config.Config
	if err := json.Unmarshal(options, &c); err != nil {
		return nil, fmt.Errorf("transport retry: %w", err)
	}
	values, err := c.Compile()
	return &subject{Values: values}, err
}

func (s *sourceFlags) choose(all []*subject, file string) (*subject, error) {
	var names []string
	var chosen []*subject
	for _, v := range all {
		names = append(names, v.Policies.Name)
		if (s.name == "" || s.name == v.Policies.Name) && (chosen == nil || !reflect.DeepEqual(chosen[0], v)) {
			chosen = append(chosen, v)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	switch {
	case len(all) == 0:
		return nil, fmt.Errorf("%s has no transport retry and no retry_queue", file)
	case len(chosen) == 1:
		return chosen[0], nil
	case len(chosen) == 0 || s.name == "" && len(names) > 1:
		return nil, fmt.Errorf("--name: want one of the transports in %s: %s", file, strings.Join(names, ", "))
	}
	return nil, fmt.Errorf("%s has different transports named %q; give each its own name, and pick one with --name",
		file, chosen[0].Policies.Name)
}
