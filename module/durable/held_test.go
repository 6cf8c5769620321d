package durable_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
)

func TestAWaitForAPermitCostsNeitherTimeNorAnAttempt(t *testing.T) {
	t.Parallel()
	const limited = "reverse_proxy UP {; transport retry {; limit {; concurrency 1; }; }; }"
	for name, deliver := range map[string]string{
		"alone":                limited,
		"after a forward_auth": "forward_auth AUTH {; uri /; }; " + limited,
		"in a fallback":        "retry_fallback {; target a {; " + limited + "; }; target b {; reverse_proxy CLOSED; }; }",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := caddytest.StartUpstream(t, func(http.ResponseWriter, *http.Request) { time.Sleep(400 * time.Millisecond) })
			deliver := strings.NewReplacer("UP", u.Addr, "AUTH", caddytest.StartUpstream(t, ok).Addr, "CLOSED", closedPort(t)).Replace(deliver)
			limits := "max_attempts 1; max_elapsed_time 1s"
			if name == "in a fallback" { // The other target fails some, until it is benched.
				limits = "initial_delay 10ms"
			}
			p := start(t, "", lines("retry_queue q {; attempt_timeout 2s; %s; deliver {; %s; }; }", limits, deliver))
			var ids []string
			for range 8 {
				ids = append(ids, p.enqueue("/", "body"))
			}
			for _, id := range ids {
				p.await(id, "state", "delivered")
			}
			assert.Len(t, u.Hits("/"), 8)
		})
	}
}

func TestOneKeysLimitHoldsBackNoOtherKeyAndEndsWithAReload(t *testing.T) {
	t.Parallel()
	u := caddytest.StartUpstream(t, ok)
	site := lines("retry_queue q {; concurrency 2; deliver {; reverse_proxy %s {; transport retry {; limit {; rate 1/h; key {header.Tenant}; }; }; }; }; }", u.Addr)
	p := start(t, "", site)
	p.await(p.enqueue("/greedy", "", "Tenant: greedy"), "state", "delivered")
	var held string
	for range 20 {
		held = p.enqueue("/greedy", "", "Tenant: greedy")
	}
	p.await(p.enqueue("/", "", "Tenant: modest"), "state", "delivered")
	assert.Zero(t, p.await(held, "state", "pending").Get("attempts").Int())
	assert.Len(t, u.Hits("/greedy"), 1)
	assert.InDelta(t, 2, p.Metric("caddy_retry_queue_attempts_total"), 0)

	p.load("", strings.Replace(site, "1/h", "100/s", 1))
	p.await(held, "state", "delivered")
}
