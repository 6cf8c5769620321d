package transport_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

// switchable is an upstream that can change how it answers.
type switchable struct{ now atomic.Pointer[answer] }

func (s *switchable) become(a answer) { s.now.Store(&a) }

func (s *switchable) RoundTrip(req *http.Request) (*http.Response, error) {
	return s.now.Load().RoundTrip(req)
}

// until answers in one way for a time, and then in another.
func until(d time.Duration, first, then answer) answer {
	end := time.Now().Add(d)
	return func(req *http.Request) (*http.Response, error) {
		if time.Now().Before(end) {
			return first(req)
		}
		return then(req)
	}
}

func inSeconds(times []time.Duration) (seconds []float64) {
	for _, d := range times {
		seconds = append(seconds, d.Seconds())
	}
	return seconds
}

// spaced makes n calls, each a gap after the last has begun.
func spaced(n int, gap time.Duration, call func(i int) got) []got {
	all := make([]got, n)
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { all[i] = call(i) })
		time.Sleep(gap)
	}
	group.Wait()
	return all
}

// opened returns a transport whose breaker five POSTs have just opened.
func opened(t *testing.T, config transport.Config, maxWait time.Duration) *transport.Transport {
	t.Helper()
	config.Breaker = transport.NewBreaker(transport.BreakerConfig{MaxWait: maxWait})
	tr := build(t, config)
	for range 5 {
		require.Empty(t, config.Breaker.Status())
		require.Equal(t, policy.NotIdempotent, call(t, tr, "POST").Reason)
	}
	require.Equal(t, load.Open, config.Breaker.Status()[0].State)
	return tr
}

func breaking(t *testing.T, base http.RoundTripper, settings ...string) (*transport.Transport, *transport.Breaker) {
	t.Helper()
	breaker := transport.NewBreaker(transport.BreakerConfig{})
	return build(t, transport.Config{Base: base, Breaker: breaker, Policies: tuned(t, settings...)}), breaker
}

func TestProbesGoOneAtATimeAtGapsThatGrow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := play(unavailable)
		tr := opened(t, transport.Config{Base: upstream}, 2*time.Second)
		for _, g := range spaced(100, 0, func(int) got { return call(t, tr, "GET") }) {
			assert.Equal(t, policy.BreakerOpen, g.Reason)
			assert.Equal(t, 503, g.status)
			if g.body != "down" { // the last probe keeps its answer, since its retry could not go in time
				assert.Equal(t, "1", g.header.Get("Retry-After"))
				assert.JSONEq(t, `{"error":{"type":"breaker_open","message":"The upstream is down. Try again later."}}`, g.body)
				assert.InDelta(t, 2, g.took.Seconds(), 0.11)
			}
		}
		assert.InDeltaSlice(t, []float64{.005, .015, .035, .075, .155, .315, .635, 1.135, 1.635}, inSeconds(upstream.hits()[5:]), 1e-6)
	})
}

func TestWaitersGoInARampAndInOrderOfArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := play(until(time.Second, unavailable, after(100*ms, ok)))
		tr := opened(t, transport.Config{Base: upstream}, 0)
		all := spaced(63, ms, func(int) got { return call(t, tr, "GET") })
		var rounds []int
		for i, hit := range upstream.hits() {
			if hit >= time.Second && hit != upstream.hits()[i-1] {
				rounds = append(rounds, 0)
			}
			if hit >= time.Second {
				rounds[len(rounds)-1]++
			}
		}
		assert.Equal(t, []int{1, 2, 4, 8, 16, 32}, rounds)
		assert.Less(t, all[1].took+300*ms, all[62].took)
	})
}

func TestSlowAnswersDoNotKeepTheBreakerOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := opened(t, transport.Config{Base: until(ms, unavailable, after(time.Minute, ok))}, 0)
		assert.Equal(t, 500, crowd(t, tr, 500, 500))
	})
}

func TestAProbeIsARequestThatCanAffordToFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := opened(t, transport.Config{Base: until(time.Second, unavailable, ok)}, 0)
		for i, g := range spaced(40, 100*time.Microsecond, func(i int) got { return call(t, tr, []string{"POST", "GET"}[i/20]) }) {
			assert.Equal(t, 200, g.status, i)
		}
	})
}

func TestARefusedProbeCostsNoAttemptAndHeldRetriesNoBudget(t *testing.T) {
	for _, attempts := range []int{2, 3, 6} {
		bubble(t, fmt.Sprint("a lone POST with ", attempts), func(t *testing.T) {
			tr, _ := breaking(t, until(5*time.Second, fail(errRefused), echo), fmt.Sprint("max_attempts ", attempts))
			assert.Equal(t, "payment", send(tr, request(t.Context(), "POST", "http://"+host, strings.NewReader("payment"))).body)
		})
	}
	bubble(t, "budget", func(t *testing.T) {
		budget := transport.NewBudget(transport.BudgetConfig{Burst: 4, PerSecond: transport.None})
		tr := build(t, transport.Config{Base: until(time.Second, after(ms, unavailable), ok), Budget: budget, Breaker: transport.NewBreaker(transport.BreakerConfig{})})
		for _, g := range spaced(100, time.Microsecond, func(int) got { return call(t, tr, "GET") }) {
			assert.Equal(t, 200, g.status)
		}
	})
}

func TestRefusedProbesEndWithMaxWait(t *testing.T) {
	for _, delay := range []string{"0s", "100ms", "3s"} {
		bubble(t, delay, func(t *testing.T) {
			tr, _ := breaking(t, fail(errRefused), "initial_delay "+delay, "backoff_strategy constant")
			g := call(t, tr, "POST")
			assert.Equal(t, policy.BreakerOpen, g.Reason)
			assert.Equal(t, 503, g.status)
			assert.Less(t, g.took, 20*time.Second)
		})
	}
}

func TestRefusedProbesEndWithMaxWaitEvenIfTheNextIsAlwaysDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, _ := breaking(t, fail(errRefused), "initial_delay 3s", "backoff_strategy constant")
		slowLookUp := func(*http.Request, *http.Response) []string {
			time.Sleep(time.Second)
			return nil
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		g := sendVia(tr, request(ctx, "POST", "http://"+host, nil), transport.Route{Upstream: host, Alternatives: slowLookUp})
		assert.Equal(t, policy.BreakerOpen, g.Reason)
		assert.Less(t, g.took, 30*time.Second)
	})
}

func TestWithNoWaitTheBreakerRefusesAtOnceAndStillProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := opened(t, transport.Config{Base: until(ms, unavailable, ok)}, transport.None)
		g := call(t, tr, "GET")
		assert.Equal(t, policy.BreakerOpen, g.Reason)
		assert.Zero(t, g.took+time.Duration(g.Attempts))
		time.Sleep(5 * ms)
		assert.Equal(t, 50, crowd(t, tr, 1, 50))
	})
}

func TestWhatDoesNotOpenTheBreaker(t *testing.T) {
	for name, base := range map[string]answer{
		"a 429": reply(429, ""), "a status that no policy retries": reply(500, ""), "scattered failures": flaky(0.5),
		"a dead path": func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/dead" {
				return unavailable(req)
			}
			return ok(req)
		},
	} {
		bubble(t, name, func(t *testing.T) {
			tr, breaker := breaking(t, base, "max_attempts 1")
			for i := range 2000 {
				send(tr, request(t.Context(), "GET", "http://"+host+[]string{"/", "/dead"}[min(i%50, 1)], nil))
				if i > 50 || name == "a dead path" {
					require.Empty(t, breaker.Status(), i)
				}
			}
		})
	}
	bubble(t, "quick failures among slow successes", func(t *testing.T) {
		tr, breaker := breaking(t, play(slices.Repeat([]answer{after(time.Second, ok), unavailable}, 100)...), "max_attempts 1")
		time.AfterFunc(500*ms, func() { assert.Empty(t, breaker.Status()) })
		spaced(200, ms, func(int) got { return call(t, tr, "GET") })
	})
}

func TestAPathThatDiesGetsNoOtherRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dying := until(time.Second, ok, unavailable)
		tr := build(t, transport.Config{
			Breaker: transport.NewBreaker(transport.BreakerConfig{MaxWait: transport.None}), Policies: tuned(t, "max_attempts 6", "initial_delay 5ms"),
			Base: answer(func(req *http.Request) (*http.Response, error) {
				if req.URL.Path == "/dies" {
					return dying(req)
				}
				return ok(req)
			}),
		})
		for i := range 100 {
			send(tr, request(t.Context(), "GET", "http://"+host+"/dies", nil))
			require.Equal(t, 200, send(tr, request(t.Context(), "GET", "http://"+host+"/lives", nil)).status, i)
			time.Sleep(100 * ms)
		}
	})
}

func TestAnOldSuccessDoesNotCloseTheBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, breaker := breaking(t, play(after(time.Second, ok), unavailable))
		spaced(8, ms, func(int) got { return call(t, tr, "POST") })
		assert.Equal(t, load.Open, breaker.Status()[0].State)
		time.Sleep(time.Minute)
		assert.Empty(t, breaker.Status(), "with no traffic, it lapses")
	})
}

func TestAProbeThatIsAbandonedMakesWayForTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := opened(t, transport.Config{Base: until(ms, unavailable, until(50*ms, hang, ok))}, 0)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(100*ms, cancel)
		all := spaced(2, ms, func(i int) got {
			return send(tr, request([]context.Context{ctx, t.Context()}[i], "GET", "http://"+host, nil))
		})
		assert.Equal(t, policy.Canceled, all[0].Reason)
		assert.Equal(t, 104*ms, all[1].took)
	})
}

func TestAProbeIsHeldForAllOfMaxWaitWhateverItsJitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := build(t, transport.Config{
			Base: fail(errRefused), Breaker: transport.NewBreaker(transport.BreakerConfig{}), Policies: tuned(t, "initial_delay 500ms", "random_jitter full"),
		})
		g := call(t, tr, "PUT")
		assert.Equal(t, policy.BreakerOpen, g.Reason)
		assert.GreaterOrEqual(t, g.took, 9500*ms)
	})
}
