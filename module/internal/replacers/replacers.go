// Package replacers finds the placeholders of a request.
package replacers

import (
	"context"

	"github.com/caddyserver/caddy/v2"
)

// From returns those of a request's context. It is nil for a request that no server of Caddy's has received, such as a health check.
func From(ctx context.Context) *caddy.Replacer {
	replacer, _ := ctx.Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
	return replacer
}
