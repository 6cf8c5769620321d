package durable

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/dunglas/httpsfv"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

// scopeOf hashes who the caller is. It is vague if the scope is empty or has a placeholder that Caddy does not know.
func scopeOf(r *http.Request, scope []*message.Template) (hash string, vague bool) {
	values := make([]string, len(scope))
	for i, template := range scope {
		value, known := template.Fill(r)
		values[i], vague = value, vague || !known
	}
	return store.Hash(values...), vague || strings.Join(values, "") == ""
}

// defaultScope has only placeholders that Caddy knows, so it never logs.
var defaultScope = message.NewTemplates("scope", settings.Caller, zap.NewNop())

// fingerprint hashes what a repeat must repeat. It is stored, so what goes into it cannot change.
func fingerprint(r *http.Request, body replay.Content, vagueScope bool) (store.Fingerprint, error) {
	sender := ""
	if vagueScope { // these may be all that tells two callers apart
		sender = strings.Join(r.Header["Cookie"], "; ")
		if caller, anonymous := scopeOf(r, defaultScope); !anonymous {
			sender = "\n" + caller + sender // no Cookie has a line end
		}
	}
	method, target := message.Original(r)
	host := strings.ToLower((&url.URL{Host: r.Host}).Hostname()) // instances differ in their ports
	hash, err := store.HashContent(body)
	if err != nil {
		return store.Fingerprint{}, err
	}
	f := store.Fingerprint{Exact: store.Hash(method, host, target.EscapedPath(), target.RawQuery, sender, hash)}
	if form, ok := hashForm(r.Header, body); ok {
		f.Form = store.Hash(method, host, target.EscapedPath(), target.RawQuery, sender, "form", form)
	}
	return f, nil
}

// unquote reads a key as the IETF's draft writes it, which is a structured string, or else as it is.
func unquote(value string) string {
	value = strings.TrimSpace(value)
	if len(value) < 2 || value[0] != '"' || value[len(value)-1] != '"' {
		return value
	}
	if item, err := httpsfv.UnmarshalItem([]string{value}); err == nil {
		if text, ok := item.Value.(string); ok && len(item.Params.Names()) == 0 {
			return text
		}
	}
	return value[1 : len(value)-1]
}

// formsOf gives an idempotency key in its bare form, and then in those under which the first release may have stored it.
func formsOf(value string) []string {
	bare := unquote(value)
	if bare == "" {
		return nil
	}
	quoted, _ := httpsfv.Marshal(httpsfv.NewItem(bare))
	return slices.Compact([]string{bare, value, cmp.Or(quoted, `"`+bare+`"`)})
}
