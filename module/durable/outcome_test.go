package durable_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func TestWhatARepeatFinds(t *testing.T) {
	t.Parallel()
	const runs, unknown = "201 made", "409 outcome_unknown"
	cases := map[string]struct {
		first http.HandlerFunc
		finds string
	}{
		"/error": {answer(500, "oops"), "500 oops"}, "/empty": {answer(204, ""), "204"}, "/refusal": {answer(429, ""), runs},
		"/own-refusal": {answer(402, ""), runs}, "/reset": {caddytest.Drop, unknown}, "/timeout": {caddytest.Hang, unknown},
		"/cut": {answer(200, "half", "Content-Length: 9"), unknown}, "/large": {answer(200, "eleven long"), "409 response_too_large"},
	}
	for name, transport := range map[string]string{"plain": "http {; response_header_timeout 2s; }", "retry": "retry {; attempt_timeout 2s; }"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := caddytest.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodPost {
					cases[r.URL.Path].first(w, r)
				}
			}, answer(201, "made"))
			site := func(upstream string) string {
				return dedupeTo(lines("%s {; transport %s; }", upstream, transport), "max_response 10; refusals 402 429")
			}
			p := start(t, "", site(closedPort(t)))
			for path := range cases {
				assert.Equal(t, 502, p.post(path, "", "Idempotency-Key: "+path).Status, "never sent")
			}
			p.load("", site(u.Addr))
			for path, c := range cases {
				p.Call("GET", "/warm") // on a reused connection, net/http would send a bodiless POST again
				p.post(path, "", "Idempotency-Key: "+path)
				repeat := p.post(path, "", "Idempotency-Key: "+path)
				assert.Equal(t, c.finds, summary(repeat), path)
				assert.Equal(t, repeat.Status == 409, repeat.Header.Get("X-Should-Retry") == "false", path)
				assert.Equal(t, repeat.Header["X-Should-Retry"], repeat.Header["Stripe-Should-Retry"], path)
				assert.Equal(t, c.finds == runs, len(u.Hits(path)) > 1, path)
				assert.Equal(t, path, u.Hits(path)[0].Header.Get("Idempotency-Key"))
			}
			assert.InDelta(t, 3, p.Metric("caddy_retry_dedupe_unknown_total"), 0)
			assert.InDelta(t, 3, p.Metric("caddy_retry_dedupe_unknown_kept"), 0)
		})
	}
}

func TestAnOperatorFreesAKeyAfterACrash(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		u := caddytest.StartUpstream(t, caddytest.Hang, charges())
		p := start(t, storeAt(at, ""), dedupeTo(u.Addr, "max_wait 100ms"))
		var client sync.WaitGroup
		client.Go(func() { p.post("/", "10", key) })
		awaitHits(t, u, "/", 1)
		busy := p.post("/", "10", key)
		assert.Equal(t, "409 request_in_progress 1", summary(busy)+" "+busy.Header.Get("Retry-After"))
		assert.Empty(t, busy.Header.Get("X-Should-Retry")+busy.Header.Get("Stripe-Should-Retry"))
		id := busy.Header.Get("Retry-Key-Id")
		assert.Equal(t, 409, p.admin("DELETE", "/retry/keys/default/"+id).Status)
		p.Kill()
		client.Wait()

		p = start(t, storeAt(at, ""), dedupeTo(u.Addr, ""))
		unknown := p.post("/", "10", key)
		assert.Equal(t, "409 outcome_unknown", summary(unknown))
		assert.Contains(t, unknown.Body, id)
		assert.Equal(t, id, p.Await("the outcome of a request is unknown", 1)[0].Get("id").Str)
		assert.EqualValues(t, 1, gjson.Get(p.Ask("/retry/keys"), "0.unknown").Int())
		for _, wrong := range []string{"other/" + id, "default/%00"} {
			assert.Equal(t, 404, p.admin("DELETE", "/retry/keys/"+wrong).Status)
		}
		assert.Equal(t, 200, p.admin("DELETE", "/retry/keys/default/"+id).Status)
		assert.Equal(t, "201 charge 1", summary(p.post("/", "10", key)))
	})
}

func TestTheFirstAnswerStreamsAndOutlivesItsClient(t *testing.T) {
	t.Parallel()
	open := make(gate)
	u := caddytest.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		answer(200, "first ", "Trailer: Sum")(w, r)
		w.(http.Flusher).Flush()
		<-open
		fmt.Fprint(w, strings.Repeat("last", 100_000))
		w.Header().Set("Sum", "7")
	})
	p := start(t, "", dedupeTo(u.Addr, ""))
	ctx, leave := context.WithCancel(t.Context())
	res, err := caddytest.HTTP2.RoundTrip(caddytest.Request(t, "POST", p.URL, strings.NewReader("10"), key).WithContext(ctx))
	require.NoError(t, err)
	_, err = io.ReadFull(res.Body, make([]byte, len("first ")))
	assert.NoError(t, err)
	leave()
	_ = res.Body.Close()
	p.Reload() // which takes long enough for Caddy to notice
	close(open)
	replay := p.post("/", "10", key)
	assert.Equal(t, []any{400_006, "7", 1}, []any{len(replay.Body), replay.Trailer.Get("Sum"), len(u.Hits("/"))})
}

func TestTheEndOfAnAnswerWaitsForTheStore(t *testing.T) {
	t.Parallel()
	at, open := store.Location{Path: filepath.Join(t.TempDir(), "store.db")}, make(gate)
	u := caddytest.StartUpstream(t, open.then(ok))
	p := start(t, storeAt(at, ""), dedupeTo(u.Addr+" {; flush_interval -1; }", ""))
	other, err := store.Open(at, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	defer other.Close()
	paid := make(chan caddytest.Reply)
	go func() { paid <- p.post("/", "10", key) }()
	awaitHits(t, u, "/", 1)

	require.NoError(t, other.Write(func(*store.Tx) error { // Caddy cannot write meanwhile.
		began := time.Now()
		close(open)
		assert.Equal(t, "200 ok", summary(<-paid))
		assert.GreaterOrEqual(t, time.Since(began), time.Second, "a crash could have lost an answer that the client had")
		return nil
	}))
}

func TestTheKeyMakesRetriesSafeOnlyIfTheUpstreamDedupes(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, down, caddytest.Drop, caddytest.Drop, ok)
	upstream := lines("%s {; transport retry; }", u.Addr)
	p := start(t, "", dedupeTo(upstream, ""))
	assert.Equal(t, "503", summary(p.post("/ignored", "10", key)))
	assert.Len(t, u.Hits("/ignored"), 1)

	p.load("", dedupeTo(upstream, "name other; upstream_dedupes"))
	assert.Equal(t, "502", summary(p.post("/", "10", key)))
	assert.Len(t, u.Hits("/"), 3)
	assert.Equal(t, "422 idempotency_key_reused", summary(p.post("/", "11", key)))
	assert.Equal(t, "200 ok", summary(p.post("/", "10", key)))
}

func TestARefusalAfterAnAttemptThatMayHaveRunFreesNothing(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, caddytest.Drop, answer(429, "", "Retry-After: 20"))
	upstream := lines("%s {; transport retry {; assume_idempotent POST; max_attempts 2; cooldown {; max_wait 0; }; }; }", u.Addr)
	p := start(t, "", dedupeTo(upstream, ""))
	assert.Equal(t, 429, p.post("/", "10", key).Status)
	assert.Equal(t, "409 outcome_unknown", summary(p.post("/", "10", key)))

	p.load("", dedupeTo(upstream, "refusals none"))
	for range 2 { // the transport's own refusal frees the key, whatever refusals says
		held := p.post("/held", "10", "Idempotency-Key: held")
		assert.Equal(t, []any{429, ""}, []any{held.Status, held.Header.Get("Idempotent-Replayed")})
	}
	assert.Empty(t, u.Hits("/held"))
}

func TestAHandlersErrorIsNotTheUpstreamsAnswer(t *testing.T) {
	t.Parallel()
	const fallback = "retry_fallback {; target a {; PROXY; }; target b {; reverse_proxy CLOSED; }; }"
	for name, c := range map[string]struct {
		upstream             int
		site, inProxy, finds string
	}{
		"after a success":   {200, "PROXY", "handle_response {; error 429; }", "409 outcome_unknown"},
		"after a failure":   {500, "PROXY", "transport retry; handle_response {; error 503; }", "409 outcome_unknown"},
		"inside a fallback": {200, fallback, "handle_response {; error 429; }", "409 outcome_unknown"},
		"after a true 429":  {429, "PROXY", "transport retry {; max_attempts 1; }; handle_response {; error 501; }", "501"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := caddytest.StartUpstream(t, answer(c.upstream, ""))
			site := strings.NewReplacer("PROXY", "reverse_proxy "+u.Addr+" {; "+c.inProxy+"; }", "CLOSED", closedPort(t)).Replace(c.site)
			p := start(t, "", lines("retry_dedupe {; refusals 429 503; }; %s", site))
			p.post("/", "body", key)
			assert.Equal(t, c.finds, summary(p.post("/", "body", key)))
		})
	}
}

func TestA429ThatATransportHasRetriedIsARefusalWhateverTheList(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, answer(429, ""), down, ok)
	p := start(t, "", dedupeTo(u.Addr+" {; transport retry {; initial_delay 1ms; policy busy {; status 429; methods POST; }; }; }", "refusals 503"))
	assert.Equal(t, "503", summary(p.post("/", "body", key)))
	assert.Equal(t, "200 ok", summary(p.post("/", "body", key)))
}

// The scope leaves the token out. In the default one a fresh token is another caller, whose request runs anyway.
func TestA401FreesTheKeyUnlessTheRequestMayStillRun(t *testing.T) {
	t.Parallel()
	const scope = "retry_dedupe {; scope {header.Tenant}; %s; }; "
	expired := answer(401, "expired")
	for name, c := range map[string]struct {
		options, inside string
		steps           []http.HandlerFunc
		finds           string
	}{
		"by default":        {"", "reverse_proxy APP", []http.HandlerFunc{expired}, "201 charge 1"},
		"with another list": {"refusals 429", "reverse_proxy APP", []http.HandlerFunc{expired}, "401 expired"},
		"after a reset": {
			"", "reverse_proxy APP {; transport retry {; assume_idempotent POST; }; }", []http.HandlerFunc{caddytest.Drop, expired}, "409 outcome_unknown",
		},
		"kept by a queue": {"", queueTo("APP", "wait 25s"), []http.HandlerFunc{expired}, "409 outcome_unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := caddytest.StartUpstream(t, append(c.steps, charges())...)
			p := start(t, "", lines(scope+"%s", c.options, strings.Replace(c.inside, "APP", u.Addr, 1)))
			p.post("/", "10", key, "Tenant: t", "Authorization: stale")
			for range 2 {
				assert.Equal(t, c.finds, summary(p.post("/", "10", key, "Tenant: t", "Authorization: fresh")))
			}
		})
	}
}
