package durable_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func TestABodyThatAnotherHandlerHasReadIsNeverStored(t *testing.T) {
	t.Parallel()
	auth, u := caddytest.StartUpstream(t, ok), caddytest.StartUpstream(t, ok)
	p := start(t, "", lines("forward_auth %s {; uri /; method POST; }; handle /pay {; retry_dedupe; reverse_proxy %s; }", auth.Addr, u.Addr)+queueTo(u.Addr, ""))
	for _, path := range []string{"/", "/pay"} {
		assert.Equal(t, "500 body_consumed", summary(p.post(path, "a whole body", key)))
	}
	assert.Zero(t, p.Metric("caddy_retry_queue_accepted_total")+p.Metric("caddy_retry_dedupe_first_runs_total"))
}

func TestOnlyAReadAsksAfterADelivery(t *testing.T) {
	t.Parallel()
	p := start(t, "", queueTo(closedPort(t), ""))
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
		for _, path := range []string{"/?retry_delivery=A", "/?a=b&retry_response="} {
			reply := p.Call(method, path)
			assert.Equal(t, "405 method_not_allowed", summary(reply))
			assert.Equal(t, "GET, HEAD", reply.Header.Get("Allow"))
		}
	}
	assert.Zero(t, p.Metric("caddy_retry_queue_accepted_total"))
}

func TestAClientMayWaitForALargeAnswerWhenItAsksLater(t *testing.T) {
	t.Parallel()
	open, large := make(gate), strings.Repeat("answer ", 100_000)
	u := caddytest.StartUpstream(t, open.then(answer(201, large)))
	p := start(t, "", queueTo(u.Addr, ""))
	url := p.URL + "/?retry_response=" + p.enqueue("/", "")
	assert.Equal(t, 202, caddytest.Send(t, client, http.MethodGet, url, nil).Status)
	time.AfterFunc(300*time.Millisecond, func() { close(open) })
	reply := caddytest.Send(t, client, http.MethodGet, url, nil, "Prefer: wait=20")
	assert.True(t, reply.Status == 201 && reply.Body == large, reply.Status)
}

func TestAQuotedAndABareKeyAreOne(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, ok)
	p := start(t, "", queueTo(u.Addr, ""))
	assert.Equal(t, p.enqueue("/", "", `Idempotency-Key: "a \"b\""`), p.enqueue("/", "", `Idempotency-Key: a "b"`))

	// Another placeholder is stored as it is, which is how the first release stored this one.
	p.load("", queueTo(u.Addr, "unique_by {header.Event}"))
	stored := p.enqueue("/", "", `Event: "k"`)
	assert.NotEqual(t, p.enqueue("/", "", `Event: "j"`), p.enqueue("/", "", `Event: j`))
	p.load("", queueTo(u.Addr, ""))
	assert.Equal(t, stored, p.enqueue("/", "", `Idempotency-Key: "k"`))
	assert.Equal(t, stored, p.enqueue("/", "", `Idempotency-Key: k`))

	p.load("", queueTo(u.Addr, "unique_by {header.Tenant}:{header.Idempotency-Key}"))
	assert.NotEqual(t, p.enqueue("/", "", `Tenant: "a`, `Idempotency-Key: k"`), p.enqueue("/", "", `Tenant: a`, `Idempotency-Key: k`))
}

func TestARepeatOfTheDeadIsDeliveredUnlessItWaits(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, answer(401, "expired"), ok)
	at := storetest.SQLite(t)
	p := start(t, storeAt(at, ""), queueTo(u.Addr, ""))
	id := p.enqueue("/", "", key, "Signature: old")
	p.await(id, "state", "dead")
	assert.Equal(t, "401 expired", summary(p.post("/", "", key, "Prefer: wait=20")))
	_, err := openSQLite(t, at).ExecContext(t.Context(), `UPDATE retry_responses SET sealed = x'00ff'`)
	require.NoError(t, err)
	assert.Equal(t, "502 delivery_dead", summary(p.post("/", "", key, "Prefer: wait=20")), "no 202 for what stays dead")
	assert.Equal(t, id, p.enqueue("/", "", key, "Signature: new"))
	p.await(id, "state", "delivered")
	assert.Equal(t, "new", u.Hits("/")[1].Header.Get("Signature"))
}

func TestMaxBytesRefusesAndIsShown(t *testing.T) {
	t.Parallel()
	p := start(t, "", queueTo(closedPort(t), "max_bytes 1KiB; initial_delay 1h"))
	p.enqueue("/", strings.Repeat("x", 1000))
	assert.Equal(t, "503 queue_full", summary(p.post("/", strings.Repeat("x", 25))))
	assert.InDelta(t, 1000, p.Metric("caddy_retry_queue_kept_bytes"), 0)
}

func TestAnAttemptHasTheUUIDOfTheAcceptedRequest(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, down, ok)
	p := start(t, "", lines("header Uuid {http.request.uuid}")+queueTo(u.Addr+" {; header_up Uuid {http.request.uuid}; }", ""))
	uuid := p.post("/", "").Header.Get("Uuid")
	awaitHits(t, u, "/", 2)
	assert.Len(t, uuid, 36)
	assert.Equal(t, []string{uuid, uuid}, []string{u.Hits("/")[0].Header.Get("Uuid"), u.Hits("/")[1].Header.Get("Uuid")})
}
