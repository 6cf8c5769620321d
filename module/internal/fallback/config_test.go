package fallback_test

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

func adapt(site string) (handler string, err error) {
	adapted, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(":80 {\n"+config(site).Site+"\n}"), nil)
	return gjson.GetBytes(adapted, "apps.http.servers.srv0.routes.0.handle.0").Raw, err
}

func validate(handler string) error {
	var c caddy.Config
	if err := json.Unmarshal([]byte(`{"logging": {"logs": {"default": {"writer": {"output": "discard"}}}},
		"apps": {"http": {"servers": {"s": {"routes": [{"handle": [`+handler+`]}]}}}}}`), &c); err != nil {
		return err
	}
	return caddy.Validate(&c)
}

func TestEveryOptionHasItsJSONForm(t *testing.T) {
	handler, err := adapt(fallback("name llm; strategy rotate; refusals 429 401; status none; assume_idempotent PATCH; "+
		"bench 1m; max_wait 0s; replay {; max_size 1MiB; }", "json_set model `\"5\"`; respond a; json_set n 5", "respond b"))
	require.NoError(t, err)
	assert.JSONEq(t, `{"handler": "retry_fallback", "name": "llm", "strategy": "rotate", "refusals": ["429", "401"], "status": ["none"],
		"assume_idempotent": ["PATCH"], "bench": "1m", "max_wait": "0s", "replay": {"max_size": "1MiB"}, "target": [
		{"name": "a", "json_set": [{"path": "model", "value": "\"5\""}, {"path": "n", "value": "5"}],
			"routes": [{"handle": [{"handler": "static_response", "body": "a"}]}]},
		{"name": "b", "routes": [{"handle": [{"handler": "static_response", "body": "b"}]}]}]}`, handler)
	assert.NoError(t, validate(handler))
}

func TestMistakesInACaddyfileNameTheirPlace(t *testing.T) {
	const two = "target x {; respond x; }; target y {; respond y; }"
	for site, want := range map[string]string{
		fallback("", "respond a"):                               "target: want two or more, but got 1",
		fallback("target a {; respond x; }", "respond a"):       `target: duplicate name "a"; each target needs its own, at Caddyfile:6`,
		fallback("", "respond a", ""):                           "target: b is empty",
		fallback(two + "; target z"):                            "target: z is empty",
		fallback(two, "json_set a 1"):                           "target: a is empty",
		fallback(two + "; target {; respond x; }"):              "target: want one name",
		fallback("", "json_set a..b 1; respond a", "abort"):     `"a..b" is not a JSON path`,
		fallback("", "json_set a; respond a", "abort"):          "want a path and one value",
		fallback("", "reverse_prox a:80", "abort"):              "unrecognized directive: reverse_prox",
		fallback("strategy random; " + two):                     "want ordered or rotate, at Caddyfile:3",
		fallback("status 200; " + two):                          "a 2xx was carried out",
		fallback("refusals many; " + two):                       `refusals: "many" is not a status`,
		fallback("dial_timeout 1s; " + two):                     "unknown option",
		fallback(""):                                            "got 0, at Caddyfile:2",
		fallback("bench 0s; " + two):                            "bench: ",
		fallback("bench 1s; bench 2s; " + two):                  "given twice",
		fallback("replay {; max_size big; }; " + two):           "replay: max_size",
		fallback("assume_idempotent *; " + two):                 "methods by name",
		fallback("idempotency_headers Idempotency-Key; " + two): "unknown option",
	} {
		_, err := adapt(site)
		assert.ErrorContains(t, err, want)
	}
}

func TestHandWrittenJSON(t *testing.T) {
	const routes = `"routes": [{"handle": [{"handler": "static_response"}]}]`
	const two = `"target": [{"name": "a", ` + routes + `}, {"name": "b", "json_set": {"path": "n", "value": null}, ` + routes + `}]`
	for members, want := range map[string]string{
		`"refusals": 429, "bench": 1000000000, ` + two: "",

		`"target": {"name": "a", ` + routes + `}`:                    "want two or more",
		`"target": [{"name": "a", ` + routes + `}, {"name": "b"}]`:   "target: b is empty",
		`"target": [{"name": "a", "json_set": [{"path": "model"}]}]`: "want a value",
		`"target": [{"name": "a", "handle": []}]`:                    `unknown option "handle"`,
		`"replay": {"dir": "absent"}, ` + two:                        "replay: dir",
	} {
		if err := validate(`{"handler": "retry_fallback", ` + members + `}`); want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}

func TestThePageHasEveryOption(t *testing.T) {
	page, err := os.ReadFile("../../../docs/fallback.md")
	require.NoError(t, err)
	for _, option := range option.Of(new(settings.Fallback)) {
		assert.Contains(t, string(page), "\n| `"+option.Name+" ")
	}
}
