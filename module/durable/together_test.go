package durable_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"golang.org/x/crypto/bcrypt"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

func TestAReplayComesInAnEncodingThatItsClientAccepts(t *testing.T) {
	t.Parallel()
	text := strings.Repeat("a charge ", 200)
	u := caddytest.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		var packed bytes.Buffer
		encoding := r.Header.Get("Accept-Encoding")
		packer, ours := map[string]io.WriteCloser{"br": brotli.NewWriter(&packed), "deflate": zlib.NewWriter(&packed)}[encoding]
		if !ours {
			answer(201, text, "Content-Type: text/plain")(w, r)
			return
		}
		_, _ = io.WriteString(packer, text)
		_ = packer.Close()
		answer(201, packed.String(), "Content-Encoding: "+encoding)(w, r)
	})
	p := start(t, "", lines("route {; encode /outside* gzip zstd; retry_dedupe; encode /inside* gzip zstd; reverse_proxy %s; }", u.Addr))
	for _, place := range []string{"/inside/", "/outside/"} {
		for _, encoding := range []string{"gzip", "zstd", "br", "deflate"} {
			pay := func(accepts string) caddytest.Reply {
				return p.post(place+encoding, "", "Idempotency-Key: "+place+encoding, "Accept-Encoding: "+accepts)
			}
			for range 2 {
				assert.Equal(t, encoding, pay(encoding).Header.Get("Content-Encoding"), place)
			}
			plain := pay(encoding + ";q=0")
			assert.Equal(t, text, plain.Header.Get("Content-Encoding")+plain.Body, place+encoding)
			assert.Len(t, u.Hits(place+encoding), 1)
		}
	}
}

func TestDedupeBehindAuthentication(t *testing.T) {
	t.Parallel()
	hash, err := bcrypt.GenerateFromPassword([]byte("p"), bcrypt.MinCost)
	require.NoError(t, err)
	u := caddytest.StartUpstream(t, charges())
	p := start(t, "", lines("basic_auth {; ann %s; bob %[1]s; }; request_header -Authorization", hash)+dedupeTo(u.Addr, ""))
	as := func(login string) string {
		return summary(p.post("/", "10", key, "Authorization: Basic "+base64.StdEncoding.EncodeToString([]byte(login))))
	}
	assert.Equal(t, []string{"201 charge 1", "201 charge 2", "201 charge 1", "401"}, []string{as("ann:p"), as("bob:p"), as("ann:p"), as("ann:wrong")})

	judge := caddytest.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if user, _, known := strings.Cut(r.Header.Get("Session"), "-"); known {
			w.Header().Set("User", user)
		} else {
			w.WriteHeader(http.StatusForbidden)
		}
	})
	p.load("", lines("forward_auth %s {; uri /; copy_headers User; }", judge.Addr)+dedupeTo(u.Addr, "scope {header.User}"))
	as = func(session string) string {
		return summary(p.post("/", "10", "Idempotency-Key: 2", "Session: "+session, "User: ann"))
	}
	assert.Equal(t, []string{"201 charge 3", "201 charge 4", "201 charge 3", "403"}, []string{as("ann-1"), as("bob-1"), as("ann-2"), as("none")})

	p.load("", lines("route {; retry_dedupe; @stranger header Session none; error @stranger 401; reverse_proxy %s; }", u.Addr))
	assert.Equal(t, []string{"401", "201 charge 5"}, []string{as("none"), as("ann-1")}, "a rejection inside leaves the key free")
}

func TestDedupeInFrontOfAQueue(t *testing.T) {
	t.Parallel()
	open := make(gate)
	u := caddytest.StartUpstream(t, open.then(ok))
	p := start(t, "", queueTo(u.Addr, "max_pending 1")+"retry_dedupe")
	first, repeat := p.post("/", "", key), p.post("/", "", key)
	assert.Equal(t, summary(first)+"true", summary(repeat)+repeat.Header.Get("Idempotent-Replayed"))
	assert.Equal(t, "503 queue_full", summary(p.post("/", "", "Idempotency-Key: next")))
	close(open)
	p.await(gjson.Get(first.Body, "id").Str, "state", "delivered")
	p.await(p.enqueue("/", "", "Idempotency-Key: next"), "state", "delivered")
	assert.Equal(t, []string{"k"}, u.Hits("/")[0].Header["Idempotency-Key"])
}

func TestDedupeInFrontOfAFallback(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{"http", "retry"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			busy := caddytest.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
				map[string]http.HandlerFunc{"/reset": caddytest.Drop, "/bench": answer(503, "", "Retry-After: 2")}[r.URL.Path](w, r)
			})
			limited, second := caddytest.StartUpstream(t, answer(429, "")), caddytest.StartUpstream(t, answer(429, ""), charges())
			site := func(name, a, b string) string {
				return lines(`retry_fallback {; name %s; max_wait 0; target a {; reverse_proxy %s {; transport %s; }; }
					target b {; reverse_proxy %s {; transport %[3]s; }; }; }; retry_dedupe {; name %[1]s; }`, name, a, transport, b)
			}
			p := start(t, "", site("moves", limited.Addr, second.Addr))
			pay := func(path string) string { return summary(p.post(path, "10", "Idempotency-Key: "+path)) }
			assert.Equal(t, []string{"429", "201 charge 1", "201 charge 1"}, []string{pay("/"), pay("/"), pay("/")})

			p.load("", site("stays", busy.Addr, second.Addr))
			assert.Equal(t, []string{"502", "409 outcome_unknown"}, []string{pay("/reset"), pay("/reset")})
			assert.Empty(t, second.Hits("/reset"))

			p.load("", site("benched", busy.Addr, busy.Addr))
			p.Call("GET", "/bench") // It benches both targets for 2 s. A longer bench would let the next request go early.
			assert.Equal(t, "503 no_target_available", pay("/later"))
			p.load("", strings.Replace(site("benched", second.Addr, second.Addr), "name benched", "name fresh", 1))
			assert.Equal(t, "201 charge 2", pay("/later"), "the fallback's own refusal left the key free")
		})
	}
}

func TestARequestThatAQueueHasStoredKeepsItsKey(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, caddytest.Drop, func(w http.ResponseWriter, r *http.Request) {
		map[string]http.HandlerFunc{"/reset": caddytest.Drop, "/limited": answer(429, "")}[r.URL.Path](w, r)
	})
	p := start(t, "", lines("retry_dedupe {; header X-Key; }")+queueTo(u.Addr, "wait 25s; max_attempts 2"))
	for path, first := range map[string]string{"/reset": "502 delivery_dead", "/limited": "429"} {
		assert.Equal(t, first, summary(p.post(path, "10", "X-Key: "+path)))
		assert.Equal(t, "409 outcome_unknown", summary(p.post(path, "10", "X-Key: "+path)), path)
		assert.Len(t, u.Hits(path), 2, path)
	}
}

func TestAKeyIsFreeIfEveryAnswerWasARefusal(t *testing.T) {
	t.Parallel()
	up := func(steps ...http.HandlerFunc) string { return caddytest.StartUpstream(t, steps...).Addr }
	busy, failing := up(down), up(answer(500, ""))
	either := func(a, b string) string {
		return lines("retry_fallback {; bench 1ns; refusals 429 503; target a {; reverse_proxy %s; }; target b {; reverse_proxy %s; }; }", a, b)
	}
	retrying := func(upstream, options string) string {
		return lines("%s {; transport retry {; status 5xx; initial_delay 1ms; %s; }; }", upstream, options)
	}
	const unknown = "409 outcome_unknown"
	cases := []struct{ name, routes, repeat string }{
		{"two targets", either(busy, busy), "503"},
		{"then one that is away", either(busy, closedPort(t)), "502"},
		{"a transport's retries", "reverse_proxy " + retrying(busy, ""), "503"},
		{"those as an error", "reverse_proxy " + retrying(busy, "on_exhausted error"), "503"},
		{"those in a target", either(retrying(busy, ""), busy), "503"},
		{"a 500 at one target", either(failing, busy), unknown},
		{"a reset at one target", either(up(caddytest.Drop), busy), unknown},
		{"a 500 before a retry", "reverse_proxy " + retrying(up(answer(500, ""), down), ""), unknown},
		{"a reset between retries", "reverse_proxy " + retrying(up(down, caddytest.Drop, down), ""), unknown},
	}
	var site string
	for i, c := range cases {
		site += lines("handle /%d {; retry_dedupe {; refusals 429 503; }; %s; }", i, c.routes)
	}
	p := start(t, "", site)
	for i, c := range cases {
		put := func() caddytest.Reply {
			return caddytest.Send(t, client, "PUT", fmt.Sprint(p.URL, "/", i), strings.NewReader("10"), "Idempotency-Key: "+c.name)
		}
		put()
		repeat := put()
		assert.Equal(t, c.repeat, summary(repeat)+repeat.Header.Get("Idempotent-Replayed"), c.name)
	}
}

func TestDedupeInsideADeliveryKeepsItsTimeout(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, caddytest.Hang)
	p := start(t, "", queueTo(u.Addr+"; retry_dedupe", "attempt_timeout 1s; max_attempts 1"))
	id := p.enqueue("/", "10")
	p.await(id, "state", "dead")
	assert.Contains(t, gjson.Get(p.Ask("/retry/queues/q/deliveries/"+id), "history.0.error").Str, "attempt_timeout")
}

func TestTheKeyOfABodilessRequestIsStillAPlaceholder(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, ok)
	proxied := u.Addr + " {; header_up Seen {header.Idempotency-Key}/{header.idempotency-key}; }"
	p := start(t, "", lines("handle /direct {; retry_dedupe; reverse_proxy %s; }", proxied)+
		lines("retry_dedupe; retry_fallback {; target a {; reverse_proxy %s; }; target b {; respond b; }; }", proxied))
	for _, path := range []string{"/direct", "/target"} {
		p.post(path, "", "Idempotency-Key: "+path[1:])
		assert.Equal(t, path[1:]+path, u.Hits(path)[0].Header.Get("Seen"))
	}
}

func TestAReplayHasItsOwnRequestsOuterHeaders(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, answer(200, "ok", "Added: upstream"))
	p := start(t, "", lines("route {; header Added {header.N}; header Replaced {header.N}; retry_dedupe; header Replaced inner; reverse_proxy %s; }", u.Addr))
	for _, n := range []string{"1", "2"} {
		assert.Subset(t, p.post("/", "10", key, "N: "+n).Header, http.Header{"Added": {n, "upstream"}, "Replaced": {"inner"}})
	}
	assert.Len(t, u.Hits("/"), 1)
}

func TestADedupeThatABlockBypassesIsWarnedOf(t *testing.T) {
	t.Parallel()
	blocks := map[string]string{
		"matched": "handle /m/x {; reverse_proxy UP; }", "bare": "handle {; reverse_proxy UP; }",
		"nested": "route {; handle {; retry_fallback {; target a {; respond a; }; target b {; respond b; }; }; }; }",

		"beside": "reverse_proxy UP", "static": "handle /s/x {; respond x; }; reverse_proxy UP",
		"own":  "handle /o/x {; retry_dedupe; reverse_proxy UP; }; reverse_proxy UP",
		"auth": "route {; forward_auth UP {; uri /; }; }; reverse_proxy UP",
	}
	var site string
	for name, block := range blocks {
		site += lines("handle /%s {; retry_dedupe {; name %[1]s; }; %s; }", name, strings.ReplaceAll(block, "UP", closedPort(t)))
	}
	p := start(t, "", site)
	p.load("", lines("retry_dedupe {; name site; }; handle /x {; reverse_proxy %s; }", closedPort(t)))
	p.Stop()
	var warned []string
	for _, entry := range p.Entries("retry_dedupe does not cover") {
		warned = append(warned, entry.Get("name").Str)
	}
	assert.ElementsMatch(t, []string{"matched", "bare", "nested", "site"}, warned)
}
