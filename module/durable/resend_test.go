package durable_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

// dropsOnce is an upstream that breaks the connection of the first request for each path but /warm.
// It answers /warm in pairs, so that a resend would find a second connection ready.
func dropsOnce(t *testing.T, secure bool) (*caddytest.Script, string) {
	pair, script := make(chan struct{}), caddytest.NewScript(caddytest.Drop, ok)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/warm" {
			script.ServeHTTP(w, r)
			return
		}
		select {
		case pair <- struct{}{}:
		case <-pair:
		}
	}))
	t.Cleanup(server.Close)
	if secure {
		server.StartTLS()
		return script, server.URL + " {; transport http {; tls_insecure_skip_verify; }; }"
	}
	server.Start()
	return script, server.URL + " {; header_up X-Via proxy; }"
}

func (p proxy) warm() {
	var both sync.WaitGroup
	for range 2 {
		both.Go(func() { p.Call("GET", "/warm") })
	}
	both.Wait()
}

func TestNoHandlerLetsNetHTTPResendABodilessPost(t *testing.T) {
	t.Parallel()
	const fallback = "retry_fallback {; target a {; reverse_proxy UP; }; target b {; respond b; }; }"
	for name, c := range map[string]struct{ site, header, first, repeat string }{
		"dedupe":              {"retry_dedupe; reverse_proxy UP", key, "502", "409 outcome_unknown"},
		"the other header":    {"retry_dedupe {; header X-Idempotency-Key; }; reverse_proxy UP", "X-" + key, "502", "409 outcome_unknown"},
		"a key added inside":  {"route {; retry_dedupe {; header Order; }; request_header Idempotency-Key k; reverse_proxy UP; }", "Order: 1", "502", "409 outcome_unknown"},
		"fallback":            {fallback, key, "502", ""},
		"both":                {"retry_dedupe; " + fallback, key, "502", "409 outcome_unknown"},
		"a fallback that may": {"retry_dedupe; " + strings.Replace(fallback, "target a", "assume_idempotent POST; target a", 1), key, "200 b", "200 b"},
		"queue":               {"retry_queue q {; wait 25s; max_attempts 1; deliver {; reverse_proxy UP; }; }", "Any: header", "502 delivery_dead", ""},
	} {
		for _, secure := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " ", secure), func(t *testing.T) {
				t.Parallel()
				u, upstream := dropsOnce(t, secure)
				p := start(t, "", lines("%s", strings.ReplaceAll(c.site, "UP", upstream)))
				p.warm()
				assert.Equal(t, c.first, summary(p.post("/charge", "", c.header)))
				if c.repeat != "" {
					assert.Equal(t, c.repeat, summary(p.post("/charge", "", c.header)))
				}
				assert.Len(t, u.Hits("/charge"), 1)
			})
		}
	}
}

func TestARequestThatIsSafeToRepeatIsStillResent(t *testing.T) {
	t.Parallel()
	for _, site := range []string{
		"retry_dedupe {; upstream_dedupes; }; reverse_proxy UP",
		"retry_fallback {; assume_idempotent POST; target a {; reverse_proxy UP; }; target b {; respond b; }; }",
	} {
		_, upstream := dropsOnce(t, false)
		p := start(t, "", lines("%s", strings.ReplaceAll(site, "UP", upstream)))
		p.warm()
		assert.Equal(t, "200 ok", summary(p.post("/charge", "", key)), site)
	}
}

func TestASecondProxyIsNotTakenForAResend(t *testing.T) {
	t.Parallel()
	auth, u := caddytest.StartUpstream(t, ok), caddytest.StartUpstream(t, charges())
	p := start(t, "", lines("route {; retry_dedupe; forward_auth %s {; uri /; }; reverse_proxy %s; }", auth.Addr, u.Addr))
	for i := 1; i <= 3; i++ {
		assert.Equal(t, fmt.Sprint("201 charge ", i), summary(p.post("/", "", fmt.Sprint("Idempotency-Key: ", i))))
	}
}

func TestTheGetOfAForwardAuthIsStillResent(t *testing.T) {
	t.Parallel()
	_, auth := dropsOnce(t, false)
	auth, _, _ = strings.Cut(auth, " ")
	p := start(t, "", lines("route {; retry_dedupe; forward_auth %s {; uri {path}; }; respond made; }", auth))
	p.warm()
	assert.Equal(t, "200 made", summary(p.post("/charge", "a body", key)))
}

func TestAClientCannotPassItsRequestOffAsAForwardAuth(t *testing.T) {
	t.Parallel()
	u, upstream := dropsOnce(t, false)
	p := start(t, "", lines("retry_dedupe; reverse_proxy %s", upstream))
	p.warm()
	assert.Equal(t, "502", summary(caddytest.Send(t, client, http.MethodDelete, p.URL+"/charge", nil, key, "X-Forwarded-Method: GET")))
	assert.Len(t, u.Hits("/charge"), 1)
}
