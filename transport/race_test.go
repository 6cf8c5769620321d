package transport_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

func TestAnAttemptThatIsNotOvertakenStaysOnTheCallersGoroutine(t *testing.T) {
	upstream := httptest.NewServer(http.NotFoundHandler())
	defer upstream.Close()
	tr := build(t, transport.Config{Base: upstream.Client().Transport, AttemptTimeout: time.Minute, Hedge: transport.Hedge{Delay: time.Minute}})
	for method, body := range map[string]io.Reader{"GET": nil, "PUT": strings.NewReader("recorded")} {
		var stack []byte
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GetConn: func(string) { stack = debug.Stack() }})
		assert.Equal(t, http.StatusNotFound, send(tr, request(ctx, method, upstream.URL, body)).status)
		assert.Contains(t, string(stack), t.Name(), method)
	}
}

// net/http does not return while it is reading the request's body, even if it is cancelled.
func TestATimeoutEndsAnAttemptWhoseBodyIsStuck(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer upstream.Close()
	for name, ownCopies := range map[string]bool{"recorded": false, "with GetBody": true} {
		t.Run(name, func(t *testing.T) {
			stuck, writer := io.Pipe()
			defer writer.Close()
			giveUp := time.AfterFunc(10*time.Second, func() { _ = writer.Close() })
			req := request(t.Context(), "PUT", upstream.URL, stuck)
			if ownCopies {
				req.GetBody = func() (io.ReadCloser, error) { return http.NoBody, nil }
			}
			g := send(build(t, transport.Config{Base: upstream.Client().Transport, TotalTimeout: 50 * ms}), req)
			assert.Equal(t, policy.TimeExhausted, g.Reason)
			assert.True(t, giveUp.Stop(), "the request waited for its body")
		})
	}
}

func TestAPanicInAHedgeReachesTheCallerAndEndsTheFirstAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, upstream := time.Now(), play(hang, func(*http.Request) (*http.Response, error) { panic("boom") })
		assert.PanicsWithValue(t, "boom", func() { call(t, build(t, transport.Config{Base: upstream, Hedge: hedgeSoon}), "GET") })
		assert.Equal(t, hedgeSoon.Delay, time.Since(began))
	})
}
