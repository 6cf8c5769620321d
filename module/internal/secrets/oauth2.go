package secrets

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

// tokenKey lets a token outlast a reload that leaves its client as it was.
type tokenKey struct {
	transport string
	header    credential.Header
	client    [sha256.Size]byte
}

// token pays no heed to a preset's header, which is for the API's keys.
func (s Setup) token() (*credential.Token, error) {
	var faults []error
	fill := func(option, text string) string {
		expanded, err := settings.Expand("oauth2: "+option, text)
		faults = append(faults, err)
		return expanded
	}
	o := s.OAuth2
	client := &clientcredentials.Config{
		TokenURL: fill("token_url", o.TokenURL), ClientID: fill("client_id", o.ClientID), ClientSecret: fill("client_secret", o.ClientSecret),
		Scopes: strings.Fields(fill("scope", strings.Join(o.Scope, " "))), EndpointParams: url.Values{},
	}
	for _, p := range o.Param {
		client.EndpointParams.Add(p.Name, fill("param "+p.Name, p.Value))
	}
	if err := errors.Join(faults...); err != nil {
		return nil, err
	}
	if err := credential.CheckTokenURL(client.TokenURL); err != nil {
		return nil, fmt.Errorf("oauth2: %w", err)
	}
	key := tokenKey{s.Values.Policies.Name, s.headerOr(bearer), lifecycle.Digest(client)}
	return &credential.Token{
		Header: key.header, Issuer: issuerOf(client), Listener: s.Listener, State: lifecycle.Keep(s.Holder, key, new(credential.TokenState)),
	}, nil
}

// issuerClient follows no redirect, which could take the client's secret to another host.
var issuerClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func issuerOf(client *clientcredentials.Config) credential.Issuer {
	return func(ctx context.Context) (value string, lifetime time.Duration, err error) {
		token, err := client.Token(context.WithValue(ctx, oauth2.HTTPClient, issuerClient))
		switch {
		case err != nil:
			return "", 0, withoutSecrets(err)
		case !httpguts.ValidHeaderFieldValue(token.AccessToken):
			return "", 0, errors.New("the issuer's token cannot stand in a header")
		case !token.Expiry.IsZero():
			lifetime = time.Until(token.Expiry)
		}
		return token.AccessToken, lifetime, nil
	}
}

// errorCodes are those of RFC 6749 and RFC 8707. Any other text of an issuer's may echo a secret.
var errorCodes = []string{
	"invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type",
	"invalid_scope", "invalid_target", "access_denied", "server_error", "temporarily_unavailable",
}

func withoutSecrets(err error) error {
	if answer, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		if slices.Contains(errorCodes, answer.ErrorCode) {
			return fmt.Errorf("the issuer answered %d with %s", answer.Response.StatusCode, answer.ErrorCode)
		}
		return fmt.Errorf("the issuer answered %d", answer.Response.StatusCode)
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return fmt.Errorf("the issuer cannot be reached: %s", network.Error())
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		kind, _ := wire.Classify(request.Err, wire.Connected)
		return fmt.Errorf("the request to the issuer failed with the kind %s", kind)
	}
	return errors.New("the issuer's answer holds no access_token")
}
