package settings

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/module/config"
)

// Sending is the options that a queue and its notices share, beside their routes.
type Sending struct {
	// POSTs each attempt to a URL, in place of running routes.
	SendTo SendTo `json:"send_to,omitzero"`
	// Secrets of Standard Webhooks, or placeholders for them. Each attempt gets a signature for each. Default: none.
	Sign config.List `json:"sign,omitzero"`
}

// SendTo is the JSON form of send_to.
type SendTo struct {
	// Usually a placeholder, such as {header.Webhook-Url}.
	URL string `json:"url" option:"argument"`
	// The request's headers that the receiver gets, beside Content-Type and Content-Encoding. Default: none.
	Headers config.List `json:"headers,omitzero"`
	// Addresses that may be dialled though they are not public, as IP addresses or CIDR ranges. Default: none.
	Allow config.List `json:"allow,omitzero"`
}

// Destination is where the attempts of a queue go, and how they are signed. It has a URL or else routes.
type Destination struct {
	Routes  Routes
	URL     string
	Headers []string
	Allow   []netip.Prefix
	Secrets []string
}

// compile takes the name of the option that has the routes, and what stands before the names of the others in a fault.
func (s Sending) compile(check *option.Checker, routes Routes, routesName, prefix string) Destination {
	d := Destination{Routes: routes, URL: spellOut(s.SendTo.URL)}
	switch sends := !option.IsAbsent(s.SendTo); {
	case sends && d.URL == "":
		check.Note(prefix+"send_to", errors.New("want a URL, or a placeholder for one"))
	case sends && !routes.empty():
		check.Note(prefix+"send_to", fmt.Errorf("it takes the place of the directives in %s; remove one of the two", routesName))
	case !sends && routes.empty():
		check.Note(routesName, errors.New("want send_to, or a block, or in JSON a list of routes, with a handler such as reverse_proxy"))
	}
	if s.Sign != nil && len(s.Sign) == 0 {
		check.Note(prefix+"sign", errors.New("want one or more secrets"))
	}
	for _, text := range s.Sign {
		d.Secrets = append(d.Secrets, spellOut(text))
	}
	for _, name := range s.SendTo.Headers {
		checkHeaderName(check, prefix+"send_to: headers", name, "X-Event-Type")
		name = http.CanonicalHeaderKey(name)
		d.Headers = append(d.Headers, name)
		if IsOfOneConnection(name) {
			check.Refuse(prefix+"send_to: headers", name, "a header that does not belong to one connection")
		}
	}
	for _, text := range s.SendTo.Allow {
		allowed, err := caddyhttp.CIDRExpressionToPrefix(text)
		d.Allow = append(d.Allow, allowed)
		if err != nil {
			check.Refuse(prefix+"send_to: allow", text, "an IP address or a range, such as 10.1.0.0/16")
		}
	}
	return d
}

// IsOfOneConnection reports a header that cannot be passed from one connection to another. It takes the canonical name.
func IsOfOneConnection(header string) bool {
	return slices.Contains([]string{"Connection", "Content-Length", "Expect", "Host", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}, header)
}

// destinations are those of the queue and of its notices.
func (v *QueueValues) destinations() []Destination {
	if v.Notify == nil {
		return []Destination{v.To}
	}
	return []Destination{v.To, v.Notify.Queue.To}
}

func (v *QueueValues) signs() (secrets []string) {
	for _, to := range v.destinations() {
		secrets = append(secrets, to.Secrets...)
	}
	return secrets
}

// SecretHeaders lists the request headers that the sign of the queue, or of its notices, reads.
func (v *QueueValues) SecretHeaders() []string { return headersIn(v.signs()...) }

// PrivateHeaders lists the request headers that verify, sign or send_to reads, and that operators do not see.
func (v *QueueValues) PrivateHeaders() []string {
	private := v.SecretHeaders()
	for _, to := range v.destinations() {
		private = slices.Concat(private, to.Headers, headersIn(to.URL))
	}
	if v.Verify != nil {
		private = append(private, v.Verify.Sender.SignatureHeaders()...)
	}
	return private
}

func headersIn(templates ...string) (headers []string) {
	for _, name := range Placeholders(strings.Join(templates, " ")) {
		if header, ok := strings.CutPrefix(name, "http.request.header."); ok {
			headers = append(headers, http.CanonicalHeaderKey(header))
		}
	}
	return headers
}

// checkSecretHeaders refuses the options that would show one.
func (v *QueueValues) checkSecretHeaders(check *option.Checker) {
	for _, name := range v.SecretHeaders() {
		shown := fmt.Errorf("the header %s holds a secret of sign, which this would give away", name)
		if slices.Contains(v.To.Headers, name) {
			check.Note("send_to: headers", shown)
		}
		if v.Groups != nil && slices.Contains(headersIn(v.Groups.Placeholder), name) {
			check.Note("group_by", shown)
		}
	}
}
