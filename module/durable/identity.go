package durable

import (
	"net/http"
	"net/url"
	"strings"

	"go.uber.org/zap"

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
func fingerprint(r *http.Request, body []byte, vagueScope bool) string {
	sender := ""
	if vagueScope { // these may be all that tells two callers apart
		sender = strings.Join(r.Header["Cookie"], "; ")
		if caller, anonymous := scopeOf(r, defaultScope); !anonymous {
			sender = "\n" + caller + sender // no Cookie has a line end
		}
	}
	method, target := message.Original(r)
	host := strings.ToLower((&url.URL{Host: r.Host}).Hostname()) // instances differ in their ports
	return store.Hash(method, host, target.EscapedPath(), target.RawQuery, sender, store.Hash(body))
}
