package option

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

// Parsed is a checked configuration. The wrapped transport is still a module, because
// reverse_proxy goes on to set it up for the upstreams' scheme.
type Parsed struct {
	Config        Config
	Transport     http.RoundTripper // nil if none was written
	TransportName string
}

// ParseTransport reads the tokens of `transport retry`, whose syntax the public package caddyfile describes.
func ParseTransport(d *caddyfile.Dispenser) (*Parsed, error) {
	p := &parser{Dispenser: d, places: map[string]caddyfile.Token{}}
	d.Next()
	directive := d.Token()
	if d.NextArg() {
		return nil, d.Errf("transport retry takes no arguments, but got %q; put options in a { block }", d.Val())
	}
	if err := p.block("", p.Config.Options(), p.takeHTTPOption); err != nil {
		return nil, err
	}
	if err := p.nestHTTPOptions(); err != nil {
		return nil, err
	}
	if _, err := p.Config.Compile(); err != nil {
		return nil, p.place(err, directive)
	}
	return &p.Parsed, nil
}

// ParseBlock fills a handler's options from the block that d has come to.
// It adds the file and line to each fault in what check returns.
func ParseBlock(d *caddyfile.Dispenser, options []Option, check func() error) error {
	p, directive := &parser{Dispenser: d, places: map[string]caddyfile.Token{}}, d.Token()
	if err := p.block("", options, nil); err != nil {
		return err
	}
	if err := check(); err != nil {
		return p.place(err, directive)
	}
	return nil
}

type parser struct {
	*caddyfile.Dispenser
	Parsed
	places map[string]caddyfile.Token // by the option's name in a Fault

	httpOptions []caddyfile.Token
}

// place adds the file and line to each fault. One in an option that was not written is put at the directive.
func (p *parser) place(err error, directive caddyfile.Token) error {
	var placed []error
	for _, fault := range err.(interface{ Unwrap() []error }).Unwrap() {
		if f, ok := errors.AsType[*Fault](fault); ok {
			token, written := p.places[f.Option]
			if !written {
				token = directive
			}
			at := caddyfile.NewDispenser([]caddyfile.Token{token})
			at.Next()
			fault = at.WrapErr(f)
		}
		placed = append(placed, fault)
	}
	return errors.Join(placed...)
}

// block offers a line that is not among the options to other, if that is set.
func (p *parser) block(prefix string, options []Option, other func() bool) error {
	for nesting := p.Nesting(); p.NextBlock(nesting); {
		name := prefix + p.Val()
		field, err := Find(options, p.Val())
		if err != nil && other != nil && other() {
			continue
		}
		if err != nil {
			return p.Errf("%s%v", prefix, err)
		}
		if first, twice := p.places[name]; twice && !repeats(field) {
			return p.Errf("%s: given twice, first on line %d; write it once", name, first.Line)
		}
		if _, twice := p.places[name]; !twice {
			p.places[name] = p.Token()
		}
		if err := p.option(name, field); err != nil {
			return err
		}
	}
	return nil
}

func repeats(field any) bool {
	switch field.(type) {
	case *Labels, *Policies, *Denies, *Limits, Repeated:
		return true
	}
	return false
}

func (p *parser) option(name string, field any) error {
	switch field := field.(type) {
	case *json.RawMessage:
		return p.wrapped()
	case *Policies:
		*field = append(*field, Policy{})
		last := &(*field)[len(*field)-1]
		return p.named(name, &last.Name, last)
	case *Denies:
		*field = append(*field, Deny{})
		last := &(*field)[len(*field)-1]
		return p.named(name, &last.Name, last)
	case switchedBlock:
		return p.switched(name, field)
	case *Limits:
		*field = append(*field, Limit{})
		p.places[field.Newest()] = p.Token()
		return p.plain(field.Newest(), &(*field)[len(*field)-1])
	case *Replay:
		return p.plain(name, field)
	case caddyfile.Unmarshaler:
		return field.UnmarshalCaddyfile(p.NewFromNextSegment())
	}
	if err := setArguments(field, p.arguments()); err != nil {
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
	if (option == "rule" || option == "retry_after" || option == "prelude") && p.CountRemainingArgs() > 1 {
		return []string{strings.Join(p.RemainingArgsRaw(), " ")}
	}
	return p.RemainingArgs()
}

func (p *parser) named(word string, name *string, block Block) error {
	if !p.AllArgs(name) || *name == "" {
		return p.Errf("%s: want one name and then a { block }", word)
	}
	path := word + " " + *name
	if first, twice := p.places[path]; twice {
		return p.Errf("%s: duplicate name %q, first used on line %d", word, *name, first.Line)
	}
	p.places[path] = p.Token()
	return p.block(path+": ", block.Options(), nil)
}

func (p *parser) plain(name string, block Block) error {
	if p.NextArg() {
		return p.Errf("%s: takes no arguments; put its options in a { block }", name)
	}
	return p.block(name+": ", block.Options(), nil)
}

func (p *parser) switched(name string, block switchedBlock) error {
	if err := setArguments(block.state(), p.RemainingArgs()); err != nil {
		return p.Errf("%s: %v", name, err)
	}
	return p.block(name+": ", block.Options(), nil)
}

func (p *parser) wrapped() error {
	if !p.NextArg() || p.Val() == "retry" {
		return p.Err("transport: want the name of another transport module, such as http")
	}
	p.TransportName = p.Val()
	module, err := caddyfile.UnmarshalModule(p.Dispenser, "http.reverse_proxy.transport."+p.TransportName)
	if err != nil {
		return err
	}
	var ok bool
	if p.Transport, ok = module.(http.RoundTripper); !ok {
		return p.Errf("transport: the module %s cannot send requests", p.TransportName)
	}
	return nil
}

// setArguments fills the field of an option that stands on one line.
func setArguments(field any, args []string) error {
	if slices.Contains(args, "") {
		return errors.New("a value is empty")
	}
	switch field := field.(type) {
	case *string:
		return one(field, args)
	case *Number:
		return one(field, args)
	case *Duration:
		return one(field, args)
	case *Switch:
		*field = "on"
		if len(args) > 0 {
			return one(field, args)
		}
	case *List:
		*field = args
		if len(args) == 0 {
			return errors.New("want one or more values")
		}
	case *Hedge:
		if len(args) == 0 {
			return errors.New("want a duration such as 50ms or a percentile such as p95, and then any methods")
		}
		field.Delay, field.Methods = Duration(args[0]), append(List(nil), args[1:]...)
	case *Labels:
		return addLabel(field, args)
	}
	return nil
}

func one[T ~string](field *T, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("want one value, but got %d", len(args))
	}
	*field = T(args[0])
	return nil
}

func addLabel(labels *Labels, args []string) error {
	if len(args) != 2 {
		return errors.New("want a key and a value")
	}
	if _, twice := (*labels)[args[0]]; twice {
		return fmt.Errorf("duplicate key %q", args[0])
	}
	if *labels == nil {
		*labels = Labels{}
	}
	(*labels)[args[0]] = args[1]
	return nil
}
