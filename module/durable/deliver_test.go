package durable_test

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/tidwall/gjson"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func TestEachAttemptIsTheRequestAsItCame(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		check := func(next http.HandlerFunc) http.HandlerFunc {
			return func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				assert.Equal(t, "PATCH shop.test /a%2Fb?x=1&x=%20 \x00\xff body sum", fmt.Sprint(r.Method, " ", r.Host, " ", r.RequestURI, " ", string(body), " ", r.Trailer.Get("Check")))
				next(w, r)
			}
		}
		u := caddytest.StartUpstream(t, check(answer(500, "")), check(caddytest.Drop), check(answer(103, "")))
		p := proxy{caddytest.Start(t, caddytest.Config{
			Global: storeAt(at, "secret s"), Servers: "trusted_proxies static 127.0.0.1/32",
			Site: lines("vars tenant acme; uri strip_prefix /in") + queueTo(lines(`%s {; header_up Seen "{client_ip} {vars.tenant} {orig_uri}"; }`, u.Addr), ""),
		}), t}
		req := caddytest.Request(t, "PATCH", p.URL+"/in/a%2Fb?x=1&x=%20", io.MultiReader(strings.NewReader("\x00\xff body")),
			"Signature: \xe9", "Signature: two", "X-Forwarded-For: 192.0.2.7", "Retry-Attempt: 9", "Retry-Delivery-Id: forged", "Connection: Retry-Attempt")
		req.Host, req.Trailer = "shop.test", http.Header{"Check": {"sum"}}
		id := gjson.Get(caddytest.Do(caddytest.HTTP1, req).Body, "id").Str
		assert.EqualValues(t, 200, p.await(id, "state", "delivered").Get("last_status").Int())

		hits := u.Hits("/a/b")
		assert.Len(t, hits, 3)
		for i, hit := range hits {
			assert.Subset(t, hit.Header, http.Header{
				"Signature": {"\xe9", "two"}, "X-Forwarded-For": {"192.0.2.7, 127.0.0.1"}, "X-Forwarded-Proto": {"http"},
				"Seen": {"192.0.2.7 acme /in/a%2Fb?x=1&x=%20"}, "Retry-Attempt": {fmt.Sprint(i + 1)}, "Retry-Delivery-Id": {id}, "Idempotency-Key": {id},
			})
		}
	})
}

func TestHowDeliveriesEnd(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		map[string]http.HandlerFunc{
			"/400": answer(400, ""), "/301": answer(301, ""), "/599": answer(599, ""), "/hang": caddytest.Hang, "/drop": caddytest.Drop,
			"/deny": answer(500, "poison"), "/hint": answer(429, "", "Retry-After: 86400"), "/cut": answer(200, "half", "Content-Length: 9"),
			"/endless": func(w http.ResponseWriter, r *http.Request) {
				for r.Context().Err() == nil {
					_, _ = w.Write(make([]byte, 4096))
				}
			},
		}[r.URL.Path](w, r)
	})
	p := start(t, "", lines(`retry_queue q {; max_attempts 2; initial_delay 1ms; max_retry_after 1s; attempt_timeout 3s; max_response 4
		deny poison {; rule input.output == "poison"; }
		deliver {; reverse_proxy /refused %s; @known not path /lost /refused; reverse_proxy @known %s; }; }`, closedPort(t), u.Addr))
	ids, want := map[string]string{}, map[string]string{
		"/400": "dead no_match 1 400", "/301": "dead no_match 1 301", "/deny": "dead denied 1 500",
		"/599": "dead attempts_exhausted 2 599", "/hint": "dead attempts_exhausted 2 429",
		"/hang": "dead attempts_exhausted 2 timeout", "/drop": "dead attempts_exhausted 2 reset",
		"/refused": "dead attempts_exhausted 2 refused", "/lost": "dead no_match 1 404",
		"/cut": "delivered success 1 200", "/endless": "delivered success 1 200",
	}
	for path := range want {
		ids[path] = p.enqueue(path+"?private", "private", "Authorization: private")
	}
	for path, id := range ids {
		p.await(id, "state", strings.Fields(want[path])[0])
		shown := gjson.Parse(p.Ask("/retry/queues/q/deliveries/" + id))
		kind, _, _ := strings.Cut(shown.Get("history.0.error").Str, ":")
		assert.Equal(t, want[path], fmt.Sprint(shown.Get("state"), " ", shown.Get("reason"), " ", shown.Get("attempts"), " ", shown.Get("last_status").String()+kind), path)
		assert.NotContains(t, shown.Raw, "private")
	}
	hinted := u.Hits("/hint")
	assert.GreaterOrEqual(t, hinted[1].At.Sub(hinted[0].At), 990*time.Millisecond)
	for _, path := range []string{"/cut", "/endless"} {
		answer := p.Call("GET", "/?retry_response="+ids[path])
		assert.Equal(t, "true", answer.Header.Get("Retry-Response-Truncated"), path)
		assert.Equal(t, path != "/endless", answer.Err != nil, "%s: only an answer that broke off does so again", path)
	}

	assert.Len(t, p.Await("delivery is dead", 9), 9)
	for _, entry := range p.Entries("delivery is dead") {
		assert.NotContains(t, entry.Raw, "private")
	}
	for metric, n := range map[string]float64{
		"accepted_total": 11, "attempts_total": 16, "delivered_total": 2, "dead_total": 9, "dead_kept": 9, "pending": 0, "delivery_seconds_count": 2,
	} {
		assert.InDelta(t, n, p.Metric("caddy_retry_queue_"+metric, `name="q"`), 0, metric)
	}
}

func TestATransportInsideMakesOneAttemptAndItsRefusalsCostNone(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, answer(429, "", "Retry-After: 2"), down, ok)
	p := start(t, "", queueTo(lines("%s {; transport retry {; cooldown {; max_wait 0; }; }; }", u.Addr), "max_attempts 3"))
	first := p.enqueue("/", "")
	p.await(first, "last_status", "429")
	second := p.enqueue("/", "")
	attempts := p.await(first, "state", "delivered").Get("attempts").Int() + p.await(second, "state", "delivered").Get("attempts").Int()
	hits := u.Hits("/")
	assert.EqualValues(t, 4, attempts)
	assert.Len(t, hits, 4)
	assert.GreaterOrEqual(t, hits[1].At.Sub(hits[0].At), 1900*time.Millisecond, "the cool-down held the second delivery")
}

func TestOrderAndConcurrency(t *testing.T) {
	t.Parallel()
	open := make(gate)
	u := caddytest.StartUpstream(t, open.then(answer(400, "")), ok)
	options := "order_by {header.Customer}; on_dead stop; concurrency "
	p := start(t, "", queueTo(u.Addr, options+"2"))
	dead, held := p.enqueue("/a", "", "Customer: a"), p.enqueue("/a", "", "Customer: a")
	others := []string{p.enqueue("/b", "", "Customer: b"), p.enqueue("/c", "")}
	p.await(dead, "state", "delivering")
	p.await(others[0], "state", "delivering")
	assert.JSONEq(t, "[2, 2]", gjson.Get(p.Ask("/retry/queues"), "0.[pending,delivering]").Raw)
	close(open)
	p.await(others[1], "state", "dead")
	p.await(dead, "state", "dead")
	assert.Equal(t, "pending", p.status(held).Get("state").Str)
	assert.Equal(t, 200, p.admin("POST", "/retry/queues/q/deliveries/"+dead+"/redeliver").Status)
	p.await(held, "state", "delivered")
	assert.Equal(t, dead, u.Hits("/a")[1].Header.Get("Retry-Delivery-Id"))

	stuck := caddytest.StartUpstream(t, caddytest.Hang)
	p.load("", queueTo(stuck.Addr, options+"5"))
	p.await(p.enqueue("/?1", ""), "state", "delivering")
	for range 4 {
		p.enqueue("/", "")
	}
	awaitHits(t, stuck, "/", 5)
}

func TestAnAttemptsTraceLinksToTheAcceptedRequest(t *testing.T) {
	t.Parallel()
	spans := make(chan gjson.Result, 100)
	sink := caddytest.StartUpstream(t, func(_ http.ResponseWriter, r *http.Request) {
		var batch collector.ExportTraceServiceRequest
		body, _ := io.ReadAll(r.Body)
		assert.NoError(t, proto.Unmarshal(body, &batch))
		for _, span := range gjson.Get(protojson.Format(&batch), `resourceSpans.#.scopeSpans.#.spans|@flatten:{"deep":true}`).Array() {
			spans <- span
		}
	})
	env := []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + sink.Addr, "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf", "OTEL_BSP_SCHEDULE_DELAY=20"}
	u, global := caddytest.StartUpstream(t, down, ok), storeAt(storetest.SQLite(t), "")
	p := start(t, global, "tracing\n"+queueTo(u.Addr, ""), env...)
	p.admin("POST", "/retry/queues/q/pause")
	const trace = "0af7651916cd43dd8448eb211c80319c"
	p.enqueue("/", "", "Traceparent: 00-"+trace+"-b7ad6b7169203331-01")
	eventually(t, "the request has a span", func() bool { return len(spans) == 1 })
	accepted := <-spans
	p.Kill()

	start(t, global, "tracing\n"+queueTo(u.Addr, ""), env...).admin("POST", "/retry/queues/q/resume")
	eventually(t, "each attempt has a span", func() bool { return len(spans) == 2 })
	for _, hit := range u.Hits("/") {
		span := <-spans
		assert.Equal(t, accepted.Get("[traceId,spanId]").Raw, span.Get("links.0.[traceId,spanId]").Raw)
		own, _ := base64.StdEncoding.DecodeString(span.Get("traceId").Str)
		assert.NotEqual(t, trace, hex.EncodeToString(own))
		assert.Contains(t, hit.Header.Get("Traceparent"), hex.EncodeToString(own))
	}
}

func TestVariablesKeepTheirValuesAndTypes(t *testing.T) {
	t.Parallel()
	p := start(t, "", lines(`vars {; tenant 42; share 0.5; live true; test false; name ann; }
		retry_queue q {; wait 25s; deliver {; @typed expression {vars.live} == true && {vars.tenant} > 41.0
		respond @typed {vars.tenant}/{vars.share}/{vars.live}/{vars.test}/{vars.name}; }; }`))
	assert.Equal(t, "200 42/0.5/true/false/ann", summary(p.post("/", "")))
}

func TestNoEndOfAnAttemptLogsItsRequest(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"http ", "http h2c://", "retry ", "retry h2c://"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			name, scheme, _ := strings.Cut(kind, " ")
			u := caddytest.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
				answer(200, strings.Repeat("x", map[string]int{"/long": 3 << 20, "/stalled": 1}[r.URL.Path]))(w, r)
				w.(http.Flusher).Flush()
				<-r.Context().Done()
			})
			garbled := caddytest.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
				conn, _, _ := w.(http.Hijacker).Hijack()
				defer conn.Close()
				fmt.Fprint(conn, r.RequestURI, "\r\n\r\n")
			})
			p := start(t, "", lines(`retry_queue q {; wait 25s; max_attempts 1; attempt_timeout 2s; deliver {
				error /rejected "no {query}" 403; reverse_proxy /garbled %s
				reverse_proxy %s%s {; header_up X-Api-Key private; transport %s; }; }; }`, garbled.Addr, scheme, u.Addr, name))
			for path, status := range map[string]int{"/long": 200, "/stalled": 200, "/garbled": 502, "/rejected": 403} {
				assert.Equal(t, status, p.post(path+"?private", "").Status, path)
			}
			p.Await("delivery is dead", 2)
			p.Stop()
			assert.NotContains(t, p.Log(), "private")
		})
	}
}

func TestAHintOutlastsATransportThatTurnsItsAnswerIntoAnError(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, answer(503, "", "Retry-After: 600"))
	p := start(t, "", queueTo(lines("%s {; transport retry {; on_exhausted error; }; }", u.Addr), ""))
	due := p.await(p.enqueue("/", ""), "last_status", "503").Get("next_attempt_at").Time()
	assert.Greater(t, time.Until(due), 9*time.Minute)
}
