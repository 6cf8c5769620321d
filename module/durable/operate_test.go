package durable_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func (p proxy) retryQueue(args ...string) caddytest.Output {
	return caddytest.Run(p.t, "", append([]string{"retry-queue", "--address", p.Admin}, args...)...)
}

func TestTheSubcommandShowsAndChangesAQueue(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		u := caddytest.StartUpstream(t, answer(400, ""), ok)
		p := start(t, storeAt(at, ""), queueTo(u.Addr, ""))
		dead := []string{p.enqueue("/a", ""), p.enqueue("/b", ""), p.enqueue("/c", "")}
		for _, id := range dead {
			p.await(id, "state", "dead")
		}
		assert.Regexp(t, `q +paused`, p.retryQueue("pause", "q").Stdout)
		p.Kill()
		p = start(t, storeAt(at, ""), queueTo(u.Addr, ""))
		waiting := p.enqueue("/a", "")

		assert.Regexp(t, `^NAME +STATE +PENDING +DELIVERING +DELIVERED +DEAD +CANCELED +OLDEST\nq +paused +1 +0 +0 +3 +0 +\d+s\n$`, p.retryQueue("list").Stdout)
		assert.Positive(t, p.Metric("caddy_retry_queue_oldest_pending_seconds"))
		assert.InDelta(t, 1, p.Metric("caddy_retry_queue_pending"), 0)
		listed := gjson.Parse(p.retryQueue("list", "q", "--state", "DEAD", "--json").Stdout)
		assert.Equal(t, `["`+dead[0]+`",3,""]`, listed.Get("[deliveries.0.id,deliveries.#,next]").Raw)
		assert.Regexp(t, `(?s)`+dead[0]+` +dead .* 1 +400 +no_match .*ATTEMPT +AT +TOOK +OUTCOME\n1 .* 400\n$`, p.retryQueue("show", "q", dead[0]).Stdout)
		assert.Regexp(t, dead[0]+` +canceled`, p.retryQueue("cancel", "q", dead[0]).Stdout)
		assert.Regexp(t, dead[1]+` +pending +\S+ +0 `, p.retryQueue("redeliver", "q", dead[1]).Stdout)
		assert.Equal(t, "Redelivered: 1\n", p.retryQueue("redeliver", "q", "--dead").Stdout)
		assert.Len(t, u.Hits("/a"), 1)

		assert.Regexp(t, `q +running`, p.retryQueue("resume", "q").Stdout)
		for _, id := range []string{dead[1], dead[2], waiting} {
			assert.EqualValues(t, 1, p.await(id, "state", "delivered").Get("attempts").Int())
		}
		assert.Equal(t, "200 ok", summary(p.Call("GET", "/?retry_response="+dead[1])))
	})
}

func TestAnOperatorsMistakeIsNamed(t *testing.T) {
	t.Parallel()
	p := start(t, "", queueTo(caddytest.StartUpstream(t, ok).Addr, ""))
	id := p.enqueue("/", "")
	p.await(id, "state", "delivered")
	for route, status := range map[[2]string]int{
		{"POST", "/typo/pause"}: 404, {"POST", "/typo/redeliver"}: 404, {"GET", "/q/deliveries/X"}: 404, {"GET", "/q/pause"}: 405,
		{"GET", "/q/deliveries?state=lost"}: 400, {"GET", "/q/deliveries?after=x"}: 400, {"POST", "/q/deliveries/" + id + "/cancel"}: 409,
	} {
		assert.Equal(t, status, p.admin(route[0], "/retry/queues"+route[1]).Status, route)
	}
	assertSays(t, p.retryQueue("pause", "typo"), "there are: q")
	assertSays(t, p.retryQueue("redeliver", "q"), "want <name> <id>|--dead|<filter>")
	assertSays(t, p.retryQueue("list", "--state", "dead"), "go with the name of a queue")
}

func TestExplainRetryDecidesAsAQueueDoes(t *testing.T) {
	t.Parallel()
	explain := func(options string, args ...string) gjson.Result {
		site := lines("retry_queue q {; %s; deliver {; reverse_proxy a:1 {; transport retry; }; }; }", options)
		out := subcommand(t, "", site, append([]string{"explain-retry", "--json", "--method", "POST"}, args...)...)
		assert.Zero(t, out.Exit, out.Stderr)
		return gjson.Parse(out.Stdout)
	}
	assert.Equal(t, `["1s","2s","1m40s"]`, explain("", "--status", "500").Get("[timeline.0.wait,timeline.1.wait,timeline.99.wait]").Raw)
	assert.Equal(t, `["1h0m0s","time_exhausted",73]`,
		explain("", "--status", "429", "--header", "Retry-After: 86400").Get("[timeline.0.wait,reason,attempts]").Raw)
	assert.Equal(t, "10m0s", explain("initial_delay 10m", "--error-kind", "certificate").Get("timeline.0.wait").Str)
	assert.Equal(t, "no_match", explain("", "--status", "302").Get("reason").Str)
}
