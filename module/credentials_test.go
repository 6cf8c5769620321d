package module_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

var revoked = caddytest.Answer(401, "revoked")

// byKey answers by the value of a header, and otherwise with usual.
func byKey(header string, answers map[string]http.HandlerFunc, usual http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if own, ok := answers[r.Header.Get(header)]; ok {
			own(w, r)
			return
		}
		usual(w, r)
	}
}

func valuesOf(hits []caddytest.Hit, header string) (values []string) {
	for _, h := range hits {
		values = append(values, strings.Join(h.Header.Values(header), ","))
	}
	return values
}

func keyStates(c *caddytest.Caddy) string {
	return gjson.Get(c.Ask("/retry/credentials"), "#.[name,state,requests,refusals]").Raw
}

func assertShowsNoSecret(t *testing.T, c *caddytest.Caddy) {
	t.Helper()
	status := caddytest.Run(t, "", "retry-status", "--json", "--address", c.Admin).Stdout
	assert.NotContains(t, c.Log()+c.Ask("/metrics")+status, "secret-")
}

func TestEverySignalNamesAKeyAndNoneShowsIt(t *testing.T) {
	t.Parallel()
	breaks := caddytest.Answer(200, "a part", "Content-Length: 100")
	u := caddytest.StartUpstream(t, byKey("X-Api-Key", map[string]http.HandlerFunc{
		"secret-a": revoked, "secret-b": caddytest.Answer(429, "", "Retry-After: 100"),
	}, byKey("X-Break", map[string]http.HandlerFunc{"yes": breaks}, ok)))
	site := "log\n" + proxy(u.Addr, "name llm; preset anthropic; credentials {; key a secret-a; key b {env.KEY_B}; key c secret-c; }",
		"header_down Key {http.reverse_proxy.retry.credential}")
	c := caddytest.Start(t, caddytest.Config{Site: site, Global: "debug", Servers: "log_credentials", Env: []string{"KEY_B=secret-b"}})
	for range 6 {
		assert.Equal(t, "c", c.Call(http.MethodPost, "/", "Authorization: own").Header.Get("Key"))
	}
	assert.Error(t, c.Call(http.MethodGet, "/", "X-Break: yes").Err)
	c.Await("aborting with incomplete response", 1)

	assert.NotContains(t, valuesOf(u.Hits("/"), "Authorization"), "own")
	assert.JSONEq(t, `[["a","out",3,3],["b","resting",1,1],["c","ready",7,0]]`, keyStates(c))
	assert.InDelta(t, 1, c.Metric("caddy_retry_credential_state", `name="llm"`, `credential="a"`, `state="out"`), 0)
	assert.InDelta(t, 4, c.Metric("caddy_retry_credential_refusals_total"), 0)
	assert.InDelta(t, 11, c.Metric("caddy_retry_credential_requests_total"), 0)
	assert.InDelta(t, 4, c.Metric("caddy_retry_retries_total", `policy="credentials"`), 0)
	assert.JSONEq(t, `["a","invalid"]`, c.Await("key is out", 1)[0].Get("[credential,reason]").Raw)
	assert.JSONEq(t, `["a",401]`, c.Await("retrying", 1)[0].Get("[credential,status]").Raw)
	assert.JSONEq(t, `["c",2]`, c.Await("handled request", 1)[0].Get("retry.[credential,moves]").Raw)
	assert.Regexp(t, `(?s)llm +a +3 +3 +out, tried again in .*llm +b +1 +1 +resting for .*llm +c +7 +0 +ready`,
		caddytest.Run(t, "", "retry-status", "--address", c.Admin).Stdout)
	assertShowsNoSecret(t, c)
}

func TestWhatIsKnownOfAKeyOutlastsAReloadButNotANewValue(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, byKey("Authorization", map[string]http.HandlerFunc{"Bearer 1": caddytest.Answer(429, "", "Retry-After: 100")}, ok))
	c := start(t, proxy(u.Addr, "credentials {; key a 1; key b 2; }"))
	c.Call(http.MethodGet, "/")
	c.Change(caddytest.Config{Site: proxy(u.Addr, "credentials {; key a 1; key b 3; key c 4; max_wait 1s; }")}).Reload()
	assert.JSONEq(t, `[["a","resting",1,1],["b","ready",0,0],["c","ready",0,0]]`, keyStates(c))
}

func TestTwoPoolsMayShareTheirNames(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, ok)
	c := start(t, under("/1", proxy(u.Addr, "credentials {; key a 1; }")), under("/2", proxy(u.Addr, "credentials {; key a 2; }")),
		under("/3", proxy(u.Addr, "credentials {; key a 2; }")))
	for _, path := range []string{"/1", "/2", "/3"} {
		c.Call(http.MethodGet, path)
	}
	assert.Equal(t, []string{"Bearer 1", "Bearer 2"}, append(valuesOf(u.Hits("/1"), "Authorization"), valuesOf(u.Hits("/2"), "Authorization")...))
	assert.InDelta(t, 3, c.Metric("caddy_retry_credential_requests_total"), 0)
}

func TestAPolicyFileSaysWhereAKeyGoesAndWhatBlamesIt(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "api.yaml"), []byte(`apiVersion: caddy-retry/v1
kind: Policy
spec:
  policies:
    suspended: {on: http.*.error, status: 402, action: deny, credential: Invalid, credential_header: x-token Token}
    busy: {on: http.*.error, status: 420, action: retry, credential: throttled, with: {max_attempts: 1}}
`), 0o600))
	u := caddytest.StartUpstream(t, caddytest.Answer(402, ""), caddytest.Answer(420, ""), caddytest.Echo)
	c := start(t, proxy(u.Addr, "preset gemini; policy_dir "+dir+"; credentials {; key a 1; key b 2; key c 3; }"))
	assert.Equal(t, "a body", caddytest.Send(t, caddytest.HTTP2, http.MethodPost, c.URL, chunked("a body"), "X-Token: own").Body)
	assert.Equal(t, []string{"Token 1", "Token 2", "Token 3"}, valuesOf(u.Hits("/"), "X-Token"))
	assert.Equal(t, `["ready","resting","ready"]`, gjson.Get(c.Ask("/retry/credentials"), "#.state").Raw)
}

func TestRequestsWithoutAValueToStickByTakeTheKeysInTurn(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, ok)
	c := start(t, proxy(u.Addr, "credentials {; key a 1; key b 2; header Key; stick_by user-{header.User}; }"))
	for range 4 {
		c.Call(http.MethodGet, "/none")
		c.Call(http.MethodGet, "/one", "User: 7")
	}
	assert.Equal(t, []string{"1", "2", "1", "2"}, valuesOf(u.Hits("/none"), "Key"))
	assert.Contains(t, []string{"1111", "2222"}, strings.Join(valuesOf(u.Hits("/one"), "Key"), ""))
}

func TestAHealthCheckGetsALiveKeyAndTakesItNowhereElse(t *testing.T) {
	t.Parallel()
	elsewhere := closedPort(t) // Caddy dials the upstream whatever the host, unless it goes through a forward proxy.
	u := caddytest.StartUpstream(t, byKey("Key", map[string]http.HandlerFunc{"": ok, "live": func(w http.ResponseWriter, r *http.Request) {
		if next, ok := map[string]string{"/health": "/here", "/here": "http://" + elsewhere + "/away"}[r.URL.Path]; ok {
			http.Redirect(w, r, next, http.StatusFound)
		}
	}}, revoked))
	c := start(t, proxy(u.Addr, "credentials {; key a dead; key b live; header Key; }", "health_uri /health", "health_interval 50ms", "health_follow_redirects"))
	require.Eventually(t, func() bool { return len(u.Hits("/away")) >= 5 }, caddytest.Patience, 10*time.Millisecond)
	assert.Equal(t, []string{"", "", "", "", ""}, valuesOf(u.Hits("/away")[:5], "Key"))
	assert.Empty(t, c.Entries("status code out of tolerances"))
	assert.JSONEq(t, `[["a","ready",0,0],["b","ready",0,0]]`, keyStates(c))
}

func TestFlagLeavesAClientItsRetriesAfterAMereMove(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, revoked, down)
	reply := start(t, proxy(u.Addr, "on_exhausted flag; credentials {; key a 1; key b 2; }")).Call(http.MethodPost, "/")
	assert.Equal(t, "2 not_idempotent", reply.Header.Get("Retry"))
	assert.Empty(t, reply.Header.Get("X-Should-Retry"))
}

func TestANeighbourThatNoKeyServesDoesNotBenchItsProvider(t *testing.T) {
	t.Parallel()
	first := caddytest.StartUpstream(t, byKey("X-Bad", map[string]http.HandlerFunc{"yes": revoked}, caddytest.Answer(200, "first")))
	second := caddytest.StartUpstream(t, byKey("X-Bad", map[string]http.HandlerFunc{"yes": revoked}, caddytest.Answer(200, "second")))
	c := start(t, "retry_fallback {\ntarget a {\n"+proxy(first.Addr, "credentials {; key a 1; key b 2; }")+"}\ntarget b {\n"+proxy(second.Addr, "")+"}\n}")
	for range 5 {
		assert.Equal(t, 401, c.Call(http.MethodPost, "/", "X-Bad: yes").Status)
	}
	assert.Equal(t, "first", c.Call(http.MethodPost, "/").Body)
}

func withToken(upstream, issuer string) string {
	return proxy(upstream, fmt.Sprintf("max_attempts 1; preset gemini; credentials {; oauth2 http://%s/token?k=secret-url {; client_id shop; client_secret secret-client; }; }", issuer))
}

func TestATokenOutlastsAReload(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, ok)
	issuer := caddytest.StartUpstream(t, caddytest.Answer(200, `{"access_token": "secret-token", "expires_in": 3600}`, "Content-Type: application/json"))
	c := start(t, withToken(u.Addr, issuer.Addr))
	c.Call(http.MethodGet, "/", "Connection: close")
	c.Reload()
	c.Call(http.MethodGet, "/", "Connection: close")
	assert.Equal(t, []string{"Bearer secret-token", "Bearer secret-token"}, valuesOf(u.Hits("/"), "Authorization"))
	assert.Len(t, issuer.Hits("/token"), 1)
	assert.JSONEq(t, `[["oauth2","ready",2,0]]`, keyStates(c))
	assertShowsNoSecret(t, c)
}

func TestTheLogSaysWhyThereIsNoTokenAndQuotesNoSecret(t *testing.T) {
	t.Parallel()
	u, asJSON := caddytest.StartUpstream(t, ok), "Content-Type: application/json"
	issuer := func(answer http.HandlerFunc) string { return caddytest.StartUpstream(t, answer).Addr }
	causes := map[string]string{
		issuer(caddytest.Answer(401, `{"error": "invalid_client", "error_description": "secret-client is wrong"}`, asJSON)): "answered 401 with invalid_client",
		issuer(caddytest.Answer(400, `{"error": "secret-client"}`, asJSON)):                                                 "answered 400",
		issuer(caddytest.Answer(307, "", "Location: http://"+u.Addr+"/stolen")):                                             "answered 307",
		issuer(caddytest.Answer(200, `{"token": "secret-token"}`, asJSON)):                                                  "holds no access_token",
		issuer(caddytest.Answer(200, `{"access_token": "secret-\n"}`, asJSON)):                                              "cannot stand in a header",
		issuer(caddytest.Drop): "failed with the kind reset",
		closedPort(t):          "connection refused",
	}
	var site string
	for address := range causes {
		site += under("/"+address+"/", withToken(u.Addr, address))
	}
	c := start(t, site)
	for address, cause := range causes {
		assert.Equal(t, http.StatusBadGateway, c.Call(http.MethodPost, "/"+address+"/").Status)
		assert.Eventually(t, func() bool { return strings.Contains(c.Log(), cause) }, caddytest.Patience, 10*time.Millisecond, cause)
		assert.Empty(t, u.Hits("/"+address+"/"))
	}
	assert.Empty(t, u.Hits("/stolen"))
	assert.Contains(t, keyStates(c), `"out"`)
	assertShowsNoSecret(t, c)
}
