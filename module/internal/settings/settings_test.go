package settings_test

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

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
	}{{"docs/console.md", option.Of(new(settings.Console))}, {"docs/dedupe.md", option.Of(new(settings.Dedupe))}, {"docs/durable.md", new(settings.Queue).Accepts()}} {
		for _, option := range page.options {
			assert.True(t, handlers[i].Get(option.Name).Exists() || i == 2 && handlers[3].Get(option.Name).Exists(), option.Name)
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
	var manyLabels string
	for _, name := range "abcdefghi" {
		manyLabels += "label " + string(name) + " {host}; "
	}
	for text, want := range map[string]string{
		queue("retries 3"):                                              `use max_attempts, which counts the first attempt too, at Caddyfile:3`,
		queue("budget off"):                                             `unknown option "budget"; want one of status, errors`,
		queue("keep 1h; keep 2h"):                                       `keep: given twice, first on line 3`,
		queue("keep 5"):                                                 `keep: "5" is not accepted; want a duration with a unit`,
		queue("wait 1s; max_attempts 0"):                                `or unlimited, at Caddyfile:4`,
		queue("attempt_timeout none"):                                   `attempt_timeout: "none" is not accepted`,
		queue("concurrency 0"):                                          `want a whole number from 1 to 10000, at Caddyfile:3`,
		queue("max_body 1GiB"):                                          `want at most 512MiB`,
		queue("order_by customer"):                                      `order_by: "customer" is not accepted; want a placeholder`,
		queue("on_dead stop"):                                           `without order_by`,
		queue("on_dead halt"):                                           `want continue or stop`,
		queue("policy_dir missing"):                                     `missing`,
		queue("deliver {; respond ok; }"):                               `deliver: given twice`,
		queue("verify stripe"):                                          `verify: want <sender> <secret>..., but got 1 values`,
		queue("verify hunter2 stripe"):                                  `verify: the sender is not known; want github, paddle, shopify, slack, standard, stripe or hmac, at Caddyfile:3`,
		queue("verify stripe hunter2 {env.NOT_SET}"):                    `verify: secret 2: it is empty`,
		queue("verify stripe {header.hunter2}"):                         `verify: secret 1: only {env.*} and {file.*} can stand in it`,
		queue("verify standard hunter2"):                                `verify: secret 1: want whsec_`,
		queue("verify github s {; tolerance 1m; }"):                     `have no time in them; remove this, at Caddyfile:4`,
		queue("verify github s {; header X; }"):                         `go only with the sender hmac`,
		queue("verify hmac s"):                                          `verify: header: "" is not accepted; want a header name`,
		queue("verify hmac s {; header X; hash md5; }"):                 `want sha1, sha256 or sha512, at Caddyfile:5`,
		queue("verify hmac s {; header X; encoding b32; }"):             `want hex or base64`,
		queue("acknowledge 302"):                                        `want a status from 200 to 299`,
		queue("acknowledge 204 thanks"):                                 `can have no body`,
		queue("send_to {header.Url}"):                                   `send_to: it takes the place of the directives in deliver`,
		queue("sign hunter2"):                                           `sign: secret 1: want whsec_`,
		queue("sign {header.A} hunter2"):                                `sign: secret 2: want whsec_`,
		queue("sign {env.NOT_SET}"):                                     `sign: all the secrets are empty`,
		queue("sign {env.NOT_SET} {header.A}"):                          ``,
		queue("group_by customer"):                                      `group_by: "customer" is not accepted; want a placeholder`,
		queue("group_by {host} {; pause_on 2xx; }"):                     `group_by: pause_on: "2xx" is not accepted`,
		queue("group_by {host} {; concurrency 0; }"):                    `want a whole number from 1 to 10000, at Caddyfile:4`,
		queue("group_by {host} {; pause_on none; pause_after none; }"):  ``,
		queue("notify"):                                                 `notify: want send_to, or a block`,
		queue("notify failed {; respond ok; }"):                         `want dead, delivered or paused, at Caddyfile:3`,
		queue("notify {; no_such_directive; }"):                         `no_such_directive`,
		queue("notify {; send_to http://a; respond ok; }"):              `notify: send_to: it takes the place`,
		queue("notify {; send_to http://a {; headers X; }; }"):          `a notice has none of the request's headers`,
		queue("notify {; send_to ftp://a/hunter2; }"):                   `notify: send_to: want a URL`,
		site("retry_queue q {; send_to {host} {; allow everyone; }; }"): `want an IP address or a range`,
		site("retry_queue q {; send_to {host} {; headers secret; }; sign {header.Secret}; }"):                          `send_to: headers: the header Secret holds a secret of sign`,
		queue("group_by {header.S}; notify {; sign {header.s}; respond ok; }"):                                         `group_by: the header S holds a secret of sign`,
		queue("notify https://chat/hunter2"):                                                                           `an event is not known`,
		queue("sign whsec_{header.Key}"):                                                                               ``,
		site("retry_queue q {; send_to {host}; notify {; respond ok; }; }; retry_queue q.notify {; send_to {host}; }"): `two different queues are called "q.notify"`,
		queue("label customer"):                                               `label: want a key and a value`,
		queue("label a:b {host}"):                                             `label: "a:b" is not accepted; want a name`,
		queue("label customer ann"):                                           `label: customer: "ann" is not accepted; want a placeholder, such as {header.X-Customer}, at Caddyfile:3`,
		queue("label a {host}; label A {path}"):                               `label: a: given twice`,
		queue("label a {header.authorization}"):                               `label: a: it reads a credential`,
		queue("label a {vars.s}; sign {vars.s}"):                              `label: a: it reads a credential`,
		queue("label a {header.s}; notify {; sign {header.S}; respond ok; }"): `label: a: it reads a credential`,
		queue(manyLabels):                                                     `label: there are 9; want at most 8`,
		queue("show_content please"):                                          `want on or off`,
		dedupe("label a {header.Cookie}"):                                     `label: a: it reads a credential`,
		dedupe("keep_unknown 0"):                                              `keep_unknown: "0" is not accepted`,
		site("retry_console"):                                                 `allow: want the users who may open the console`,
		site("retry_console {; allow *; }"):                                   `there are no patterns or placeholders`,
		site("retry_console {; allow ann; user ann; }"):                       `user: "ann" is not accepted; want a placeholder`,
		site("retry_console {; allow ann; user {header.X-Api-Key}; }"):        `user: it reads a credential`,
		site("retry_queue q"):                                                 `with a handler such as reverse_proxy, at Caddyfile:2`,
		site("retry_queue {; }"):                                              `want one name`,
		site("retry_queue a/b"):                                               `name: want up to 100 bytes of printable text without a slash`,
		site("retry_dedupe on"):                                               `takes no arguments`,
		dedupe("scope Authorization"):                                         `scope: "Authorization" is not accepted`,
		dedupe("refusals 2xx"):                                                `since a 2xx was carried out`,
		dedupe("header a:b"):                                                  `want a header name`,
		dedupe("require maybe"):                                               `want on or off, at Caddyfile:3`,
		"{; retry_store mysql; }":                                             `want sqlite [<path>] or postgres <url>, at Caddyfile:2`,
		"{; retry_store postgres; }":                                          `want sqlite [<path>] or postgres <url>`,
		"{; retry_store postgres ://:hunter2; }":                              `postgres: want a URL`,
		"{; retry_store postgres {env.NOT_SET}; }":                            `postgres: {env.NOT_SET} is empty`,
		"{; retry_store sqlite {; secret; }; }":                               `secret: want one or more values`,
		"{; retry_store sqlite; retry_store sqlite; }":                        `given twice`,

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

func TestNoticesHaveAQueuesDefaultsAndNoFewerWorkersThanItsDeliveries(t *testing.T) {
	for workers, want := range map[string]int64{"2": 16, "256": 256} {
		var q settings.Queue
		require.NoError(t, json.Unmarshal([]byte(`{"name": "q", "send_to": "{host}", "concurrency": `+workers+`, "keep": "1s",
			"group_by": {"placeholder": "{host}", "pause_on": 410}, "notify": {"send_to": "{host}"}}`), &q))
		v, err := q.Compile()
		require.NoError(t, err)
		assert.Equal(t, want, v.Notify.Queue.Concurrency)
		assert.Equal(t, 24*time.Hour, v.Notify.Queue.Keep)
		assert.Empty(t, v.Notify.Queue.Groups.PauseOn)
	}
}

func TestHandWrittenJSON(t *testing.T) {
	const deliver = `, "deliver": [{"handle": [{"handler": "static_response"}]}]`
	for members, want := range map[string]string{
		`"handler": "retry_dedupe", "require": true, "ttl": 1000000000, "refusals": 429`:                                                        "",
		`"handler": "retry_queue", "name": "q", "concurrency": 4` + deliver:                                                                     "",
		`"handler": "retry_queue", "name": "q", "send_to": "{header.Url}", "group_by": "{host}", "acknowledge": 204, "sign": "{header.Secret}"`: "",
		`"handler": "retry_queue", "name": "q", "verify": {}` + deliver:                                                                         `verify: want a member "sender"`,
		`"handler": "retry_queue", "name": "q", "verify": {"sender": "slack", "secret": []}` + deliver:                                          `want one or more secrets`,
		`"handler": "retry_queue", "name": "q", "sign": []` + deliver:                                                                           `want one or more secrets`,
		`"handler": "retry_queue", "name": "q", "notify": {}` + deliver:                                                                         `notify: want send_to`,
		`"handler": "retry_queue", "name": "q", "send_to": {"allow": "::1"}`:                                                                    `send_to: want a URL`,
		`"handler": "retry_queue"` + deliver:                                                                                                    "name: want",
		`"handler": "retry_queue", "name": "q", "hedge": "1s"` + deliver:                                                                        `unknown option "hedge"`,
		`"handler": "retry_queue", "name": "q", "deliver": {}`:                                                                                  "deliver: want",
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
