package doctest_test

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

// runUnit starts and reloads Caddy as a systemd unit says, with a temporary folder for the root of the file system.
func runUnit(t *testing.T, unit string) {
	page, dir := read(t, "docs/running.md"), t.TempDir()
	setting := func(name string) string { return matches(t, `(?m)^`+name+`=(.+)`, unit)[0] }
	assert.Equal(t, "/usr/local/bin/caddy run --config /etc/caddy/Caddyfile", setting("ExecStart"), "that is how caddytest starts it")
	c := caddytest.Start(t, caddytest.Config{Site: storingSite, Env: []string{strings.Replace(setting("Environment"), "=", "="+dir, 1)}})
	assert.Equal(t, "delivered", c.Call(http.MethodPost, "/").Body)
	assert.FileExists(t, filepath.Join(dir, matches(t, "The store is then `(.+?)`", page)[0]))

	write(t, strings.Replace(caddytest.Config{Site: "respond reloaded"}.Caddyfile(), "{$ADMIN:localhost}", c.Admin, 1), dir, "Caddyfile")
	reload := strings.Fields(strings.Replace(setting("ExecReload"), "/etc/caddy/", "", 1))[1:]
	out := caddytest.Run(t, dir, append(reload, "--address", c.Admin)...)
	require.Zero(t, out.Exit, out.Stderr)
	require.Eventually(t, func() bool { return c.Call(http.MethodGet, "/", "Connection: close").Body == "reloaded" }, caddytest.Patience, 50*time.Millisecond)

	grace, _ := time.ParseDuration(matches(t, `\tgrace_period (\S+)`, page)[0])
	patience, _ := time.ParseDuration(setting("TimeoutStopSec"))
	assert.Greater(t, patience, grace)
}

// checkDockerfile makes sure that it builds as the README does, which make check-install runs, and for the Caddy in go.mod.
func checkDockerfile(t *testing.T, file string) {
	assert.Contains(t, read(t, "README.md"), "\n"+matches(t, `(?m)^RUN (.*)`, file)[0]+"\n")
	for _, version := range matches(t, `FROM caddy:([\d.]+)`, file) {
		assert.Contains(t, read(t, "go.mod"), "github.com/caddyserver/caddy/v2 v"+version+"\n")
	}
}

// copyStore moves the store that an earlier example of the page has filled.
func (r *reader) copyStore(t *testing.T, args []string) {
	args[len(args)-1] = strings.Replace(args[len(args)-1], "{env.DATABASE_URL}", storetest.Postgres(t).URL, 1)
	out := caddytest.Run(t, r.dir, args...)
	assert.Contains(t, out.Stdout, "Deliveries copied: 1", out.Stderr)
}
