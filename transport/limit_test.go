package transport_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

func limits(t require.TestingT, configs ...transport.LimitConfig) (all []*transport.Limit) {
	for _, c := range configs {
		limit, err := transport.NewLimit(c)
		require.NoError(t, err)
		all = append(all, limit)
	}
	return all
}

var oneAtOnce = transport.LimitConfig{Concurrency: 1}

func withKey(key string) (route transport.Route) {
	route.Upstream, route.Proxied.LimitKeys = host, []string{key, key}
	return route
}

func TestNoWindowHoldsMoreThanALimitAllows(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		rates := rapid.SliceOfN(rapid.Custom(func(rt *rapid.T) transport.LimitConfig {
			return transport.LimitConfig{
				Rate: rapid.IntRange(1, 15).Draw(rt, "rate"), Period: time.Duration(rapid.IntRange(50, 3000).Draw(rt, "period")) * ms,
				Concurrency: rapid.IntRange(2, 6).Draw(rt, "concurrency"), MaxWait: time.Hour,
			}
		}), 1, 3).Draw(rt, "limits")
		gap := time.Duration(rapid.IntRange(0, 300).Draw(rt, "gap")) * ms
		var hits []time.Duration
		var open, most atomic.Int32
		synctest.Test(t, func(t *testing.T) {
			slow := after(70*ms, flaky(0.3))
			upstream := play(func(req *http.Request) (*http.Response, error) {
				time.Sleep(time.Microsecond) // for a cancelled one to go
				if n := open.Add(1); n > most.Load() {
					most.Store(n)
				}
				defer open.Add(-1)
				return slow(req)
			})
			tr := build(t, transport.Config{Base: upstream, Limits: limits(t, rates...), Hedge: transport.Hedge{Delay: 30 * ms}})
			spaced(30, gap, func(int) got { return call(t, tr, "GET") })
			hits = upstream.hits()
		})
		for _, c := range rates {
			require.LessOrEqual(rt, int(most.Load()), c.Concurrency)
			for i := c.Rate; i < len(hits); i++ {
				require.GreaterOrEqual(rt, hits[i]-hits[i-c.Rate], c.Period)
			}
		}
	})
}

func TestABurstGoesAtOnceAndABacklogAtNearlyTheRateInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := build(t, transport.Config{Base: ok, Limits: limits(t, transport.LimitConfig{Rate: 20, Period: time.Second})})
		for i, g := range spaced(400, time.Microsecond, func(int) got { return call(t, tr, "GET") }) {
			assert.InDelta(t, 1.05*float64(i/20), g.took.Seconds(), 0.001, i)
		}
	})
}

func TestAWaitForALimitThatCannotFitIsRefusedAtOnce(t *testing.T) {
	for name, config := range map[string]transport.Config{
		"max_wait":         {Limits: limits(t, transport.LimitConfig{Rate: 1, Period: time.Minute})},
		"total_timeout":    {Limits: limits(t, transport.LimitConfig{Rate: 1, Period: time.Minute, MaxWait: time.Hour}), TotalTimeout: time.Minute},
		"max_elapsed_time": {Limits: limits(t, transport.LimitConfig{Rate: 1, Period: time.Minute, MaxWait: time.Hour}), Policies: tuned(t, "max_elapsed_time 1m")},
		"the second limit": {Limits: limits(t, transport.LimitConfig{Rate: 1, Period: time.Second, Keyed: true}, transport.LimitConfig{Rate: 1, Period: time.Minute})},
	} {
		bubble(t, name, func(t *testing.T) {
			config.Base = ok
			tr := build(t, config)
			call(t, tr, "GET")
			g := call(t, tr, "POST")
			assert.Equal(t, policy.Limited, g.Reason)
			assert.Equal(t, 429, g.status)
			assert.Equal(t, "62", g.header.Get("Retry-After"))
			assert.Contains(t, g.body, `"type":"limited"`)
			assert.Zero(t, g.took)
		})
	}
}

func TestAnAttemptThatReachesNobodyUsesNoneOfTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := new(switchable)
		tr := build(t, transport.Config{
			Base: upstream, Breaker: transport.NewBreaker(transport.BreakerConfig{}),
			Limits: limits(t, transport.LimitConfig{Rate: 3, Period: time.Minute, MaxWait: transport.None}),
		})
		upstream.become(ok)
		reasons := []policy.Reason{call(t, tr, "GET").Reason}
		upstream.become(until(5*time.Second, fail(errRefused), ok))
		for range 3 {
			reasons = append(reasons, call(t, tr, "GET").Reason)
		}
		assert.Equal(t, []policy.Reason{policy.Success, policy.Success, policy.Success, policy.Limited}, reasons)
	})
}

func TestOneKeysBacklogDoesNotHoldUpAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := build(t, transport.Config{Base: after(ms, ok), Limits: limits(t,
			transport.LimitConfig{Concurrency: 2}, transport.LimitConfig{Rate: 1, Period: time.Second, Keyed: true})})
		all := spaced(11, 10*ms, func(i int) got {
			return sendVia(tr, request(t.Context(), "GET", "http://"+host, nil), withKey([]string{"busy", "quiet"}[i/10]))
		})
		assert.Greater(t, all[9].took, 9*time.Second)
		assert.Equal(t, ms, all[10].took)
	})
}

func TestASlotIsHeldUntilTheResponseEnds(t *testing.T) {
	upgrade := func(*http.Request) (*http.Response, error) {
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, far) }()
		return response(101, near, -1), nil
	}
	for name, first := range map[string]answer{"a body": ok, "a tunnel": upgrade} {
		for how, end := range map[string]func(*http.Response, context.CancelFunc){
			"closed":    func(res *http.Response, _ context.CancelFunc) { _, _ = res.Body.Close(), res.Body.Close() },
			"forgotten": func(_ *http.Response, cancel context.CancelFunc) { cancel() },
		} {
			bubble(t, name+", "+how, func(t *testing.T) {
				tr := build(t, transport.Config{Base: play(first, after(time.Second, ok)), Limits: limits(t, oneAtOnce)})
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				res, err := tr.RoundTrip(request(ctx, "GET", "http://"+host, nil))
				require.NoError(t, err)
				defer res.Body.Close()
				if res.StatusCode == http.StatusSwitchingProtocols {
					_, err = res.Body.(io.ReadWriteCloser).Write([]byte("ping"))
					require.NoError(t, err)
				}
				time.AfterFunc(5*time.Second, func() { end(res, cancel) })
				all := spaced(2, ms, func(int) got { return call(t, tr, "GET") })
				assert.Equal(t, 6*time.Second, all[0].took)
				assert.Equal(t, 7*time.Second-ms, all[1].took, "it is given back only once")
			})
		}
	}
}

func TestNoSlotIsLost(t *testing.T) {
	panics := func(*http.Request) (*http.Response, error) { panic("boom") }
	for name, config := range map[string]transport.Config{
		"a retry":         {Base: play(unavailable, fail(errReset), ok)},
		"an error":        {Base: fail(errRefused)},
		"a timeout":       {Base: hang, AttemptTimeout: time.Second},
		"a hedge":         {Base: play(hang, ok), Hedge: transport.Hedge{Delay: ms}},
		"a panic":         {Base: answer(panics)},
		"a raced panic":   {Base: answer(panics), AttemptTimeout: time.Second},
		"a hook's panic":  {Base: unavailable, Hooks: transport.Hooks{Retry: func(transport.Retry) { panic("boom") }}},
		"a resume":        {Base: play(reply(200, "a", `ETag: "1"`).breakingAfterItsBody(), reply(200, "ab", `ETag: "1"`))},
		"a held response": {Base: play(reply(200, "a").breakingAfterItsBody(), ok), HoldResponse: 100},
	} {
		bubble(t, name, func(t *testing.T) {
			config.Limits = limits(t, transport.LimitConfig{Concurrency: 1 + int(config.Hedge.Delay/ms), MaxWait: transport.None})
			func() {
				defer func() { _ = recover() }()
				assert.NotEqual(t, policy.Limited, call(t, build(t, config), "GET").Reason)
			}()
			assert.Empty(t, config.Limits[0].Status())
		})
	}
}

func (a answer) breakingAfterItsBody() answer {
	return func(req *http.Request) (*http.Response, error) {
		res, err := a(req)
		res.ContentLength++
		res.Body = io.NopCloser(io.MultiReader(res.Body, iotest.ErrReader(errReset)))
		return res, err
	}
}

func TestARequestWhoseBodyBrokeWhileItWaitedGivesItsSlotBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream, limit := play(after(time.Second, ok)), limits(t, oneAtOnce)
		tr := build(t, transport.Config{Base: upstream, Limits: limit})
		route := transport.Route{Upstream: host, ReadAhead: func(*http.Request) bool { return true }}
		all := spaced(2, ms, func(i int) got {
			return sendVia(tr, request(t.Context(), "PUT", "http://"+host, []io.Reader{strings.NewReader("a"), iotest.ErrReader(errReset)}[i]), route)
		})
		assert.Equal(t, policy.Canceled, all[1].Reason)
		assert.Len(t, upstream.hits(), 1)
		assert.Zero(t, limit[0].Status()[0].InFlight)
	})
}

func TestAHedgeThatWouldHaveToWaitIsSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := call(t, build(t, transport.Config{Base: after(time.Second, ok), Limits: limits(t, oneAtOnce), Hedge: transport.Hedge{Delay: ms}}), "GET")
		assert.Equal(t, time.Second, g.took)
		assert.Zero(t, g.Hedges)
	})
}

func TestALimitGivenTwiceCountsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := limits(t, oneAtOnce)[0]
		assert.Zero(t, call(t, build(t, transport.Config{Base: ok, Limits: []*transport.Limit{limit, limit}}), "GET").took)
	})
}

func TestALimitMustLimitSomething(t *testing.T) {
	for _, c := range []transport.LimitConfig{{}, {Rate: 1}, {Period: time.Second, Concurrency: 1}, {Concurrency: -1}} {
		_, err := transport.NewLimit(c)
		assert.Error(t, err, c)
	}
	_, err := transport.New(transport.Config{Limits: []*transport.Limit{nil}})
	assert.Error(t, err)
}

func TestTransportsThatListTwoLimitsInOppositeOrdersDoNotDeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		both := limits(t, oneAtOnce, oneAtOnce)
		forward := build(t, transport.Config{Base: after(time.Second, ok), Limits: both})
		backward := build(t, transport.Config{Base: after(time.Second, ok), Limits: []*transport.Limit{both[1], both[0]}})
		for _, g := range spaced(3, ms, func(i int) got { return call(t, []*transport.Transport{forward, backward}[i%2], "GET") }) {
			assert.Equal(t, 200, g.status)
		}
	})
}

func TestARequestHoldsNoSlotWhileItWaitsForASlowRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		both := limits(t, oneAtOnce, transport.LimitConfig{Rate: 1, Period: 10 * time.Second})
		slow := build(t, transport.Config{Base: after(ms, ok), Limits: both})
		neighbour := build(t, transport.Config{Base: after(ms, ok), Limits: both[:1]})
		all := spaced(3, time.Second, func(i int) got { return call(t, []*transport.Transport{slow, neighbour}[i/2], "GET") })
		assert.Greater(t, all[1].took, 9*time.Second)
		assert.Equal(t, ms, all[2].took)
	})
}
