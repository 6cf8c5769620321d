package durable_test

import (
	"database/sql"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // these tests mostly wait
	caddytest.Main(m)
}

var (
	answer = caddytest.Answer
	ok     = answer(http.StatusOK, "ok")
	down   = answer(http.StatusServiceUnavailable, "")
)

// lines lets a configuration stand on one line, with "; " for each line end.
func lines(format string, args ...any) string {
	return strings.ReplaceAll(fmt.Sprintf(format, args...), "; ", "\n") + "\n"
}

// queueTo is the queue q, which retries quickly.
func queueTo(upstream, options string) string {
	if !strings.Contains(options, "initial_delay") {
		options += "; initial_delay 10ms"
	}
	return lines("retry_queue q {; %s; deliver {; reverse_proxy %s; }; }", options, upstream)
}

func storeAt(at store.Location, options string) string {
	if at.URL != "" {
		return lines("retry_store postgres %s {; %s; }", at.URL, options)
	}
	return lines("retry_store sqlite %q {; %s; }", at.Path, options)
}

// client keeps no connection, which a reload could close under its next request.
var client = &http.Transport{DisableKeepAlives: true, DisableCompression: true}

// proxy is a Caddy under test.
type proxy struct {
	*caddytest.Caddy
	t *testing.T
}

func start(t *testing.T, global, site string, env ...string) proxy {
	t.Helper()
	return proxy{caddytest.Start(t, caddytest.Config{Global: global, Site: site, Env: env}), t}
}

func (p proxy) load(global, site string) {
	p.t.Helper()
	p.Change(caddytest.Config{Global: global, Site: site})
	p.Reload()
}

// Reload returns when the old server takes no more connections, which it would drop. It closes its idle ones after that.
func (p proxy) Reload() {
	p.t.Helper()
	idle, err := net.Dial("tcp", p.Addr)
	require.NoError(p.t, err)
	defer idle.Close()
	require.NoError(p.t, idle.SetDeadline(time.Now().Add(2*caddytest.Patience)))
	fmt.Fprint(idle, "OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n")
	_, _ = idle.Read(make([]byte, 1))
	p.Caddy.Reload()
	_, _ = io.Copy(io.Discard, idle)
}

func (p proxy) Call(method, path string) caddytest.Reply {
	p.t.Helper()
	return caddytest.Send(p.t, client, method, p.URL+path, nil)
}

func (p proxy) post(path, body string, header ...string) caddytest.Reply {
	p.t.Helper()
	return caddytest.Send(p.t, client, http.MethodPost, p.URL+path, strings.NewReader(body), header...)
}

// enqueue returns the id of a request that must be accepted.
func (p proxy) enqueue(path, body string, header ...string) string {
	p.t.Helper()
	reply := p.post(path, body, header...)
	require.Equal(p.t, http.StatusAccepted, reply.Status, "%s %v", reply.Body, reply.Err)
	return gjson.Get(reply.Body, "id").Str
}

func (p proxy) status(id string) gjson.Result {
	return gjson.Parse(p.Call(http.MethodGet, "/?retry_delivery="+id).Body)
}

// await returns the status of a delivery once a field of it has this value.
func (p proxy) await(id, field, want string) (status gjson.Result) {
	p.t.Helper()
	eventually(p.t, field+" is "+want, func() bool {
		status = p.status(id)
		return status.Get(field).String() == want
	})
	return status
}

func (p proxy) admin(method, path string) caddytest.Reply {
	return caddytest.Send(p.t, client, method, "http://"+p.Admin+path, nil)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * caddytest.Patience); !holds(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "it never came to pass that %s", what)
	}
}

// summary is the status, and the body or else the type of our refusal.
func summary(reply caddytest.Reply) string {
	if kind := gjson.Get(reply.Body, "error.type"); kind.Exists() {
		return fmt.Sprint(reply.Status, " ", kind)
	}
	return strings.TrimSpace(fmt.Sprint(reply.Status, " ", reply.Body))
}

// gate holds each request until it is opened, and then answers.
type gate chan struct{}

func (g gate) then(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-g:
			next(w, r)
		case <-r.Context().Done():
		}
	}
}

func awaitHits(t *testing.T, u *caddytest.Upstream, path string, n int) {
	t.Helper()
	eventually(t, fmt.Sprint(path, " has ", n, " hits"), func() bool { return len(u.Hits(path)) >= n })
}

// closedPort is an address on which nothing listens any more.
func closedPort(t *testing.T) string {
	listener := caddytest.Listen(t)
	require.NoError(t, listener.Close())
	return listener.Addr().String()
}

// subcommand runs one on a Caddyfile that is not expected to start.
func subcommand(t *testing.T, global, site string, args ...string) caddytest.Output {
	t.Helper()
	dir := t.TempDir()
	text := lines("{; admin off; auto_https off; persist_config off; default_bind 127.0.0.1; %s; }; http://:0 {; %s; }", global, site)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "Caddyfile"), []byte(text), 0o600))
	return caddytest.Run(t, dir, append(args, "--config", "Caddyfile")...)
}

func assertSays(t *testing.T, out caddytest.Output, want string) {
	t.Helper()
	assert.NotZero(t, out.Exit, want)
	assert.Contains(t, out.Stderr, want)
}

// openSQLite reaches into a store from outside, as an operator's sqlite3 does.
func openSQLite(t *testing.T, at store.Location) *sql.DB {
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: at.Path, RawQuery: "_pragma=busy_timeout(20000)"}).String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}
