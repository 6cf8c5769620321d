package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Credentials gives each attempt one of several API keys, or an OAuth2 token. Values may hold {env.*} and {file.*}.
type Credentials struct {
	State Switch `json:"-"`
	// API keys. The name stands for the value in logs and metrics.
	Key []NamedValue `json:"key,omitempty"`
	// A file with a key on each line, which is read again when it changes.
	File string `json:"file,omitempty"`
	// The client credentials grant, in place of keys.
	OAuth2 OAuth2 `json:"oauth2,omitzero"`
	// Where the API reads the credential. Default: what a preset says for a key, or else Authorization with Bearer.
	Header CredentialHeader `json:"header,omitzero"`
	// A CEL expression over `input` that is true for a further answer which means that the credential is dead.
	Invalid string `json:"invalid,omitempty"`
	// A placeholder whose every value keeps to one key. Default: none.
	StickBy string `json:"stick_by,omitempty"`
	// The longest that one request waits for a key, in all. Default: 30s.
	MaxWait Duration `json:"max_wait,omitempty"`
}

// NamedValue is a key, or a parameter of a request for a token.
type NamedValue struct {
	Name  string `json:"name" option:"argument"`
	Value string `json:"value" option:"argument"`
}

// CredentialHeader is a header's name, and the word that stands before the credential. In JSON the name alone may stand for it.
type CredentialHeader struct {
	Name   string `json:"name" option:"argument"`
	Prefix string `json:"prefix,omitempty" option:"optional"`
}

// OAuth2 is a client that gets tokens by the client credentials grant.
type OAuth2 struct {
	TokenURL     string `json:"token_url" option:"argument"`
	ClientID     string `json:"client_id,omitempty"`
	ClientSecret string `json:"client_secret,omitempty"`
	Scope        List   `json:"scope,omitzero"`
	// More parameters of the request for a token, such as audience.
	Param []NamedValue `json:"param,omitempty"`
}

// MarshalJSON writes the switch if it is off, and otherwise the options.
func (c Credentials) MarshalJSON() ([]byte, error) {
	type options Credentials
	return marshalSwitched(c.State, options(c))
}

func (o OAuth2) isSet() bool {
	return o.TokenURL+o.ClientID+o.ClientSecret != "" || o.Scope != nil || o.Param != nil
}

// compile returns max_wait. No fault quotes a value that may be a secret.
func (c Credentials) compile(check *option.Checker, v *Values, attemptHeader string) time.Duration {
	keys, token := len(c.Key) > 0 || c.File != "", c.OAuth2.isSet()
	stickBy := option.UnlessOff(c.StickBy)
	switch on := check.Enabled("credentials", string(c.State)); {
	case option.IsOff(c.State) && (keys || token || c.Header.Name+c.Invalid+c.StickBy+string(c.MaxWait) != ""):
		check.Note("credentials", errOffWithOptions)
	case on && !keys && !token:
		check.Note("credentials", errors.New("want a { block } with a key, a file or oauth2"))
	case keys && token:
		check.Note("credentials: oauth2", errors.New("it stands in place of keys; remove it, or key and file"))
	case token && (stickBy != "" || c.MaxWait != ""):
		check.Note("credentials: oauth2", errors.New("there is one token, so stick_by and max_wait would be ignored; remove them"))
	}
	v.Policies.Credentials = policy.Credentials{Keys: keys, Token: token, Invalid: c.Invalid}
	check.Note("credentials: invalid", policy.Policy{Rule: c.Invalid}.Validate())
	checkKey(check, "credentials: stick_by", stickBy)
	checkNamedValues(check, "credentials: key", c.Key)
	for i, k := range c.Key {
		if slices.ContainsFunc(c.Key[:i], func(other NamedValue) bool { return other.Name == k.Name }) {
			check.Note(option.Numbered("credentials: key", i+1), fmt.Errorf("duplicate name %q", k.Name))
		}
	}
	if c.Header != (CredentialHeader{}) {
		c.Header.check(check, attemptHeader)
	}
	if token {
		c.OAuth2.check(check)
	}
	return check.Duration("credentials: max_wait", string(c.MaxWait), option.OrZero)
}

func (h CredentialHeader) check(check *option.Checker, attemptHeader string) {
	if !isFreeHeader(h.Name, attemptHeader) {
		check.Refuse("credentials: header", h.Name, "a header name that has no other meaning, such as X-Api-Key")
	}
	if !httpguts.ValidHeaderFieldValue(h.Prefix) || strings.TrimSpace(h.Prefix) != h.Prefix {
		check.Refuse("credentials: header", h.Prefix, "a prefix such as Bearer, which gets a space after it")
	}
}

func (o OAuth2) check(check *option.Checker) {
	const name = "credentials: oauth2"
	if err := credential.CheckTokenURL(o.TokenURL); err != nil && !strings.Contains(o.TokenURL, "{") {
		check.Note(name, err)
	}
	if o.ClientID == "" {
		check.Note(name, errors.New("want a client_id"))
	}
	checkFixed(check, name, o.TokenURL)
	checkFixed(check, name+": client_id", o.ClientID)
	checkFixed(check, name+": client_secret", o.ClientSecret)
	checkFixed(check, name+": scope", strings.Join(o.Scope, " "))
	checkNamedValues(check, name+": param", o.Param)
	if len(o.Scope) > 0 && slices.ContainsFunc(o.Param, func(p NamedValue) bool { return p.Name == "scope" }) {
		check.Note(name+": scope", errors.New("it is given as a param too; write it once"))
	}
}

func checkNamedValues(check *option.Checker, word string, all []NamedValue) {
	for i, each := range all {
		name := option.Numbered(word, i+1)
		if each.Name == "" || each.Value == "" {
			check.Note(name, errors.New("want a name and a value"))
		}
		checkFixed(check, name, each.Value)
	}
}

func checkFixed(check *option.Checker, name, text string) {
	if strings.Contains(text, "{http.") {
		check.Note(name, errors.New("it is read once, at load, so it cannot hold a request's placeholder; want text, {env.*} or {file.*}"))
	}
}
