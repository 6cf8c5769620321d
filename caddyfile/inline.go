package caddyfile

import (
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
)

// takeHTTPOption keeps the present line, with its block, if it is an option of `transport http`.
// Only Caddy's parser knows which those are.
func (p *transportParser) takeHTTPOption() bool {
	_, err := parseHTTP([]caddyfile.Token{p.Token()})
	if err != nil && strings.Contains(err.Error(), "unrecognized subdirective") {
		return false
	}
	p.httpOptions = append(p.httpOptions, p.NextSegment()...)
	return true
}

// nestHTTPOptions makes the options that were kept the wrapped transport.
func (p *transportParser) nestHTTPOptions() (err error) {
	if len(p.httpOptions) == 0 {
		return nil
	}
	if first := p.httpOptions[0]; p.Transport != nil {
		at := caddyfile.NewDispenser(p.httpOptions)
		at.Next()
		return at.Errf("%s: an option of transport http cannot stand beside a nested transport; move it into that block", first.Text)
	}
	p.TransportName = "http"
	p.Transport, err = parseHTTP(p.httpOptions)
	return err
}

// parseHTTP reads options as if they stood in `transport http { }`.
func parseHTTP(options []caddyfile.Token) (*reverseproxy.HTTPTransport, error) {
	h := new(reverseproxy.HTTPTransport)
	opening := []caddyfile.Token{{Text: "http"}, {Text: "{"}}
	return h, h.UnmarshalCaddyfile(caddyfile.NewDispenser(slices.Concat(opening, options, []caddyfile.Token{{Text: "}"}})))
}
