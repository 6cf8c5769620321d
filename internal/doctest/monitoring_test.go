package doctest_test

import (
	"flag"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

var prometheus = flag.String("prometheus", "", "a Prometheus binary, to run the dashboard's queries on")

// startRareEvents returns a Caddy, and a function that makes it hedge and resume once.
func startRareEvents(t *testing.T) (*caddytest.Caddy, func(path string)) {
	t.Helper()
	u := caddytest.StartUpstream(t, caddytest.Hang,
		caddytest.Answer(http.StatusOK, "a", "Content-Length: 2", `ETag: "v1"`), caddytest.Answer(http.StatusOK, "ab", `ETag: "v1"`),
		caddytest.Answer(http.StatusServiceUnavailable, ""), caddytest.Echo)
	c := caddytest.Start(t, caddytest.Config{Site: "retry_fallback /fallback {\ntarget a {\nrespond a\n}\ntarget b {\nrespond b\n}\n}\n" +
		"reverse_proxy " + u.Addr + " {\ntransport retry {\nhedge 200ms\ncredentials {\nkey a secret\n}\n}\n}"})
	return c, func(path string) {
		assert.Equal(t, "ab", c.Call(http.MethodGet, path).Body)
		assert.Equal(t, http.StatusOK, c.Call(http.MethodGet, path).Status)
	}
}

func TestDocsAlertsAndDashboardNameTheMetricsThatExist(t *testing.T) {
	t.Parallel()
	c, provoke := startRareEvents(t)
	provoke("/")
	exported := matches(t, `# TYPE (caddy_retry_\w+)`, c.Ask("/metrics"))

	assert.ElementsMatch(t, exported, matches(t, `(caddy_retry_\w+)`, read(t, "docs/observability.md")+read(t, "docs/fallback.md")+read(t, "docs/credentials.md")))
	stored := matches(t, `# TYPE (caddy_retry_\w+)`, startStoring(t).Ask("/metrics"))
	assert.ElementsMatch(t, stored, matches(t, `(caddy_retry_\w+)`, read(t, "docs/durable.md")+read(t, "docs/dedupe.md")+read(t, "docs/store.md")+read(t, "docs/webhooks.md")+
		read(t, "docs/operating.md")+read(t, "docs/console.md")))
	exported = append(exported, stored...)
	for _, file := range []string{"alerts.yaml", "dashboard.json"} {
		assert.Subset(t, exported, matches(t, `(caddy_retry_\w+?)(?:_bucket)?\b`, read(t, "docs/monitoring/"+file)), file)
	}
}

func TestDashboardOnRealPrometheus(t *testing.T) {
	if *prometheus == "" {
		t.Skip("make check-dashboard runs this")
	}
	example, _ := startExample(t)
	rare, provoke := startRareEvents(t)
	dir, listener := t.TempDir(), caddytest.Listen(t)
	write(t, "scrape_configs: [{job_name: caddy, scrape_interval: 1s, static_configs: [{targets: ['"+example.Admin+"', '"+rare.Admin+"', '"+startStoring(t).Admin+"']}]}]",
		dir, "prometheus.yml")
	address := listener.Addr().String()
	require.NoError(t, listener.Close())
	server := exec.CommandContext(t.Context(), *prometheus,
		"--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+address)
	server.Dir = dir
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })

	provoke("/")
	for end := time.Now().Add(12 * time.Second); time.Now().Before(end); {
		example.Call(http.MethodGet, "/")
	}
	variables := strings.NewReplacer("$name", ".*", "$__rate_interval", "1m")
	queries := gjson.Get(read(t, "docs/monitoring/dashboard.json"), "panels.#.targets.#.expr|@flatten").Array()
	require.NotEmpty(t, queries)
	for _, query := range queries {
		answer := caddytest.Send(t, caddytest.HTTP1, http.MethodGet, "http://"+address+"/api/v1/query?query="+url.QueryEscape(variables.Replace(query.Str)), nil)
		values := gjson.Get(answer.Body, "data.result.#.value.1").Array()
		assert.NotEmpty(t, values, "%s: %s", query.Str, answer.Body)
		t.Log(query.Str, values)
	}
}
