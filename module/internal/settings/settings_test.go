package settings_test

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	_ "github.com/caddyserver/caddy/v2/modules/standard"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	_ "github.com/caddy-retry/caddy-retry"
	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

var update = flag.Bool("update", false, "rewrite the golden file")

func validate(t *testing.T, apps string) error {
	t.Helper()
	var c caddy.Config
	require.NoError(t, json.Unmarshal([]byte(`{"logging": {"logs": {"default": {"writer": {"output": "discard"}}}}, "apps": `+apps+`}`), &c))
	return caddy.Validate(&c)
}

func load(t *testing.T, caddyfile string) (apps string, err error) {
	t.Helper()
	adapted, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(caddyfile), nil)
	if err != nil {
		return "", err
	}
	apps = gjson.GetBytes(adapted, "apps|@pretty").Raw
	return apps, validate(t, apps)
}

func TestEveryOptionHasItsJSONAndItsDocs(t *testing.T) {
	const root = "../../.."
	read := func(path string) string {
		text, err := os.ReadFile(filepath.Join(root, path))
		require.NoError(t, err)
		return string(text)
	}
	text := read("testdata/store/every_option.caddyfile")
	got, err := load(t, text)
	require.NoError(t, err)
	if *update {
		require.NoError(t, os.WriteFile(root+"/testdata/store/every_option.json", []byte(got), 0o600))
	}
	assert.Equal(t, read("testdata/store/every_option.json"), got)
	onWindows, _ := load(t, "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))
	assert.Equal(t, got, onWindows)

	handlers := gjson.Get(got, "http.servers.srv0.routes.0.handle").Array()
	for i, page := range []struct {
		path    string
		options []option.Option
	}{{"docs/dedupe.md", option.Of(new(settings.Dedupe))}, {"docs/durable.md", new(settings.Queue).Accepts()}} {
		for _, option := range page.options {
			assert.True(t, handlers[i].Get(option.Name).Exists(), option.Name)
			assert.Regexp(t, "(?m)^\\|[^|]* `"+option.Name+"[ `]", read(page.path))
		}
	}
}

func TestMistakesNameTheOptionAndItsLine(t *testing.T) {
	site := func(text string) string { return ":80 {; " + text + "; }" }
	queue := func(options string) string {
		return site("retry_queue q {; " + options + "; deliver {; respond ok; }; }")
	}
	dedupe := func(options string) string { return site("retry_dedupe {; " + options + "; }") }
	for text, want := range map[string]string{
		queue("retries 3"):                             `use max_attempts, which counts the first attempt too, at Caddyfile:3`,
		queue("budget off"):                            `unknown option "budget"; want one of status, errors`,
		queue("keep 1h; keep 2h"):                      `keep: given twice, first on line 3`,
		queue("keep 5"):                                `keep: "5" is not accepted; want a duration with a unit`,
		queue("wait 1s; max_attempts 0"):               `or unlimited, at Caddyfile:4`,
		queue("attempt_timeout none"):                  `attempt_timeout: "none" is not accepted`,
		queue("concurrency 0"):                         `want a whole number from 1 to 10000, at Caddyfile:3`,
		queue("max_body 1GiB"):                         `want at most 512MiB`,
		queue("order_by customer"):                     `order_by: "customer" is not accepted; want a placeholder`,
		queue("on_dead stop"):                          `without order_by`,
		queue("on_dead halt"):                          `want continue or stop`,
		queue("policy_dir missing"):                    `missing`,
		queue("deliver {; respond ok; }"):              `deliver: given twice`,
		site("retry_queue q"):                          `with a handler such as reverse_proxy, at Caddyfile:2`,
		site("retry_queue {; }"):                       `want one name`,
		site("retry_queue a/b"):                        `name: want up to 100 bytes of printable text without a slash`,
		site("retry_dedupe on"):                        `takes no arguments`,
		dedupe("scope Authorization"):                  `scope: "Authorization" is not accepted`,
		dedupe("refusals 2xx"):                         `since a 2xx was carried out`,
		dedupe("header a:b"):                           `want a header name`,
		dedupe("require maybe"):                        `want on or off, at Caddyfile:3`,
		"{; retry_store mysql; }":                      `want sqlite [<path>] or postgres <url>, at Caddyfile:2`,
		"{; retry_store postgres; }":                   `want sqlite [<path>] or postgres <url>`,
		"{; retry_store postgres ://:hunter2; }":       `postgres: want a URL`,
		"{; retry_store postgres {env.NOT_SET}; }":     `postgres: {env.NOT_SET} is empty`,
		"{; retry_store sqlite {; secret; }; }":        `secret: want one or more values`,
		"{; retry_store sqlite; retry_store sqlite; }": `given twice`,

		queue("") + strings.Replace("; "+queue("keep 1h"), ":80", ":81", 1):                                  `two different queues are called "q"`,
		":80, :81 {; retry_queue q {; deliver {; handle /a {; respond a; }; handle {; respond b; }; }; }; }": "",
	} {
		if _, err := load(t, strings.ReplaceAll(text, "; ", "\n")); want == "" {
			assert.NoError(t, err, text)
		} else if assert.ErrorContains(t, err, want, text) {
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestHandWrittenJSON(t *testing.T) {
	const deliver = `, "deliver": [{"handle": [{"handler": "static_response"}]}]`
	for members, want := range map[string]string{
		`"handler": "retry_dedupe", "require": true, "ttl": 1000000000, "refusals": 429`: "",
		`"handler": "retry_queue", "name": "q", "concurrency": 4` + deliver:              "",
		`"handler": "retry_queue"` + deliver:                                             "name: want",
		`"handler": "retry_queue", "name": "q", "hedge": "1s"` + deliver:                 `unknown option "hedge"`,
		`"handler": "retry_queue", "name": "q", "deliver": {}`:                           "deliver: want",
	} {
		if err := validate(t, `{"http": {"servers": {"s": {"routes": [{"handle": [{`+members+`}]}]}}}}`); want == "" {
			assert.NoError(t, err, members)
		} else {
			assert.ErrorContains(t, err, want, members)
		}
	}
	assert.ErrorContains(t, validate(t, `{"retry_store": {"sqlite": "a", "postgres": "b"}}`), "not both")

	v, err := (&settings.Dedupe{Scope: []string{"{header.Tenant}"}}).Compile()
	require.NoError(t, err)
	assert.Equal(t, []string{"{http.request.header.Tenant}"}, v.Scope)
}
