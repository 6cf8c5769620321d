package option

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/tidwall/gjson"
)

// inlineHTTP is the options of the HTTP transport that stand directly in ours, so that changing
// the word "http" to "retry" is all that a configuration needs.
type inlineHTTP map[string]json.RawMessage

// take keeps a member if it is one of those.
func (h inlineHTTP) take(name string, value gjson.Result) bool {
	if _, err := Find(Of(new(reverseproxy.HTTPTransport)), name); err != nil {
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

// takeHTTPOption keeps the present line, with its block, if it is an option of `transport http`.
// Only Caddy's parser knows which those are.
func (p *parser) takeHTTPOption() bool {
	_, err := parseHTTP([]caddyfile.Token{p.Token()})
	if err != nil && strings.Contains(err.Error(), "unrecognized subdirective") {
		return false
	}
	p.httpOptions = append(p.httpOptions, p.NextSegment()...)
	return true
}

// nestHTTPOptions makes the options that were kept the wrapped transport.
func (p *parser) nestHTTPOptions() (err error) {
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
