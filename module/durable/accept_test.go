package durable_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func TestASenderCanAskAfterItsDelivery(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		open := make(gate)
		u := caddytest.StartUpstream(t, open.then(answer(201, "made", "X-Receipt: 7")))
		other := strings.Replace(queueTo(u.Addr, ""), " q ", " /other other ", 1)
		p := start(t, storeAt(at, ""), "uri strip_prefix /in\n"+other+queueTo(u.Addr, ""))

		reply := p.post("/in/a%2Fb?x=1", "body")
		id := gjson.Get(reply.Body, "id").Str
		assert.Len(t, id, 26, "128 random bits")
		assert.Equal(t, `202 {"id":"`+id+`","state":"pending"}`, summary(reply))
		assert.Equal(t, "/in/a%2Fb?retry_delivery="+id, reply.Header.Get("Location"))
		p.await(id, "state", "delivering")
		assert.Equal(t, 202, p.Call("GET", "/?retry_response="+id).Status)

		close(open)
		assert.JSONEq(t, `[1, 201, "success", null]`, p.await(id, "state", "delivered").Get("[attempts,last_status,reason,next_attempt_at]").Raw)
		stored := p.Call("GET", "/?retry_response="+id)
		assert.Equal(t, "201 made7", summary(stored)+stored.Header.Get("X-Receipt"))
		for _, path := range []string{"/?retry_delivery=%00%ff", "/?retry_response=", "/other?retry_delivery=" + id, "/other?retry_response=" + id} {
			assert.Equal(t, "404 unknown_delivery", summary(p.Call("GET", path)), path)
		}
		for _, method := range []string{"GET", "HEAD", "OPTIONS"} {
			assert.Equal(t, 201, p.Call(method, "/verify?challenge=1").Status, method)
		}
		assert.Empty(t, u.Hits("/verify")[0].Header.Get("Retry-Delivery-Id"))
		assert.Regexp(t, `^/\.//host\?`, p.post("//host", "").Header.Get("Location"))
	})
}

func TestWhatCannotBeStoredWholeIsRefused(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, caddytest.Hang)
	p := start(t, "", lines("request_body /small {; max_size 2; }")+queueTo(u.Addr, "max_body 10; max_pending 2"))
	assert.Equal(t, "413 body_too_large", summary(p.post("/", "eleven long")))
	assert.Equal(t, "413 body_too_large", summary(caddytest.Send(t, caddytest.HTTP1, "POST", p.URL+"/small", io.MultiReader(strings.NewReader("four")))))
	unsized := io.MultiReader(strings.NewReader("eleven long"))
	assert.Equal(t, "413 body_too_large", summary(caddytest.Send(t, caddytest.HTTP2, "POST", p.URL, unsized)))

	conn, err := net.Dial("tcp", p.Addr)
	require.NoError(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf")
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	said, _ := io.ReadAll(conn)
	assert.Contains(t, string(said), "body_incomplete")

	p.enqueue("/", "ten bytes.")
	p.enqueue("/", "")
	full := p.post("/", "")
	assert.Equal(t, "503 queue_full", summary(full))
	assert.NotEmpty(t, full.Header.Get("Retry-After"))
	assert.InDelta(t, 1, p.Metric("caddy_retry_queue_refused_total"), 0)
}

func TestASendersRepeatIsTakenOnce(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, ok)
	p := start(t, "", queueTo(u.Addr, ""))
	first := p.enqueue("/", "paid", key)
	p.await(first, "state", "delivered")
	assert.Equal(t, first, p.enqueue("/", "paid", key))
	assert.NotEqual(t, first, p.enqueue("/", "paid", key, "Authorization: Bearer b"))
	assert.NotEqual(t, first, p.enqueue("/", "paid", key, "X-Api-Key: b"))
	assert.Equal(t, "422 idempotency_key_reused", summary(p.post("/", "refunded", key)))
	assert.Equal(t, "422 idempotency_key_reused", summary(p.post("/elsewhere", "paid", key)))
	assert.Equal(t, 422, caddytest.Send(t, caddytest.HTTP1, "PUT", p.URL, strings.NewReader("paid"), key).Status)
	assert.Equal(t, []string{"k"}, u.Hits("/")[0].Header["Idempotency-Key"])
	assert.InDelta(t, 3, p.Metric("caddy_retry_queue_accepted_total"), 0)

	p.load("", queueTo(u.Addr, "unique_by {header.A}-{header.B}"))
	named, nameless := p.enqueue("/", "", "A: 1"), p.enqueue("/", "", key)
	assert.Equal(t, named, p.enqueue("/", "", "A: 1"))
	assert.NotEqual(t, nameless, p.enqueue("/", "", key))
	p.load("", queueTo(u.Addr, "unique_by NONE"))
	assert.NotEqual(t, first, p.enqueue("/", "paid", key))
}

func TestAKeyGivesNobodyElseTheFirstSendersAnswer(t *testing.T) {
	t.Parallel()
	const reused = "422 idempotency_key_reused"
	p := start(t, "", queueTo(caddytest.StartUpstream(t, charges()).Addr, "wait 25s"))
	first := p.post("/?to=ann", "10", key, "Cookie: ann")
	assert.Equal(t, "session=1", first.Header.Get("Set-Cookie"))
	for _, again := range []caddytest.Reply{
		p.post("/?to=ann", "10", key, "Cookie: ann"), p.Call("GET", "/?retry_response="+first.Header.Get("Retry-Delivery-Id")),
	} {
		assert.Equal(t, "201 charge 1", summary(again)+again.Header.Get("Set-Cookie"))
	}
	assert.Equal(t, reused, summary(p.post("/?to=ann", "10", key, "Cookie: bob")))
	assert.Equal(t, reused, summary(p.post("/?to=bob", "10", key, "Cookie: ann")))
	elsewhere := caddytest.Request(t, "POST", p.URL+"/?to=ann", strings.NewReader("10"), key, "Cookie: ann")
	elsewhere.Host = "other.test"
	assert.Equal(t, reused, summary(caddytest.Do(client, elsewhere)))
	for _, cookie := range []string{"Cookie: seen=1", "Cookie: seen=2"} {
		assert.Equal(t, "201 charge 2", summary(p.post("/", "10", key, "Authorization: a", cookie)), "a known caller's cookies may change")
	}
}

func TestAClientThatWaitsGetsTheUpstreamsAnswer(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, down, func(w http.ResponseWriter, r *http.Request) {
		map[string]http.HandlerFunc{
			"/": answer(201, "made"), "/bad": answer(400, "no"), "/slow": caddytest.Hang, "/drop": caddytest.Drop, "/long": answer(200, "0123456789"),
		}[r.URL.Path](w, r)
	})
	p := start(t, "", queueTo(u.Addr, "wait 25s; max_attempts 2; max_response 5"))
	made := p.post("/", "")
	assert.Equal(t, "201 made", summary(made))
	assert.Equal(t, "delivered", p.status(made.Header.Get("Retry-Delivery-Id")).Get("state").Str)
	assert.Equal(t, "400 no", summary(p.post("/bad", "")))
	assert.Equal(t, "502 delivery_dead", summary(p.post("/drop", "")))
	long := p.post("/long", "")
	assert.Equal(t, "200 01234 true", summary(long)+" "+long.Header.Get("Retry-Response-Truncated"))
	p.enqueue("/", "", "Prefer: return=minimal, Respond-Async")

	began := time.Now()
	p.enqueue("/slow", "", "Prefer: wait=1")
	assert.WithinRange(t, time.Now(), began.Add(time.Second), began.Add(24*time.Second))
	p.load("", queueTo(u.Addr, ""))
	assert.Equal(t, "201 made", summary(p.post("/", "", "Prefer: wait=25")))
}
