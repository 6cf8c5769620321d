package module_test

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/module/config"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// validate provisions a transport, given as JSON, as `caddy validate` would.
func validate(transport string) error {
	var c caddy.Config
	err := json.Unmarshal([]byte(`{"logging": {"logs": {"default": {"writer": {"output": "discard"}}}},
		"apps": {"http": {"servers": {"s": {"routes": [{"handle": [{"handler": "reverse_proxy", "transport": `+transport+`}]}]}}}}}`), &c)
	if err != nil {
		return err
	}
	return caddy.Validate(&c)
}

// load returns the JSON of a Caddyfile's transport, or else what is wrong with it.
func load(caddyfile string) (result, extension string) {
	adapted, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(caddyfile), nil)
	if err == nil {
		transport := gjson.GetBytes(adapted, "apps.http.servers.srv0.routes.0.handle.0.transport|@pretty").Raw
		if err = validate(transport); err == nil {
			return transport, ".json"
		}
	}
	return err.Error() + "\n", ".error"
}

func TestCaddyfilesGiveTheirGoldenJSONOrError(t *testing.T) {
	paths, _ := filepath.Glob("../testdata/adapt/*.caddyfile")
	require.NotEmpty(t, paths)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		got, extension := load(string(text))
		assert.Equal(t, strings.HasPrefix(filepath.Base(path), "bad_"), extension == ".error", "%s: %s", path, got)

		golden := strings.TrimSuffix(path, ".caddyfile") + extension
		if *update {
			require.NoError(t, os.WriteFile(golden, []byte(got), 0o600))
		}
		want, _ := os.ReadFile(golden)
		assert.Equal(t, string(want), got, path)

		onWindows, _ := load("\ufeff" + strings.ReplaceAll(string(text), "\n", "\r\n"))
		assert.Equal(t, got, onWindows, path)
	}
}

func TestTheGoldenFileHasEveryOptionInJSON(t *testing.T) {
	text, err := os.ReadFile("../testdata/adapt/every_option.json")
	require.NoError(t, err)
	for prefix, block := range map[string]config.Block{
		"": new(config.Config), "replay.": new(config.Replay), "budget.": new(config.Budget), "cooldown.": new(config.Cooldown),
		"stream.": new(config.Stream), "breaker.": new(config.Breaker), "limit.0.": new(config.Limit),
	} {
		for _, option := range block.Options() {
			assert.True(t, gjson.GetBytes(text, prefix+option.Name).Exists(), prefix+option.Name)
		}
	}
}

func TestHandWrittenJSON(t *testing.T) {
	for members, want := range map[string]string{
		`"status": 503, "errors": "reset", "initial_delay": 1000000, "budget": false, "cooldown": true, "hedge": "50ms"`: "",
		`"policy": {"name": "a", "status": ["5xx"], "max_attempts": "unlimited"}, "replay": {"memory": 4096}`:            "",

		`"credentials": {"key": {"name": "a", "value": "b"}, "header": "X-Token", "stick_by": "none"}`: "",

		`"credentials": {"key": {"a": "b", "c": "d"}}`: "",

		`"credentials": true`:                     "want a { block } with a key",
		`"credentials": {"key": [{"name": "a"}]}`: "key: want a name and a value",
		`"credentials": {"key": {"name": "a", "value": "{env.NO_SUCH_VARIABLE}"}}`:                 "{env.NO_SUCH_VARIABLE} is empty",
		`"credentials": {"key": {"name": "a", "value": "b\nc"}}`:                                   "not printable",
		`"credentials": {"file": "missing"}`:                                                       "no such file",
		`"credentials": {"oauth2": {"token_url": "http://a", "client_id": "b"}, "max_wait": "1s"}`: "would be ignored",

		`"dial_timeout": "1s", "tls": {"insecure_skip_verify": true}`: "",

		`"dial_timeout": "1s", "transport": {"protocol": "http"}`: "move them into it",
		`"dial_timeout": "soon"`:                                  "soon",
		`"retries": 3`:                                            "use max_attempts",
		`"max_attempts": [2]`:                                     "max_attempts: want one value",
		`"replay": {"size": 1}`:                                   `replay: unknown option "size"`,
		`"policy": [{"status": 500}]`:                             "name",
		`"hedge": {"methods": "PUT"}`:                             "want a delay",
		`"transport": {"protocol": "retry"}`:                      "another transport module",
	} {
		if err := validate(`{"protocol": "retry", ` + members + `}`); want == "" {
			assert.NoError(t, err, members)
		} else {
			assert.ErrorContains(t, err, want, members)
		}
	}
}
