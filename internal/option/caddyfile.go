package option

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

// ParseBlock fills the options from the block that d has come to, and then calls check.
// If that joins several faults, each gets the file and the line of its option.
func ParseBlock(d *caddyfile.Dispenser, options []Option, check func() error) error {
	return ParseBlockWith(d, options, nil, check)
}

// ParseBlockWith first offers a line that is not among the options to other, which reports whether it has read it.
func ParseBlockWith(d *caddyfile.Dispenser, options []Option, other func() bool, check func() error) error {
	p, directive := &parser{d, map[string]caddyfile.Token{}}, d.Token()
	if err := p.block("", options, other); err != nil {
		return err
	}
	err := check()
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok {
		return err
	}
	var placed []error
	for _, fault := range joined.Unwrap() {
		at := caddyfile.NewDispenser([]caddyfile.Token{p.placeOf(fault, directive)})
		at.Next()
		placed = append(placed, at.WrapErr(fault))
	}
	return errors.Join(placed...)
}

type parser struct {
	*caddyfile.Dispenser
	places map[string]caddyfile.Token // by the option's name in a Fault
}

// placeOf finds the innermost option that a fault starts with. One that was not written is put at the directive.
func (p *parser) placeOf(fault error, directive caddyfile.Token) caddyfile.Token {
	place, longest := directive, 0
	for name, token := range p.places {
		if len(name) > longest && strings.HasPrefix(fault.Error(), name+": ") {
			place, longest = token, len(name)
		}
	}
	return place
}

func (p *parser) block(prefix string, options []Option, other func() bool) error {
	for nesting := p.Nesting(); p.NextBlock(nesting); {
		name := prefix + p.Val()
		field, err := Find(options, p.Val())
		first, twice := p.places[name]
		switch {
		case err != nil && other != nil && other():
			continue
		case err != nil:
			return p.Errf("%s%v", prefix, err)
		case !twice:
			p.places[name] = p.Token()
		case !repeats(field):
			return p.Errf("%s: given twice, first on line %d; write it once", name, first.Line)
		}
		if err := p.option(name, field); err != nil {
			return err
		}
	}
	return nil
}

func repeats(field any) bool {
	_, marked := field.(Repeated)
	into := reflect.ValueOf(field).Elem()
	return marked || into.Kind() == reflect.Map || isBlockList(into)
}

func isBlockList(v reflect.Value) bool {
	return v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct
}

func (p *parser) option(name string, field any) error {
	if own, ok := field.(caddyfile.Unmarshaler); ok {
		return own.UnmarshalCaddyfile(p.NewFromNextSegment())
	}
	into := reflect.ValueOf(field).Elem()
	switch {
	case isBlockList(into):
		return p.listedBlock(name, into)
	case into.Kind() == reflect.Struct:
		return p.innerBlock(name, into)
	}
	if err := setArguments(into, p.arguments()); err != nil {
		return p.Errf("%s: %v", name, err)
	}
	if p.NextBlock(p.Nesting()) {
		return p.Errf("%s: takes no { block }", name)
	}
	return nil
}

// arguments joins an expression that was written without quotes, as Caddy's expression matcher does.
func (p *parser) arguments() []string {
	option := p.Val()
	if slices.Contains([]string{"rule", "retry_after", "prelude", "invalid"}, option) && p.CountRemainingArgs() > 1 {
		return []string{strings.Join(p.RemainingArgsRaw(), " ")}
	}
	return p.RemainingArgs()
}

func (p *parser) listedBlock(word string, list reflect.Value) error {
	block := grow(list)
	if arguments, _ := argumentsOf(block); arguments != nil || !block.FieldByName("Name").IsValid() {
		p.places[Numbered(word, list.Len())] = p.Token()
		return p.innerBlock(Numbered(word, list.Len()), block)
	}
	var name string
	if !p.AllArgs(&name) || name == "" {
		return p.Errf("%s: want one name and then a { block }", word)
	}
	block.FieldByName("Name").SetString(name)
	path := word + " " + name
	if first, twice := p.places[path]; twice {
		return p.Errf("%s: duplicate name %q, first used on line %d", word, name, first.Line)
	}
	p.places[path] = p.Token()
	return p.block(path+": ", Without(fieldsOf(block), "name"), nil)
}

func (p *parser) innerBlock(name string, block reflect.Value) error {
	if arguments, required := argumentsOf(block); arguments != nil {
		return p.blockWithArguments(name, block, arguments, required)
	}
	if state := block.FieldByName("State"); state.IsValid() {
		if err := setArguments(state, p.RemainingArgs()); err != nil {
			return p.Errf("%s: %v", name, err)
		}
	} else if p.NextArg() {
		return p.Errf("%s: takes no arguments; put its options in a { block }", name)
	}
	return p.block(name+": ", fieldsOf(block), nil)
}

// blockWithArguments quotes none of the arguments in an error, since one may be a secret.
func (p *parser) blockWithArguments(name string, block reflect.Value, arguments []Option, required int) error {
	options, usage := fieldsOf(block), ""
	for i, a := range arguments {
		options = Without(options, a.Name)
		usage += map[bool]string{true: " <" + a.Name + ">", false: " [<" + a.Name + ">]"}[i < required]
	}
	args, last := p.RemainingArgs(), len(arguments)-1
	takesRest := reflect.ValueOf(arguments[last].Field).Elem().Kind() == reflect.Slice
	if takesRest {
		usage += "..."
	}
	if len(args) < required || len(args) > len(arguments) && !takesRest {
		return p.Errf("%s: want%s, but got %d values", name, usage, len(args))
	}
	for i, a := range arguments[:min(len(args), len(arguments))] {
		values := args[i : i+1]
		if i == last {
			values = args[i:]
		}
		if err := setArguments(reflect.ValueOf(a.Field).Elem(), values); err != nil {
			return p.Errf("%s: %s: %v", name, a.Name, err)
		}
	}
	if len(options) == 0 && p.NextBlock(p.Nesting()) {
		return p.Errf("%s: takes no { block }", name)
	}
	return p.block(name+": ", options, nil)
}

// setArguments fills the field of an option that stands on one line.
func setArguments(into reflect.Value, args []string) error {
	switch {
	case slices.Contains(args, ""):
		return errors.New("a value is empty")
	case into.Kind() == reflect.Map:
		return addPair(into, args)
	case into.Kind() == reflect.Slice && len(args) == 0:
		return errors.New("want one or more values")
	case into.Kind() == reflect.Slice:
		into.Set(reflect.ValueOf(args))
	case isSwitch(into) && len(args) == 0:
		into.SetString("on")
	case len(args) != 1:
		return fmt.Errorf("want one value, but got %d", len(args))
	default:
		into.SetString(args[0])
	}
	return nil
}

func addPair(into reflect.Value, args []string) error {
	switch {
	case len(args) != 2:
		return errors.New("want a key and a value")
	case into.IsNil():
		into.Set(reflect.MakeMap(into.Type()))
	case into.MapIndex(reflect.ValueOf(args[0])).IsValid():
		return fmt.Errorf("duplicate key %q", args[0])
	}
	into.SetMapIndex(reflect.ValueOf(args[0]), reflect.ValueOf(args[1]))
	return nil
}
