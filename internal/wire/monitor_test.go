package wire_test

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/wire"
)

func TestOnlyWhatHTTP1HasWrittenIsKeptFromAResend(t *testing.T) {
	for field, want := range map[string]error{"Host": wire.ErrReset, ":authority": nil, "": nil} {
		ctx, cancel := context.WithCancelCause(t.Context())
		var m wire.Monitor
		m.StopResends(http.Header{"Idempotency-Key": {"k"}}, cancel)
		m.GetConn()
		m.GotConn(httptrace.GotConnInfo{Reused: true})
		m.WroteHeaderField(field, nil)
		m.GetConn()
		assert.Equal(t, want, context.Cause(ctx), field)
		cancel(nil)
	}
}
