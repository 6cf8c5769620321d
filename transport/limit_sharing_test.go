package transport_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

func perSecond(rate int) transport.LimitConfig {
	return transport.LimitConfig{Rate: rate, Period: time.Second}
}

func keyed(c transport.LimitConfig) transport.LimitConfig {
	c.Keyed = true
	return c
}

// callAs sends a request whose limits have these keys.
func callAs(t *testing.T, tr *transport.Transport, keys ...string) got {
	t.Helper()
	route := transport.Route{Upstream: host}
	route.Proxied.LimitKeys = keys
	return sendVia(tr, request(t.Context(), "GET", "http://"+host, nil), route)
}

func longest(all []got) time.Duration {
	return slices.MaxFunc(all, func(a, b got) int { return int(a.took - b.took) }).took
}

func TestABacklogAtItsOwnLimitBlocksNoneThatItShares(t *testing.T) {
	const latency = 100 * ms
	for name, c := range map[string]struct {
		shared, own transport.LimitConfig
		backlog     int
		drained     time.Duration
	}{
		"two rates":           {perSecond(12), perSecond(5), 100, 20200 * ms},
		"two slots":           {transport.LimitConfig{Concurrency: 3}, transport.LimitConfig{Concurrency: 2}, 200, 10 * time.Second},
		"a rate and a slot":   {perSecond(16), oneAtOnce, 100, 10 * time.Second},
		"a key and its route": {keyed(perSecond(12)), perSecond(5), 100, 20200 * ms},
	} {
		bubble(t, name, func(t *testing.T) {
			both := limits(t, c.shared, c.own)
			batch := build(t, transport.Config{Base: after(latency, ok), Limits: both})
			others := build(t, transport.Config{Base: after(latency, ok), Limits: both[:1]})
			var group sync.WaitGroup
			group.Go(func() {
				assert.LessOrEqual(t, longest(spaced(c.backlog, time.Microsecond, func(int) got { return callAs(t, batch, "k") })), c.drained)
			})
			time.Sleep(time.Second / 2)
			assert.Equal(t, latency, longest(spaced(20, 400*ms, func(int) got { return callAs(t, others, "k") })))
			group.Wait()
		})
	}
}

func TestAUsersBacklogBlocksNeitherItsTeamNorAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		team := keyed(perSecond(10))
		team.MaxWait = 3 * time.Second
		tr := build(t, transport.Config{Base: ok, Limits: limits(t, team, keyed(perSecond(2)), perSecond(20))})
		var group sync.WaitGroup
		group.Go(func() { spaced(300, 10*ms, func(int) got { return callAs(t, tr, "red", "greedy") }) })
		time.Sleep(time.Second / 2)
		for _, g := range spaced(20, 300*ms, func(i int) got { return callAs(t, tr, []string{"red", "blue"}[i%2], fmt.Sprint(i)) }) {
			assert.Equal(t, policy.Success, g.Reason)
			assert.Zero(t, g.took)
		}
		group.Wait()
	})
}

func TestAKeysBacklogDoesNotFillTheQueueOfALimitForAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		team, all := keyed(perSecond(5)), perSecond(10)
		team.MaxWait, all.MaxWait = time.Hour, 3*time.Second
		tr := build(t, transport.Config{Base: ok, Limits: limits(t, team, all)})
		spaced(10, 0, func(i int) got { return callAs(t, tr, fmt.Sprint(i)) })
		got := spaced(101, ms, func(i int) got { return callAs(t, tr, []string{"greedy", "quiet"}[i/100]) })
		assert.Equal(t, policy.Success, got[99].Reason)
		assert.Equal(t, policy.Success, got[100].Reason)
		assert.Less(t, got[100].took, time.Second)
	})
}

func TestARequestThatNeedsTwoFullLimitsIsNotStarved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		both := limits(t, oneAtOnce, oneAtOnce)
		var done atomic.Bool
		var group sync.WaitGroup
		for i := range 4 {
			tr := build(t, transport.Config{Base: after(time.Duration(100+i%2*37)*ms, ok), Limits: both[i%2 : i%2+1]})
			group.Go(func() {
				for !done.Load() {
					call(t, tr, "GET")
				}
			})
		}
		time.Sleep(time.Second + ms)
		g := call(t, build(t, transport.Config{Base: ok, Limits: both}), "GET")
		done.Store(true)
		assert.Equal(t, policy.Success, g.Reason)
		assert.Less(t, g.took, 600*ms)
		group.Wait()
	})
}

func TestAKeyThatFillsItsLimitOnOneRouteHoldsNoSlotOfAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		both := limits(t, keyed(perSecond(5)), oneAtOnce)
		narrow := build(t, transport.Config{Base: after(50*ms, ok), Limits: both})
		wide := build(t, transport.Config{Base: ok, Limits: both[:1]})
		var group sync.WaitGroup
		group.Go(func() {
			spaced(100, ms, func(i int) got { return callAs(t, []*transport.Transport{narrow, wide}[i%2], "greedy") })
		})
		assert.LessOrEqual(t, longest(spaced(30, 330*ms, func(int) got { return callAs(t, narrow, "quiet") })), 300*ms)
		group.Wait()
	})
}

func TestARushAtASharedLimitDoesNotMakeABacklogBlockIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		both := limits(t, transport.LimitConfig{Concurrency: 3, MaxWait: time.Hour}, transport.LimitConfig{Concurrency: 1, MaxWait: time.Hour})
		batch := build(t, transport.Config{Base: after(time.Second, ok), Limits: both})
		others := build(t, transport.Config{Base: after(70*ms, ok), Limits: both[:1]})
		var group sync.WaitGroup
		group.Go(func() { spaced(20, ms, func(int) got { return call(t, batch, "GET") }) })
		time.Sleep(time.Second / 2)
		assert.LessOrEqual(t, longest(spaced(100, ms, func(int) got { return call(t, others, "GET") })), 50*70*ms, "they have two slots throughout")
		group.Wait()
	})
}

func TestLimitsThatAreSharedInAnyWayHoldAndServeAll(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		configs := rapid.SliceOfN(rapid.Custom(func(rt *rapid.T) transport.LimitConfig {
			return transport.LimitConfig{Rate: rapid.IntRange(1, 9).Draw(rt, "rate"), Period: time.Second, Concurrency: rapid.IntRange(0, 3).Draw(rt, "slots"), MaxWait: time.Hour}
		}), 4, 4).Draw(rt, "limits")
		sets := rapid.SliceOfN(rapid.IntRange(1, 15), 40, 40).Draw(rt, "the limits of each request, as bits")
		gap := time.Duration(rapid.IntRange(0, 200).Draw(rt, "gap")) * ms
		const latency = 170 * ms
		sent := make([]time.Duration, len(sets))
		synctest.Test(t, func(t *testing.T) {
			all, began := limits(t, configs...), time.Now()
			spaced(len(sets), gap, func(i int) got {
				var own []*transport.Limit
				for bit, limit := range all {
					if sets[i]>>bit&1 == 1 {
						own = append(own, limit)
					}
				}
				g := call(t, build(t, transport.Config{Base: after(latency, ok), Limits: own}), "GET")
				assert.Equal(t, policy.Success, g.Reason)
				sent[i] = time.Since(began) - latency
				return g
			})
			time.Sleep(time.Minute)
			for _, limit := range all {
				assert.Empty(t, limit.Status())
			}
		})
		for bit, c := range configs {
			var hits []time.Duration
			for i, at := range sent {
				if sets[i]>>bit&1 == 1 {
					hits = append(hits, at)
				}
			}
			slices.Sort(hits)
			for i, at := range hits {
				require.True(rt, i < c.Rate || at-hits[i-c.Rate] >= c.Period, "the rate")
				require.True(rt, c.Concurrency == 0 || i < c.Concurrency || at-hits[i-c.Concurrency] >= latency, "the slots")
			}
		}
	})
}
