// Package secrets turns the option credentials into a source: it reads placeholders and key files, and asks OAuth2 issuers.
// No error or log entry of its own quotes a secret.
package secrets

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/module/config"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/policy"
)

const defaultMaxWait = 30 * time.Second

var bearer = credential.Header{Name: "Authorization", Prefix: "Bearer"}

// Listener is told what an operator should know.
type Listener interface {
	credential.Listener
	// KeyFileRead has an error if the keys stay as they were.
	KeyFileRead(path string, keys int, err error)
	// KeyRepeated says that a key is left out, because an earlier one has its value.
	KeyRepeated(name, earlier string)
}

// Setup is one transport's credentials.
type Setup struct {
	config.Credentials
	Values   *config.Values
	Policies *policy.Set
	Holder   *lifecycle.Holder // keeps what is known of them through a reload
	Listener Listener
}

// Source is nil for a transport without credentials.
func (s Setup) Source() (source credential.Source, err error) {
	switch has := s.Values.Policies.Credentials; {
	case has.Token:
		source, err = s.token()
	case has.Keys:
		source, err = s.pool()
	}
	if err != nil {
		return nil, fmt.Errorf("credentials: %w", err)
	}
	return source, nil
}

// headerOr gives the option header, if that is set.
func (s Setup) headerOr(usual credential.Header) credential.Header {
	h := cmp.Or(credential.Header(s.Header), usual, bearer)
	h.Name = http.CanonicalHeaderKey(h.Name)
	return h
}
