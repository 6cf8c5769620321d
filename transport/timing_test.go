package transport_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

func TestAttemptsFollowTheScheduleAndTheLastOutcomeIsHandedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := play(reply(429, "first"), fail(errReset), unavailable, unavailable, reply(504, "last", "X-Last: yes"))
		g := call(t, build(t, transport.Config{Base: upstream, Policies: tuned(t, "max_attempts 5", "initial_delay 1s")}), "GET")

		assert.Equal(t, []time.Duration{0, 1000 * ms, 3000 * ms, 7000 * ms, 15000 * ms}, upstream.hits())
		assert.Equal(t, 15*time.Second, g.took)
		assert.Equal(t, 15*time.Second, g.Waited)
		assert.Equal(t, policy.AttemptsExhausted, g.Reason)
		assert.Equal(t, []string{"last", "yes"}, []string{g.body, g.header.Get("X-Last")})
	})
}

func TestAnEarlierResponseNeverStandsInForALaterError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := call(t, build(t, transport.Config{Base: play(reply(429, ""), fail(errReset))}), "GET")
		assert.Same(t, errReset, g.err)
	})
}

func TestAWaitThatWouldNotFitIsNotSlept(t *testing.T) {
	for name, config := range map[string]transport.Config{
		"max_elapsed_time": {Policies: tuned(t, "max_attempts unlimited", "initial_delay 1s", "max_elapsed_time 6s")},
		"total_timeout":    {Policies: tuned(t, "max_attempts 9", "initial_delay 1s"), TotalTimeout: 6 * time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			config.Base = unavailable
			g := call(t, build(t, config), "GET")
			assert.Equal(t, policy.TimeExhausted, g.Reason)
			assert.Equal(t, 3*time.Second, g.took)
			assert.Equal(t, "down", g.body)
		})
	}
}

func TestMaxElapsedTimeLetsAnAttemptFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := build(t, transport.Config{Base: play(unavailable, after(time.Minute, ok)), Policies: tuned(t, "max_elapsed_time 1s")})
		assert.Equal(t, "ok", call(t, tr, "GET").body)
	})
}

func TestAttemptTimeoutRetriesOnlyWhatIsSafe(t *testing.T) {
	for method, want := range map[string][]time.Duration{"GET": {0, 1100 * ms}, "POST": {0}} {
		bubble(t, method, func(t *testing.T) {
			upstream := play(hang, ok)
			g := call(t, build(t, transport.Config{Base: upstream, AttemptTimeout: time.Second}), method)
			assert.Equal(t, want, upstream.hits())
			assert.Equal(t, policy.KindTimeout, g.Failure.Kind)
		})
	}
}

func TestTotalTimeoutEndsAnAttemptThatIgnoresItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late, writer := io.Pipe()
		deaf := func(*http.Request) (*http.Response, error) {
			time.Sleep(time.Minute)
			return response(200, late, -1), nil
		}
		g := call(t, build(t, transport.Config{Base: answer(play(unavailable, deaf).RoundTrip), TotalTimeout: 2 * time.Second}), "GET")
		assert.Equal(t, 2*time.Second, g.took)
		assert.Equal(t, policy.TimeExhausted, g.Reason)
		timeout, direct := g.err.(net.Error) //nolint:errorlint // Caddy does not unwrap
		assert.True(t, direct && timeout.Timeout())

		_, err := writer.Write([]byte("x"))
		assert.ErrorIs(t, err, io.ErrClosedPipe, "the late response is closed")
	})
}

func TestNoClockTouchesAResponseThatWasHandedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := func(req *http.Request) (*http.Response, error) {
			body, w := io.Pipe()
			time.AfterFunc(time.Hour, func() {
				_, _ = io.WriteString(w, "at last")
				w.CloseWithError(req.Context().Err())
			})
			return response(200, body, -1), nil
		}
		g := call(t, build(t, transport.Config{
			Base: answer(slow), AttemptTimeout: time.Second, TotalTimeout: time.Second, Policies: tuned(t, "max_elapsed_time 1s"),
		}), "GET")
		require.NoError(t, g.err)
		assert.Equal(t, "at last", g.body)
	})
}

func TestAClientThatLeavesEndsTheRequestAtOnce(t *testing.T) {
	for name, first := range map[string]answer{"in a wait": unavailable, "in an attempt": hang} {
		bubble(t, name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(10*ms, cancel)
			upstream := play(first)
			g := send(build(t, transport.Config{Base: upstream}), request(ctx, "GET", "http://"+host, nil))
			assert.Equal(t, policy.Canceled, g.Reason)
			assert.Equal(t, 10*ms, g.took)
			assert.Len(t, upstream.hits(), 1)
			assert.ErrorIs(t, g.err, context.Canceled)
		})
	}
}

func TestAHintDelaysTheRetryOrStopsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var retries []transport.Retry
		upstream := play(reply(429, "", "Retry-After: 10"), reply(429, "go away", "Retry-After: 31"))
		g := call(t, build(t, transport.Config{
			Base: upstream, Hooks: transport.Hooks{Retry: func(r transport.Retry) { retries = append(retries, r) }},
		}), "GET")

		require.Len(t, retries, 1)
		assert.True(t, retries[0].Hinted)
		assert.Equal(t, retries[0].Wait, g.took)
		assert.InDelta(t, 10500*ms, g.took, float64(500*ms))
		assert.Equal(t, policy.RetryAfterTooLong, g.Reason)
		assert.Equal(t, "go away", g.body)
	})
}

func TestAnEndlessErrorBodyDoesNotDelayTheRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalled := func(*http.Request) (*http.Response, error) {
			body, _ := io.Pipe()
			res := response(503, body, -1)
			res.ProtoMajor = 1
			return res, nil
		}
		upstream := play(stalled, ok)
		call(t, build(t, transport.Config{Base: upstream}), "GET")
		assert.Equal(t, []time.Duration{0, 100 * ms}, upstream.hits())
	})
}

// connecting fires the trace events of a transport that asks for a connection, and may get it.
func connecting(succeeds bool, then answer) answer {
	return func(req *http.Request) (*http.Response, error) {
		trace := httptrace.ContextClientTrace(req.Context())
		if trace.GetConn(host); succeeds {
			trace.GotConn(httptrace.GotConnInfo{})
		}
		return then(req)
	}
}

func TestAPostThatTimesOutIsRepeatedOnlyIfItNeverHadAConnection(t *testing.T) {
	late := func(req *http.Request) (*http.Response, error) {
		<-req.Context().Done()
		return connecting(true, fail(errReset))(req)
	}
	deaf := func(*http.Request) (*http.Response, error) { time.Sleep(time.Minute); return nil, errReset }
	for name, c := range map[string]struct {
		first answer
		want  policy.Reason
	}{
		"still dialing":             {connecting(false, hang), policy.Success},
		"connected":                 {connecting(true, hang), policy.NotIdempotent},
		"connected at the last":     {connecting(false, late), policy.NotIdempotent},
		"dialing, and will not end": {connecting(false, deaf), policy.NotIdempotent},
	} {
		bubble(t, name, func(t *testing.T) {
			assert.Equal(t, c.want, call(t, build(t, transport.Config{Base: answer(play(c.first, ok).RoundTrip), AttemptTimeout: time.Second}), "POST").Reason)
			time.Sleep(time.Minute)
		})
	}
}

func TestAttemptTimeoutStopsWhileTheClientIsSlow(t *testing.T) {
	for name, c := range map[string]struct {
		then answer
		took time.Duration
	}{"a healthy upstream": {ok, time.Minute}, "a hung one": {hang, time.Minute + time.Second}} {
		bubble(t, name, func(t *testing.T) {
			body, client := io.Pipe()
			time.AfterFunc(time.Minute, func() { _ = client.Close() })
			tr := build(t, transport.Config{Base: reading(1, c.then), AttemptTimeout: time.Second})
			assert.Equal(t, c.took, send(tr, request(t.Context(), "POST", "http://"+host, body)).took)
		})
	}
}

func TestAStopEndsEveryWait(t *testing.T) {
	for name, c := range map[string]struct {
		base answer
		want string
	}{
		"in backoff":     {reply(503, "down", "Retry-After: 20"), `"type":"stopping"`},
		"in an attempt":  {after(2*time.Second, unavailable), "down"},
		"in a cool-down": {nil, `"type":"stopping"`},
	} {
		bubble(t, name, func(t *testing.T) {
			config := transport.Config{Base: c.base}
			if c.base == nil {
				config.Cooldown = transport.NewCooldown(transport.CooldownConfig{})
				config.Cooldown.Adopt(host, "", time.Now().Add(20*time.Second))
			}
			stopping, stop := context.WithTimeout(t.Context(), time.Second)
			defer stop()
			route := transport.Route{Upstream: host}
			route.Proxied.Stopping = stopping
			g := sendVia(build(t, config), request(t.Context(), "GET", "http://"+host, nil), route)
			assert.Equal(t, policy.Stopping, g.Reason)
			assert.Equal(t, 503, g.status)
			assert.Contains(t, g.body, c.want)
			assert.LessOrEqual(t, g.took, 2*time.Second)
		})
	}
}
