package durable_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

const key = "Idempotency-Key: k"

// charges ignores keys: each hit is a new charge.
func charges() http.HandlerFunc {
	var n atomic.Int32
	return func(w http.ResponseWriter, r *http.Request) {
		answer(201, fmt.Sprint("charge ", n.Add(1)), "Set-Cookie: session=1", "X-Receipt: r")(w, r)
	}
}

func dedupeTo(upstream, options string) string {
	return lines("retry_dedupe {; %s; }; reverse_proxy %s", options, upstream)
}

func TestManyCallsWithOneKeyMakeOneCharge(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		open := make(gate)
		u := caddytest.StartUpstream(t, open.then(charges()))
		site := "header Request-Id {http.request.uuid}\n" + dedupeTo(u.Addr, "")
		a, b := start(t, storeAt(at, ""), site), start(t, storeAt(at, ""), site)
		pay := func(p proxy) caddytest.Reply {
			return p.post("/", "10", "Idempotency-Key: private", "Authorization: private")
		}
		first := make(chan caddytest.Reply)
		go func() { first <- pay(a) }()
		awaitHits(t, u, "/", 1)
		var repeats sync.WaitGroup
		for _, p := range []proxy{a, b, a, b} {
			repeats.Go(func() { assert.Equal(t, "201 charge 1", summary(pay(p))) })
		}
		a.Reload()
		close(open)
		original := <-first
		repeats.Wait()
		assert.JSONEq(t, `[{"name": "default", "first_runs": 1, "replays": 2, "mismatches": 0, "unknown": 0}]`, a.Ask("/retry/keys"))
		a.Kill()

		replay := pay(b)
		assert.Equal(t, []string{"session=1", ""}, []string{original.Header.Get("Set-Cookie"), original.Header.Get("Idempotent-Replayed")})
		assert.Equal(t, []string{"", "true", "r"}, []string{replay.Header.Get("Set-Cookie"), replay.Header.Get("Idempotent-Replayed"), replay.Header.Get("X-Receipt")})
		assert.NotEqual(t, original.Header.Get("Request-Id"), replay.Header.Get("Request-Id"), "that is no part of the answer")
		assert.Len(t, u.Hits("/"), 1)
		if at.Path != "" {
			b.Stop()
			file, err := os.ReadFile(at.Path)
			require.NoError(t, err)
			assert.Contains(t, string(file), "charge 1")
			assert.NotContains(t, string(file), "private")
		}
	})
}

func TestWhatMakesARequestARepeat(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, charges())
	p := start(t, "", lines("handle /other {; retry_dedupe {; name other; header X-Key; scope {header.Tenant}; }; reverse_proxy %s; }", u.Addr)+
		"uri strip_prefix /v2\n"+dedupeTo(u.Addr, "require; max_body 5"))
	const reused, first = "422 idempotency_key_reused", "201 charge 1"
	for _, c := range []struct {
		want, method, path, body string
		header                   []string
	}{
		{first, "POST", "/", "10", []string{key}},
		{first, "POST", "/", "10", []string{`Idempotency-Key: "k"`, key}},
		{reused, "PUT", "/", "10", []string{key}},
		{reused, "POST", "/v2/", "10", []string{key}},
		{reused, "POST", "/?a", "10", []string{key}},
		{reused, "POST", "/", "11", []string{key}},
		{reused, "POST", "/", "10", []string{key, "Cookie: user=2"}},
		{"201 charge 2", "POST", "/", "10", []string{key, "Authorization: a", "Cookie: seen=1"}},
		{"201 charge 2", "POST", "/", "10", []string{key, "Authorization: a", "Cookie: seen=2"}},
		{"201 charge 3", "POST", "/", "10", []string{key, "X-Api-Key: a"}},
		{"201 charge 4", "GET", "/", "", []string{key}},
		{"201 charge 5", "DELETE", "/", "longer than max_body", nil},
		{"201 charge 6", "POST", "/other", "", []string{"X-Key: k", "Tenant: a", "Authorization: a"}},
		{"201 charge 6", "POST", "/other", "", []string{"X-Key: k", "Tenant: a", "Authorization: refreshed"}},
		{"201 charge 7", "POST", "/other", "", []string{"X-Key: k", "Tenant: b"}},
		{"201 charge 8", "POST", "/", "", []string{"Idempotency-Key: " + strings.Repeat("k", 255)}},
		{"400 idempotency_key_invalid", "POST", "/", "", []string{"Idempotency-Key: " + strings.Repeat("k", 256)}},
		{"400 idempotency_key_invalid", "POST", "/", "", []string{key, "Idempotency-Key: another"}},
		{"400 idempotency_key_missing", "POST", "/", "", nil},
		{"400 idempotency_key_missing", "PATCH", "/", "", []string{`Idempotency-Key: ""`}},
		{"413 body_too_large", "POST", "/", "longer than max_body", []string{"Idempotency-Key: new"}},
	} {
		assert.Equal(t, c.want, summary(caddytest.Send(t, caddytest.HTTP1, c.method, p.URL+c.path, strings.NewReader(c.body), c.header...)), c)
	}
	for host, want := range map[string]string{"127.0.0.1:8": first, "other.test": reused} {
		req := caddytest.Request(t, "POST", p.URL+"/", strings.NewReader("10"), key)
		req.Host = host
		assert.Equal(t, want, summary(caddytest.Do(caddytest.HTTP1, req)), host)
	}
	for metric, n := range map[string]float64{"first_runs_total": 4, "replays_total": 3, "mismatches_total": 6} {
		assert.InDelta(t, n, p.Metric("caddy_retry_dedupe_"+metric, `name="default"`), 0, metric)
	}
}

func TestAScopeThatNamesNobodyGivesNoCallerAnothersAnswer(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, charges())
	scopes := map[string]string{
		"mistyped": "{headers.Authorization}", "partly": "{header.Tenant} {headers.User}", "absent": "{header.Absent} {http.auth.user.id}",
	}
	site := lines("handle /queue {; %s; }", queueTo(u.Addr, "order_by {heder.Line}; unique_by {heder.Key}"))
	for name, scope := range scopes {
		site += lines("handle /%s {; %s; }", name, dedupeTo(u.Addr, "name "+name+"; scope "+scope))
	}
	p := start(t, "", site)
	for name := range scopes {
		as := func(caller string) string {
			return summary(p.post("/"+name, "10", key, "Tenant: t", "Authorization: "+caller))
		}
		first := as("ann")
		assert.Equal(t, []string{"422 idempotency_key_reused", first}, []string{as("bob"), as("ann")}, name)
	}
	p.enqueue("/queue", "")
	p.enqueue("/queue", "")
	p.Stop()
	var logged []string
	for _, entry := range p.Entries("unknown placeholder") {
		logged = append(logged, entry.Get("option").Str+" "+entry.Get("placeholder").Str)
	}
	assert.ElementsMatch(t, []string{"scope {headers.Authorization}", "scope {headers.User}", "order_by {heder.Line}", "unique_by {heder.Key}"}, logged)
}
