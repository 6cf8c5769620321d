package policy

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/caddy-retry/caddy-retry/policy/internal/rule"
)

// Credentials says what a transport sends in place of its callers' own credentials. The zero value is nothing.
type Credentials struct {
	// Keys says that it has a pool of keys, and Token that it can renew a token.
	Keys, Token bool
	// Invalid is a CEL expression over input that is true for a further answer which means that the credential is dead.
	// It sees a status below 400 only if it has that number in it.
	Invalid string
}

// CredentialFault is how an answer blames the credential that the request was sent with. It is empty if it does not.
type CredentialFault string

// The faults. Each means that the request was not carried out.
const (
	CredentialThrottled CredentialFault = "throttled" // the key has met a rate limit
	CredentialInvalid   CredentialFault = "invalid"   // the key or token is revoked, expired or spent
)

// invalidDeny names the deny that [Credentials.Invalid] becomes.
const invalidDeny = "credentials-invalid"

func (c Credentials) matcher() (*matcher, error) {
	compiled, err := rule.Compile(c.Invalid)
	if err != nil {
		return nil, fmt.Errorf("credentials: invalid: %w", err)
	}
	m := &matcher{
		name: invalidDeny, source: "the configuration", deny: true, blames: CredentialInvalid,
		events: []event{{httpType, wildcard}}, status: []StatusRange{{400, 599}}, rule: compiled,
	}
	for _, n := range compiled.Numbers() {
		if http.StatusOK <= n && n < http.StatusBadRequest {
			m.status = append(m.status, StatusRange{int(n), int(n)})
		}
	}
	return m, nil
}

// credentialRules finds the answers that blame a credential. The zero value finds none.
type credentialRules struct {
	Credentials
	invalid, throttled []*matcher
	header             []string // a name and perhaps a prefix, from the first matcher that has one
}

func (r *credentialRules) add(m *matcher) {
	if r.header == nil {
		r.header = m.credentialHeader
	}
	switch m.blames {
	case CredentialInvalid:
		r.invalid = append(r.invalid, m)
	case CredentialThrottled:
		r.throttled = append(r.throttled, m)
	}
}

// faultOf reads a failed response. It may need the body first.
func (r *credentialRules) faultOf(f *facts) (fault CredentialFault, unread bool) {
	switch {
	case !r.Keys && !r.Token:
		return "", false
	case f.status == http.StatusUnauthorized:
		return CredentialInvalid, false
	}
	if s := findAny(r.invalid, f); s.matched() || s.finding == needsBody {
		return CredentialInvalid, !s.matched()
	}
	switch {
	case !r.Keys: // Another token would have the same limit.
		return "", false
	case f.status == http.StatusTooManyRequests:
		return CredentialThrottled, false
	}
	if s := findAny(r.throttled, f); s.matched() || s.finding == needsBody {
		return CredentialThrottled, !s.matched()
	}
	return "", false
}

// CredentialHeader returns the header in which a policy file or preset says that its API reads a key,
// and the word that stands before the key. The name is empty if none says.
func (s *Set) CredentialHeader() (name, prefix string) {
	words := append(slices.Clone(s.credentials.header), "", "")
	return words[0], words[1]
}

func readCredentialHeader(n node) []string {
	text, ok := n.text()
	if !ok {
		return nil
	}
	words := strings.Fields(text)
	if len(words) == 0 || len(words) > 2 || !httpguts.ValidHeaderFieldName(words[0]) || !httpguts.ValidHeaderFieldValue(words[len(words)-1]) {
		n.check(errors.New("want a header's name and perhaps a prefix, such as X-Api-Key or Authorization Bearer"))
	}
	return words
}
