package sdktest_test

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// get returns the status and the body as one text, and the header. It takes header lines of the form "Name: value".
func get(t *testing.T, url string, header ...string) (string, http.Header) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	for _, line := range header {
		name, value, _ := strings.Cut(line, ": ")
		req.Header.Set(name, value)
	}
	res, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	require.NoError(t, err)
	return strings.TrimSpace(fmt.Sprint(res.StatusCode, " ", string(body))), res.Header
}

func TestOneBlockServesManyAPIsAndKeepsTheirTroubleApart(t *testing.T) {
	t.Parallel()
	github, slack := newMock(t, answer(503, ""), answer(200, "octocat")), newMock(t, answer(503, ""))
	proxy := load(t, "recipes.md", "Many APIs through one block").with(t, "api.github.com:443", github.Listener.Addr().String()).
		with(t, "slack.com:443", slack.Listener.Addr().String()).with(t, "api.open-meteo.com:443", "127.0.0.1:1").
		with(t, "breaker", "breaker {\nmax_wait 0\n}").serve(t, github)

	for range 3 {
		get(t, proxy+"/slack/api")
	}
	refusal, _ := get(t, proxy+"/slack/api")
	assert.Contains(t, refusal, "breaker_open")
	got, _ := get(t, proxy+"/github/users/octocat?a=1")
	assert.Equal(t, "200 octocat", got)
	assert.Equal(t, "127.0.0.1/users/octocat?a=1", github.hits()[1].Host+github.hits()[1].RequestURI)

	for _, path := range []string{"/", "/gitlab/a", "/" + github.Listener.Addr().String() + "/a"} {
		got, _ := get(t, proxy+path)
		assert.Equal(t, "404", got, path)
	}
	assert.Len(t, github.hits(), 2)
}

func TestEachCallerGetsItsOwnLastGoodAnswerAndOnlyWhileTheAPIIsDown(t *testing.T) {
	t.Parallel()
	binary := filepath.Join(t.TempDir(), "caddy")
	build := exec.CommandContext(t.Context(), goCommand, "build", "-C", "withcache", "-o", binary)
	build.Env = environment
	out, err := build.CombinedOutput()
	require.NoError(t, err, string(out))

	var version atomic.Int32
	var failure atomic.Pointer[http.HandlerFunc]
	api := newMock(t, func(w http.ResponseWriter, r *http.Request) {
		if fail := failure.Load(); fail != nil {
			(*fail)(w, r)
			return
		}
		caller := r.Header.Get("Authorization") + r.Header.Get("X-Api-Key") + r.Header.Get("Cookie")
		answer(200, fmt.Sprint(len(caller), " v", version.Load()), "Cache-Control: max-age=600", `ETag: "`+fmt.Sprint(version.Load())+`"`)(w, r)
	})
	proxy, log := load(t, "recipes.md", "The last good answer while an API is down").serveWith(t, binary, api)
	callers := []string{"Authorization: secret1", "Authorization: secret22", "X-Api-Key: secret333", "X-Api-Key: secret4444", "Cookie: secret55555"}
	askAll := func(wantVersion, wantHits int, stale bool) {
		t.Helper()
		for i, caller := range callers {
			before := len(api.hits())
			got, header := get(t, proxy+"/rates", caller)
			assert.Equal(t, fmt.Sprint("200 ", 7+i, " v", wantVersion), got)
			assert.Len(t, api.hits()[before:], wantHits)
			assert.Equal(t, stale, strings.Contains(header.Get("Cache-Status"), "hit"), header)
			assert.NotContains(t, fmt.Sprint(header), "secret")
		}
	}
	for v := range 3 {
		version.Store(int32(v))
		askAll(v, 1, false)
	}
	time.Sleep(2 * time.Second)
	failure.Store(new(answer(503, "down")))
	askAll(2, 3, true)
	for _, stranger := range []string{"Authorization: other", "X-Api-Key: other", "Cookie: other", "Accept: */*"} {
		got, _ := get(t, proxy+"/rates", stranger)
		assert.Equal(t, "503", got)
	}
	failure.Store(new(answer(401, "revoked")))
	got, _ := get(t, proxy+"/rates", callers[0])
	assert.Equal(t, "401 revoked", got)

	failure.Store(nil)
	version.Store(3)
	askAll(3, 1, false)
	api.Close()
	askAll(3, 0, true)
	assert.NotContains(t, log(), "secret")
}
