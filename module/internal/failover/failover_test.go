package failover

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/module/internal/replacers"
	"github.com/caddy-retry/caddy-retry/transport"
)

func TestAHandlerThatIsNotAsExpectedIsLeftAlone(t *testing.T) {
	balanced := &reverseproxy.Handler{LoadBalancing: &reverseproxy.LoadBalancing{SelectionPolicy: reverseproxy.RandomSelection{}}}
	for want, ancestor := range map[string]caddy.Module{
		"before its transport": balanced,
		"another transport":    &reverseproxy.Handler{Transport: http.DefaultTransport},
		"some other module":    new(caddyhttp.Subroute),
	} {
		_, err := enclosingHandler([]caddy.Module{ancestor})
		assert.ErrorContains(t, err, want)
	}
	expected := new(reverseproxy.Handler)
	found, err := enclosingHandler([]caddy.Module{balanced, expected})
	require.NoError(t, err)
	assert.Same(t, expected, found)
}

func pool(addresses ...string) (p reverseproxy.UpstreamPool) {
	for _, address := range addresses {
		p = append(p, &reverseproxy.Upstream{Dial: address, Host: new(reverseproxy.Host)})
	}
	return p
}

func newRequest(t *testing.T) *http.Request {
	return httptest.NewRequestWithContext(context.WithValue(t.Context(), caddy.ReplacerCtxKey, caddy.NewReplacer()), http.MethodGet, "/", nil)
}

func TestARequestIsHandedBackOnlyWhileCaddyWillSurelySelectAgain(t *testing.T) {
	p := &Proxy{options: Options{Failover: true}, balancer: balancer{policy: reverseproxy.FirstSelection{}}, tripKey: "trip"}
	req := newRequest(t)
	mayMove := func() bool {
		var route transport.Route
		require.NoError(t, p.Trip(replacers.From(req.Context())).Address(req, &route))
		return route.Alternatives != nil
	}
	assert.False(t, mayMove(), "our selector has not run")
	for selections := 1; selections <= maxSelections; selections++ {
		p.Select(pool("a:1", "b:1"), req, nil)
		require.Equal(t, selections < maxSelections, mayMove(), selections)
	}
}

// picky is a policy of somebody else's, which will have only one upstream.
type picky string

func (p picky) Select(pool reverseproxy.UpstreamPool, _ *http.Request, _ http.ResponseWriter) *reverseproxy.Upstream {
	for _, u := range pool {
		if u.Dial == string(p) {
			return u
		}
	}
	return nil
}

func TestARetryGoesOnlyWhereThePolicyWould(t *testing.T) {
	nested := gjson.Parse(`{"policy": "cookie", "fallback": {"policy": "header", "fallback": {"policy": "weighted_round_robin", "weights": [1, 0, 1]}}}`)
	for want, b := range map[string]balancer{
		"c:1": {reverseproxy.FirstSelection{}, weightsOf(nested)},
		"a:1": {policy: picky("a:1")},
	} {
		req := newRequest(t)
		trip := &Trip{
			proxy: &Proxy{balancer: b}, repl: replacers.From(req.Context()), pool: pool("a:1", "b:1", "c:1"), address: "a:1",
			handoff: &transport.Handoff{Choices: [][]string{{"b:1"}}},
		}
		assert.Equal(t, want, trip.selectForRetry(req).Dial)
	}
}

func TestAProbeDropsAnEmptyBodyAndLosesNoByteOfAnother(t *testing.T) {
	assert.Nil(t, probe(io.NopCloser(strings.NewReader(""))))
	for _, delay := range []time.Duration{0, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			body, client := io.Pipe()
			time.AfterFunc(delay, func() { _, _ = io.WriteString(client, "a query"); _ = client.Close() })
			began := time.Now()
			probed := probe(body)
			assert.Equal(t, min(delay, probePatience), time.Since(began))
			got, err := io.ReadAll(probed)
			require.NoError(t, err)
			assert.Equal(t, "a query", string(got))
		})
	}
}
