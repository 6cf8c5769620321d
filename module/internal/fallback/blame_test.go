package fallback_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

// awaitProbeDue benches the first target with one request, and waits for the end of that bench.
func awaitProbeDue(t *testing.T, c *caddytest.Caddy) {
	t.Helper()
	require.Equal(t, "b", c.Call("GET", "/").Body)
	require.Eventually(t, func() bool { return status(c, "targets.0.state").Str == "probing" }, caddytest.Patience, 10*time.Millisecond)
}

func TestAProbeThatIsNeverSentMakesWayForTheNext(t *testing.T) {
	t.Parallel()
	c := start(t, fallback("bench 1h", "json_set model small; "+plain(caddytest.StartUpstream(t, hinting("0.1"), ok)), "respond b"))
	awaitProbeDue(t, c)
	assert.Equal(t, 400, post(t, c, "/", "no JSON").Status)
	assert.Equal(t, "ok", c.Call("GET", "/").Body)
}

func TestAProbeWhoseClientLeavesDoesNotEndTheBench(t *testing.T) {
	t.Parallel()
	hang := newGate()
	c := start(t, "log; ", fallback("", plain(caddytest.StartUpstream(t, hinting("0.1"), hang.then(ok))), "respond b"))
	awaitProbeDue(t, c)
	ctx, leave := context.WithCancel(t.Context())
	req := caddytest.Request(t, http.MethodGet, c.URL, nil).WithContext(ctx)
	later(func() caddytest.Reply { return caddytest.Do(caddytest.HTTP1, req) })
	<-hang.reached
	leave()
	c.Await("handled request", 2)
	assert.Equal(t, "probing", status(c, "targets.0.state").Str)
}

func TestABodyThatBreaksIsNoFaultOfTheTarget(t *testing.T) {
	t.Parallel()
	c := start(t, "log; ", fallback("", plain(caddytest.StartUpstream(t, ok)), "respond b"))
	for i := range 3 {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", c.Addr)
		require.NoError(t, err)
		defer conn.Close()
		_, _ = io.WriteString(conn, "PUT / HTTP/1.1\r\nHost: api\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\nno size\r\n")
		c.Await("handled request", i+1)
	}
	assert.JSONEq(t, `["ready",{}]`, status(c, "targets.0.[state,moves]").Raw)
}
