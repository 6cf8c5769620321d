package durable_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

func TestAFirstClientThatStopsReadingHoldsNoKey(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("0123456789abcde\n", 1<<20) // No socket or HTTP/2 window takes all of this.
	withLength := answer(201, large, fmt.Sprint("Content-Length: ", len(large)))
	withTrailer := func(w http.ResponseWriter, r *http.Request) {
		answer(201, large, "Trailer: Sum")(w, r)
		w.Header().Set("Sum", "7")
	}
	for name, c := range map[string]struct {
		first          http.HandlerFunc
		options, finds string
	}{
		"with a length":           {withLength, "max_response 16MiB", "201 " + large},
		"with a trailer":          {withTrailer, "max_response 16MiB", "201 " + large},
		"too large":               {withTrailer, "", "409 response_too_large"},
		"too large with a length": {withLength, "", "409 response_too_large"},
		"too large refusal":       {answer(429, large), "", "200 ok"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := caddytest.StartUpstream(t, c.first, ok)
			p := start(t, "", dedupeTo(u.Addr, c.options+"; max_wait 15s"))
			for path, version := range map[string]*http.Transport{"/1": client, "/2": caddytest.HTTP2} {
				stalled, err := version.RoundTrip(caddytest.Request(t, "POST", p.URL+path, strings.NewReader("10"), key+path))
				require.NoError(t, err)
				repeat := p.post(path, "10", key+path)
				assert.True(t, summary(repeat) == strings.TrimSpace(c.finds), "%s: %.40s", path, summary(repeat))

				body, err := io.ReadAll(stalled.Body)
				assert.NoError(t, err)
				assert.True(t, string(body) == large, "the first client still gets all of it")
				if _, announced := stalled.Trailer["Sum"]; announced {
					assert.Equal(t, "7", stalled.Trailer.Get("Sum"))
				}
				_ = stalled.Body.Close()
			}
			eventually(t, "no body is held", func() bool { return p.Metric("caddy_retry_store_buffered_bytes") == 0 })
		})
	}
}

func TestALargeAnswerThatBreaksOffHasAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, answer(200, "eleven long", "Content-Length: 20"))
	p := start(t, "", dedupeTo(u.Addr, "max_response 10"))
	assert.Error(t, p.post("/", "10", key).Err)
	assert.Equal(t, "409 outcome_unknown", summary(p.post("/", "10", key)))
}

func TestAFirstAnswerPassesTheHandlersAround(t *testing.T) {
	t.Parallel()
	text := strings.Repeat("text ", 1000)
	u := caddytest.StartUpstream(t, answer(201, text, "Content-Type: text/plain", "X-Receipt: r"))
	p := start(t, "", lines("header >Outer {http.response.header.X-Receipt}; encode gzip; "+
		"route {; retry_dedupe; header >Inner {http.response.header.X-Receipt}; reverse_proxy %s; }", u.Addr))
	got := p.post("/", "10", key, "Accept-Encoding: gzip")
	assert.NoError(t, got.Err)
	assert.Equal(t, []string{"gzip", "r", "r"}, []string{got.Header.Get("Content-Encoding"), got.Header.Get("Outer"), got.Header.Get("Inner")})
	assert.Equal(t, text, p.post("/", "10", key).Body)
}
