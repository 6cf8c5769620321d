package transport_test

import (
	"math/rand/v2"
	"net/http/httptrace"
	"net/textproto"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

var hedgeSoon = transport.Hedge{Delay: 30 * ms}

func TestAHedgeOvertakesASlowAttemptAndCancelsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := play(hang, after(5*ms, ok))
		g := call(t, build(t, transport.Config{Base: upstream, Hedge: hedgeSoon}), "GET")
		assert.Equal(t, 35*ms, g.took)
		assert.True(t, g.HedgeWon)
		assert.Equal(t, [3]int{2, 1, 0}, [3]int{g.Attempts, g.Hedges, g.Retries})
		assert.Error(t, upstream.requests[0].Context().Err())
	})
}

func TestAHedgeThatFailsLeavesTheFirstAttemptRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hedge := transport.Hedge{Delay: ms, Methods: []string{"PUT"}}
		g := call(t, build(t, transport.Config{Base: play(after(time.Second, ok), reply(409, "")), Hedge: hedge}), "PUT")
		assert.Equal(t, "ok", g.body)
		assert.False(t, g.HedgeWon)
	})
}

func TestHedgesCountAsAttempts(t *testing.T) {
	for attempts, want := range map[string]int{"1": 1, "2": 2, "3": 3, "5": 5} {
		bubble(t, attempts, func(t *testing.T) {
			upstream := play(after(time.Second, unavailable))
			g := call(t, build(t, transport.Config{Base: upstream, Hedge: hedgeSoon, Policies: tuned(t, "max_attempts "+attempts)}), "GET")
			assert.Len(t, upstream.hits(), want)
			assert.Equal(t, policy.AttemptsExhausted, g.Reason)
		})
	}
}

func TestOnlyWhatIsNamedAndSafeIsHedged(t *testing.T) {
	for name, c := range map[string]struct {
		method, header string
		hedges         int
	}{
		"GET":                  {"GET", "Accept", 1},
		"a WebSocket":          {"GET", "Upgrade", 0},
		"DELETE, not named":    {"DELETE", "Accept", 0},
		"POST, named":          {"POST", "Accept", 0},
		"POST, named, and key": {"POST", "Idempotency-Key", 1},
	} {
		bubble(t, name, func(t *testing.T) {
			tr := build(t, transport.Config{Base: after(time.Second, ok), Hedge: transport.Hedge{Delay: ms, Methods: []string{"post"}}})
			req := request(t.Context(), c.method, "http://"+host, nil)
			req.Header.Set(c.header, "x")
			assert.Equal(t, c.hedges, send(tr, req).Hedges)
		})
	}
}

func TestAHedgeHasTheWholeBodyToItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		data := noise(4, 100_000)
		tr := build(t, transport.Config{Base: play(reading(5000, hang), echo), Hedge: hedgeSoon})
		assert.True(t, send(tr, request(t.Context(), "QUERY", "http://"+host, strings.NewReader(data))).body == data)
	})
}

func TestHedgingCutsASlowTailForFewExtraHits(t *testing.T) {
	for name, hedge := range map[string]transport.Hedge{"fixed": hedgeSoon, "p95": {Percentile: 95}} {
		bubble(t, name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(3, 4))
			answers := make([]answer, 4000)
			for i := range answers {
				answers[i] = after(5*ms+time.Duration(random.Int64N(int64(10*ms))), ok)
				if random.Float64() < 0.03 {
					answers[i] = after(time.Second, ok)
				}
			}
			upstream := play(answers...)
			tr := build(t, transport.Config{Base: upstream, Hedge: hedge})
			var times []time.Duration
			for range 3000 {
				times = append(times, call(t, tr, "GET").took)
				synctest.Wait()
			}
			slices.Sort(times)
			assert.Less(t, times[2970], 50*ms)
			assert.Less(t, len(upstream.hits()), 3300)
		})
	}
}

func TestAnUpstreamThatIsSlowForAllGetsATenthMoreAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := play(after(time.Minute, ok)) // longer than the delay ever grows
		crowd(t, build(t, transport.Config{Base: upstream, Hedge: hedgeSoon}), 50, 2000)
		assert.LessOrEqual(t, len(upstream.hits()), 2220)
	})
}

func TestHedgesStopWhereTheyLoseAndComeBackWhereTheyWin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := new(switchable)
		tr := build(t, transport.Config{Base: upstream, Hedge: hedgeSoon})
		hedges := func(requests int) (n int) {
			for range requests {
				n += call(t, tr, "GET").Hedges
			}
			return n
		}
		upstream.become(after(100*ms, ok))
		assert.Equal(t, 6+4, hedges(1000), "until the delay has passed 100 ms, and then one in 250")

		var took []time.Duration
		for range 3 {
			upstream.become(play(hang, ok).RoundTrip)
			took = append(took, call(t, tr, "GET").took.Round(10*ms))
		}
		assert.Equal(t, []time.Duration{120 * ms, 60 * ms, 30 * ms}, took, "each win halves the delay")
	})
}

func TestNoHedgeGoesToAnUpstreamInTrouble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cooldown := transport.NewCooldown(transport.CooldownConfig{})
		cooldown.Adopt(host, "", time.Now().Add(time.Second))
		for name, config := range map[string]transport.Config{
			"no budget": {Budget: transport.NewBudget(transport.BudgetConfig{Burst: 0.5})},
			"cool-down": {Cooldown: cooldown},
		} {
			config.Base, config.Hedge = after(100*ms, ok), hedgeSoon
			assert.Zero(t, call(t, build(t, config), "GET").Hedges, name)
		}
	})
}

func TestAnAttemptThatLostSendsTheCallerNoMoreInterimResponses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var interim []int
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			Got1xxResponse: func(code int, _ textproto.MIMEHeader) error { interim = append(interim, code); return nil },
		})
		upstream := play(hang, ok)
		send(build(t, transport.Config{Base: upstream, Hedge: hedgeSoon}), request(ctx, "GET", "http://"+host, nil))
		assert.Error(t, httptrace.ContextClientTrace(upstream.requests[0].Context()).Got1xxResponse(103, nil))
		assert.Empty(t, interim)
	})
}

func TestWhatTheAttemptThatFailedFirstWasToldStillHolds(t *testing.T) {
	hedged := func(t *testing.T, second answer) (*script, got) {
		upstream := play(after(time.Second, unavailable), second, ok)
		return upstream, call(t, build(t, transport.Config{Base: upstream, Hedge: transport.Hedge{Delay: ms, Methods: []string{"PUT"}}}), "PUT")
	}
	bubble(t, "not to retry", func(t *testing.T) {
		_, g := hedged(t, reply(503, "", "X-Should-Retry: false"))
		assert.Equal(t, policy.Denied, g.Reason)
	})
	bubble(t, "to wait", func(t *testing.T) {
		upstream, _ := hedged(t, reply(429, "", "Retry-After: 10"))
		assert.GreaterOrEqual(t, upstream.hits()[2], 10*time.Second)
	})
}

func TestWithoutSideEffectsAFinalAnswerWinsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := call(t, build(t, transport.Config{Base: play(hang, after(10*ms, reply(404, ""))), Hedge: hedgeSoon}), "GET")
		assert.Equal(t, 404, g.status)
		assert.Equal(t, 40*ms, g.took)
	})
}

func TestARequestThatADenyWouldMatchAfterATimeoutIsNotHedged(t *testing.T) {
	for name, c := range map[string]struct {
		deny   policy.Policy
		hedges int
	}{
		"by its path":      {policy.Policy{Rule: "input.request.path == '/export'"}, 0},
		"by the kind":      {policy.Policy{Errors: []policy.Kind{policy.KindTimeout}}, 0},
		"only by a status": {policy.Policy{Status: []policy.StatusRange{{Low: 503, High: 503}}}, 1},
	} {
		bubble(t, name, func(t *testing.T) {
			c.deny.Name, c.deny.Deny = "never", true
			tr := build(t, transport.Config{Base: after(time.Second, ok), Hedge: hedgeSoon, Policies: policies(t, policy.Config{Policies: []policy.Policy{c.deny}})})
			assert.Equal(t, c.hedges, send(tr, request(t.Context(), "GET", "http://"+host+"/export", nil)).Hedges)
		})
	}
}
