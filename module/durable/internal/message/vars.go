package message

import (
	"context"
	"encoding/json"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-retry/caddy-retry/internal/queue"
)

// storeVars keeps the variables that are plain data. The rest are handlers' own state, which ends with the request.
func storeVars(ctx context.Context, q *queue.Request) {
	q.Vars, q.JSONVars = map[string]string{}, map[string][]byte{}
	for name, value := range ctx.Value(caddyhttp.VarsCtxKey).(map[string]any) {
		switch value.(type) {
		case string, int, int32, int64, uint, uint32, uint64: // only a plugin sets an integer, which JSON could round
			q.Vars[name] = caddy.ToString(value)
		case bool, float64, []any, map[string]any: // what a configuration can set beside text
			if encoded, err := json.Marshal(value); err == nil && name != caddyhttp.TrustedProxyVarKey {
				q.JSONVars[name] = encoded
			}
		}
	}
	q.TrustedProxy, _ = caddyhttp.GetVar(ctx, caddyhttp.TrustedProxyVarKey).(bool)
}

func restoreVars(ctx context.Context, q *queue.Request) {
	for name, text := range q.Vars {
		caddyhttp.SetVar(ctx, name, text)
	}
	for name, encoded := range q.JSONVars {
		var value any
		if json.Unmarshal(encoded, &value) == nil {
			caddyhttp.SetVar(ctx, name, value)
		}
	}
	caddyhttp.SetVar(ctx, caddyhttp.TrustedProxyVarKey, q.TrustedProxy)
}
