// Package doctest_test keeps the README and the docs true.
package doctest_test

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

func TestMain(m *testing.M) { caddytest.Main(m) }

const root = "../.."

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, path))
	require.NoError(t, err)
	return string(text)
}

func write(t *testing.T, text string, path ...string) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(path...), []byte(text), 0o600))
}

// pages are relative to the root.
func pages(t *testing.T) []string {
	t.Helper()
	found, _ := filepath.Glob(root + "/docs/*.md")
	require.NotEmpty(t, found)
	for i, path := range found {
		found[i] = "docs/" + filepath.Base(path)
	}
	return append(found, "README.md")
}

var (
	fence     = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	upstreams = regexp.MustCompile(`reverse_proxy (h2c://)?.* \{`)
	issuers   = regexp.MustCompile(`oauth2 \S+`)
	variable  = regexp.MustCompile(`\{env\.(\w+)\}`)
	shellWord = regexp.MustCompile(`'[^']*'|\S+`)
)

// reader goes through a page from the top, in a folder of their own.
type reader struct {
	dir   string
	caddy *caddytest.Caddy // runs the latest Caddyfile
}

func TestEveryExampleRuns(t *testing.T) {
	for _, page := range pages(t) {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			r := &reader{dir: t.TempDir()}
			for _, folder := range []string{"policies", "spill"} {
				require.NoError(t, os.Mkdir(filepath.Join(r.dir, folder), 0o750))
			}
			r.saveKeys(t, "secret")
			runners := map[string]func(*testing.T, string){
				"caddyfile": r.serve, "json": r.validate, "yaml": r.savePolicy, "console": r.typeIn, "sh": checkBuildCommands,
				"text": r.saveKeys, "ini": runUnit, "dockerfile": checkDockerfile,
			}
			for _, block := range fence.FindAllStringSubmatch(read(t, page), -1) {
				require.Contains(t, runners, block[1], "nothing runs this kind of example")
				runners[block[1]](t, block[2])
			}
		})
	}
}

// serve points the example at a local upstream, whose failure it must hide.
func (r *reader) serve(t *testing.T, site string) {
	if strings.Contains(site, "transport fastcgi") {
		r.servePHP(t, site)
		return
	}
	if strings.Contains(site, "\tcache {") || strings.Contains(site, "map {path.0}") { // These need the rig of internal/sdktest.
		return
	}
	if strings.Contains(site, "retry_store") {
		r.openStore(t, site)
		return
	}
	if strings.Contains(site, "retry_console") {
		openConsole(t, site)
		return
	}
	write(t, caddytest.Config{Site: site}.Caddyfile(), r.dir, "Caddyfile")
	if strings.Contains(site, "\tverify ") || strings.Contains(site, "\tsend_to ") {
		r.loadWebhooks(t, site)
		return
	}
	u := caddytest.StartUpstream(t, caddytest.Answer(http.StatusServiceUnavailable, ""), caddytest.Echo)
	local := upstreams.ReplaceAllString(site, "reverse_proxy ${1}"+u.Addr+" {")
	require.NotEqual(t, site, local)
	issuer := caddytest.StartUpstream(t, caddytest.Answer(http.StatusOK, `{"access_token": "a"}`, "Content-Type: application/json"))
	config := caddytest.Config{Site: issuers.ReplaceAllString(local, "oauth2 http://"+issuer.Addr), Dir: r.dir}
	for _, name := range variable.FindAllStringSubmatch(site, -1) {
		config.Env = append(config.Env, name[1]+"="+name[1])
	}
	r.caddy = caddytest.Start(t, config)
	header := []string{"Prefer: wait=25", "Authorization: Bearer SEARCH_TEAM_TOKEN"} // for a queue, and for a route that knows teams
	assert.Equal(t, "body", caddytest.Send(t, caddytest.HTTP1, http.MethodPut, r.caddy.URL, strings.NewReader("body"), header...).Body, site)
}

func (r *reader) validate(t *testing.T, transport string) {
	handler := transport
	if !gjson.Get(transport, "handler").Exists() {
		handler = `{"handler": "reverse_proxy", "transport": ` + transport + `}`
	}
	write(t, `{"apps": {"http": {"servers": {"s": {"routes": [{"handle": [`+handler+`]}]}}}}}`, r.dir, "caddy.json")
	out := caddytest.Run(t, r.dir, "validate", "--config", "caddy.json")
	assert.Zero(t, out.Exit, out.Stderr)
}

// saveKeys writes the file that the page's later examples read.
func (r *reader) saveKeys(t *testing.T, text string) { write(t, text, r.dir, "keys.txt") }

func (r *reader) savePolicy(t *testing.T, text string) {
	assert.NoError(t, checkSchema(t, text))
	write(t, text, r.dir, "policies", "example.yaml")
}

// typeIn runs each command, and compares its output if the page shows any.
func (r *reader) typeIn(t *testing.T, session string) {
	for _, turn := range strings.Split("\n"+session, "\n$ caddy-retry ")[1:] {
		command, shown, _ := strings.Cut(turn, "\n")
		args := shellWord.FindAllString(command, -1)
		for i := range args {
			args[i] = strings.Trim(args[i], "'")
		}
		if args[0] == "retry-status" || args[0] == "retry-switch" || args[0] == "retry-queue" || args[0] == "retry-keys" {
			args = append(args, "--address", r.caddy.Admin)
		}
		if args[0] == "retry-store" {
			t.Run("retry-store", func(t *testing.T) { r.copyStore(t, args) })
			continue
		}
		out := caddytest.Run(t, r.dir, args...)
		assert.Zero(t, out.Exit, "%s\n%s", command, out.Stderr)
		if assert.NotEmpty(t, out.Stdout, command); shown != "" {
			assert.Equal(t, strings.TrimSpace(shown), strings.TrimSpace(out.Stdout))
		}
	}
}

// checkBuildCommands makes sure that each is a make target, or is run by make check-install.
func checkBuildCommands(t *testing.T, script string) {
	for line := range strings.Lines(script) {
		if words := strings.Fields(line); words[0] == "make" {
			assert.Contains(t, read(t, "Makefile"), "\n"+words[1]+":")
		} else {
			assert.Contains(t, read(t, ".ci/check-install"), words[0]+" "+words[1])
		}
	}
}

// startExample runs Caddyfile.example on free ports: the proxy in one process, and its upstream in another.
func startExample(t *testing.T) (proxy, upstream *caddytest.Caddy) {
	t.Helper()
	sites := regexp.MustCompile(`(?ms)^:808[01] \{\n(.*?)^\}`).FindAllStringSubmatch(read(t, "Caddyfile.example"), -1)
	require.Len(t, sites, 2)
	upstream = caddytest.Start(t, caddytest.Config{Site: sites[1][1]})
	return caddytest.Start(t, caddytest.Config{Site: strings.ReplaceAll(sites[0][1], "127.0.0.1:8081", upstream.Addr)}), upstream
}

func TestTheExampleHidesItsFlakyUpstream(t *testing.T) {
	t.Parallel()
	out := caddytest.Run(t, root, "validate", "--config", "Caddyfile.example", "--adapter", "caddyfile")
	require.Zero(t, out.Exit, out.Stderr)

	failures := func(c *caddytest.Caddy, path string) (n int) {
		for range 60 {
			if c.Call(http.MethodGet, path).Status != http.StatusOK {
				n++
			}
		}
		return n
	}
	proxy, upstream := startExample(t)
	assert.Greater(t, failures(upstream, "/"), 8)
	assert.Greater(t, failures(proxy, "/no-retry/"), 8)
	assert.Less(t, failures(proxy, "/"), 5)
}
