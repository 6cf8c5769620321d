package operate

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/caddy-retry/caddy-retry/internal/queue"
)

const (
	// Masked stands in the place of what operators do not see.
	Masked = "[masked]"
	// shortestSecret is the length from which a masked value is looked for elsewhere. A shorter one would be found by chance.
	shortestSecret = 8
	// These bound that search, since a client chooses how many headers it sends, and how long they are.
	mostSecrets   = 256
	longestSecret = 8 << 10
)

// credentialName matches the names of the headers that may hold a credential or a signature.
var credentialName = regexp.MustCompile(`(?i)auth|cookie|key|token|secret|pass|credential|session|jwt|bearer|assertion|csrf|xsrf|signature|hmac|(^|[-_])sig(n|ned)?($|[-_])`)

// mask hides the credentials of one request: in their own place, and wherever the request or its answer repeats them.
type mask struct {
	privateHeaders []string
	secrets        []string // in each form in which they may be repeated, the longest first
}

func newMask(r *queue.Request, privateHeaders []string) *mask {
	m := &mask{privateHeaders: slices.Clone(privateHeaders)}
	for _, captured := range []map[string]string{r.Placeholders, r.NoticePlaceholders} { // The configuration may have been another then.
		for placeholder, value := range captured {
			m.addSecret(value)
			if name, ok := strings.CutPrefix(placeholder, "http.request.header."); ok {
				m.privateHeaders = append(m.privateHeaders, http.CanonicalHeaderKey(name))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		if m.hides(name) {
			m.addHeader(name, r.Header[name])
		}
	}
	for _, uri := range []string{r.URI, r.OriginalURI} {
		_, query, _ := strings.Cut(uri, "?")
		m.addQuery(query)
	}
	slices.SortFunc(m.secrets, func(a, b string) int { return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a, b)) })
	return m
}

func (m *mask) hides(header string) bool {
	return slices.Contains(m.privateHeaders, header) || credentialName.MatchString(header) && !strings.HasSuffix(header, "Idempotency-Key")
}

func (m *mask) addHeader(name string, values []string) {
	for _, value := range values {
		scheme, token, _ := strings.Cut(value, " ")
		switch {
		case name == "Cookie":
			for cookie := range strings.SplitSeq(value, ";") {
				_, content, _ := strings.Cut(cookie, "=")
				m.addSecret(content)
			}
		case strings.HasSuffix(name, "Authorization") && token != "":
			m.addSecret(token)
			if login, err := base64.StdEncoding.DecodeString(token); err == nil && strings.EqualFold(scheme, "Basic") {
				user, password, _ := strings.Cut(string(login), ":")
				m.addSecret(cmp.Or(password, user)) // Some APIs take a key as the user.
			}
		case credentialName.MatchString(name): // One that send_to only passes on may be an event's type, which its body has too.
			m.addSecret(value)
		}
	}
}

// addQuery hides a query where it is repeated. A value alone is hidden only if its name says that it is a credential.
func (m *mask) addQuery(query string) {
	for pair := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(pair, "=")
		m.addSecret(pair)
		if decoded, err := url.QueryUnescape(value); err == nil && credentialName.MatchString(name) {
			m.addSecret(decoded)
		}
	}
}

func (m *mask) addSecret(secret string) {
	secret = strings.TrimSpace(secret[:min(len(secret), longestSecret)])
	if len(secret) < shortestSecret {
		return
	}
	quoted, _ := json.Marshal(secret) // A string always encodes.
	for _, form := range []string{secret, string(quoted[1 : len(quoted)-1]), strings.ReplaceAll(secret, "/", `\/`), url.QueryEscape(secret)} {
		if len(m.secrets) < mostSecrets && !slices.Contains(m.secrets, form) {
			m.secrets = append(m.secrets, form)
		}
	}
}

// text takes one secret at a time, which is linear in the text's length whatever a client has sent.
func (m *mask) text(text string) string {
	for _, secret := range m.secrets {
		text = strings.ReplaceAll(text, secret, Masked)
	}
	return text
}

func (m *mask) header(header http.Header) http.Header {
	shown := http.Header{}
	for name, values := range header {
		for _, value := range values {
			switch {
			case m.hides(name):
				value = Masked
			case strings.HasPrefix(value, "/") || strings.Contains(value, "://"): // as in Referer
				value = m.address(value)
			default:
				value = m.text(value)
			}
			shown[name] = append(shown[name], value)
		}
	}
	return shown
}

var userInfo = regexp.MustCompile(`://[^/?@]*@`)

// address keeps of a query only its names. A part without a name may be a token.
func (m *mask) address(uri string) string {
	path, query, hasQuery := strings.Cut(uri, "?")
	path = m.text(userInfo.ReplaceAllString(path, "://"+Masked+"@"))
	if !hasQuery || query == "" {
		return path
	}
	pairs := strings.Split(query, "&")
	for i, pair := range pairs {
		pairs[i] = Masked
		if name, value, _ := strings.Cut(pair, "="); strings.Trim(value, "=") != "" {
			pairs[i] = name + "=" + Masked
		}
	}
	return path + "?" + strings.Join(pairs, "&")
}

// body also hides the start of a secret through which the text has been cut.
func (m *mask) body(text string, truncated bool) string {
	text = m.text(text)
	if !truncated {
		return text
	}
	cut := len(text)
	for _, secret := range m.secrets {
		for n := min(len(secret), len(text)); n >= shortestSecret/2; n-- {
			if strings.HasSuffix(text, secret[:n]) {
				cut = min(cut, len(text)-n)
			}
		}
	}
	if cut == len(text) {
		return text
	}
	return text[:cut] + Masked
}
