package transport_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/table"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

// diary notes what the controls say.
type diary struct {
	mu      sync.Mutex
	entries []string
}

func (d *diary) note(entry string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.entries = append(d.entries, entry)
}

func (d *diary) ControlChanged(c load.Change) {
	d.note(fmt.Sprint(c.Control, " ", cmp.Or(c.To, "calm")))
}
func (d *diary) TableFull(c load.Control) { d.note(fmt.Sprint(c, " full")) }

func (d *diary) SharingChanged(_ string, parts int, err error) { d.note(fmt.Sprint(parts, " ", err)) }

func TestEachChangeOfStateIsToldEvenIfNoRequestFollows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		said := new(diary)
		hooks := transport.Hooks{Controls: said}
		crowd(t, opened(t, transport.Config{Base: until(ms, unavailable, after(ms, ok)), Hooks: hooks}, 0), 10, 10)
		crowd(t, build(t, transport.Config{Base: after(ms, ok), Limits: limits(t, oneAtOnce), Hooks: hooks}), 10, 10)
		time.Sleep(time.Minute)
		cooldown := transport.NewCooldown(transport.CooldownConfig{})
		call(t, build(t, transport.Config{Base: reply(429, "", "Retry-After: 40"), Cooldown: cooldown, Hooks: hooks}), "GET")
		time.Sleep(time.Minute)
		synctest.Wait()
		assert.Equal(t, []string{
			"breaker open", "breaker recovering", "breaker calm", "limit holding", "limit calm", "cooldown paused", "cooldown pacing", "cooldown calm",
		}, said.entries)
	})
}

func TestKeysBeyondTheTableShareOneLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		said := new(diary)
		tr := build(t, transport.Config{
			Base: ok, Hooks: transport.Hooks{Controls: said}, Limits: limits(t, transport.LimitConfig{Rate: 1, Period: time.Hour, Keyed: true}),
		})
		status := func(key int) int {
			return sendVia(tr, request(t.Context(), "GET", "http://"+host, nil), withKey(fmt.Sprint(key))).status
		}
		for key := range table.Capacity + 1 {
			assert.Equal(t, 200, status(key))
		}
		assert.Equal(t, 429, status(-1))
		assert.Equal(t, 429, status(0))
		assert.Contains(t, said.entries, "limit full")
		time.Sleep(2 * time.Hour)
		assert.Equal(t, 400, status(-1)+status(-2), "idle keys make room")
	})
}

func TestABacklogAtALimitStaysUnsentWhenTheBreakerOpens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := play(until(2*time.Second, after(10*ms, unavailable), after(10*ms, ok)))
		tr := build(t, transport.Config{Base: upstream, Breaker: transport.NewBreaker(transport.BreakerConfig{}), Limits: limits(t, transport.LimitConfig{Concurrency: 2})})
		assert.Equal(t, 200, crowd(t, tr, 200, 200))
		assert.Less(t, len(upstream.hits()), 220)
	})
}

func TestWaitersMoveToAnUpstreamThatComesFree(t *testing.T) {
	for name, c := range map[string]struct {
		limit transport.LimitConfig
		want  time.Duration
	}{
		"a slot":   {oneAtOnce, 20 * 10 * ms},
		"a window": {transport.LimitConfig{Rate: 10, Period: 100 * ms}, 115 * ms},
	} {
		bubble(t, name, func(t *testing.T) {
			tr, began := build(t, transport.Config{Base: after(10*ms, ok), Limits: limits(t, c.limit)}), time.Now()
			spaced(40, time.Microsecond, func(int) got {
				g, _ := balance(tr, request(t.Context(), "POST", "http://"+host, nil), "A", "B")
				assert.Equal(t, 1, g.Attempts)
				return g
			})
			assert.InDelta(t, c.want, time.Since(began), float64(ms))
		})
	}
}

func TestTenThousandWaitersDoNotPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cooldown := transport.NewCooldown(transport.CooldownConfig{})
		for _, upstream := range []string{"A", "B"} {
			cooldown.Adopt(upstream, "", time.Now().Add(4*time.Second))
		}
		var looks atomic.Int64
		route := transport.Route{Upstream: "A", Alternatives: func(*http.Request, *http.Response) []string {
			looks.Add(1)
			return []string{"B"}
		}}
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(ms, func() { looks.Store(0) })
		time.AfterFunc(3*time.Second, func() {
			assert.Less(t, looks.Load(), int64(10))
			cancel()
		})
		tr := build(t, transport.Config{Base: ok, Cooldown: cooldown})
		spaced(10_000, 0, func(int) got { return sendVia(tr, request(ctx, "GET", "http://"+host, nil), route) })
	})
}

func TestAnOpenUpstreamIsLeftOutApartFromItsProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := opened(t, transport.Config{Base: unavailable}, 0)
		busy := func(method, upstream string) bool {
			return tr.Busy(request(t.Context(), method, "http://"+host, nil), transport.Route{})(upstream)
		}
		assert.True(t, busy("GET", host))
		assert.False(t, busy("GET", "B"))
		time.Sleep(5 * ms)
		assert.False(t, busy("GET", host))
		assert.True(t, busy("POST", host))
		_, order := balance(tr, request(t.Context(), "GET", "http://"+host, nil), "B", host)
		assert.Equal(t, "B", order, "a retry is no probe while there is an upstream that is up")
		time.Sleep(2 * time.Second)
		assert.False(t, busy("POST", host))
	})
}

func TestHavingNoUpstreamIsHeldLikeAnOutageAndUsesNoLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream, back := play(after(50*ms, ok)), time.Now().Add(3*time.Second)
		limit := limits(t, transport.LimitConfig{Rate: 100, Period: time.Hour})
		tr := build(t, transport.Config{Base: upstream, Breaker: transport.NewBreaker(transport.BreakerConfig{}), Limits: limit})
		vacant := transport.Route{Upstream: "none"}
		vacant.Proxied.Vacant, vacant.Proxied.Withdrawn = true, func(*http.Request) bool { return time.Now().After(back) }
		spaced(100, ms, func(int) got {
			req := request(t.Context(), "POST", "http://"+host, nil)
			result := tr.Forward(req, vacant)
			if assert.NotNil(t, result.Handoff) {
				assert.Equal(t, 200, collect(result.Handoff.Forward(req, transport.Route{Upstream: host})).status)
			}
			return got{}
		})
		assert.Len(t, limit[0].Status(), 1)
		assert.Greater(t, upstream.hits()[99]-upstream.hits()[0], 200*ms, "they come in a ramp")
	})
}

func TestWhatEndsAWait(t *testing.T) {
	soon := func() context.Context {
		ctx, cancel := context.WithCancel(context.Background())
		time.AfterFunc(time.Second, cancel)
		return ctx
	}
	under := func(terms outcome.Terms) context.Context {
		ctx, _ := insideHandler(terms)
		return ctx
	}
	for name, c := range map[string]struct {
		context func(*transport.Route) context.Context
		reason  policy.Reason
		took    time.Duration
	}{
		"the client":  {func(*transport.Route) context.Context { return soon() }, policy.Canceled, time.Second},
		"the process": {func(r *transport.Route) context.Context { r.Proxied.Stopping = soon(); return context.Background() }, policy.Stopping, time.Second},
		"another target": {func(*transport.Route) context.Context {
			return under(outcome.Terms{Elsewhere: func() bool { return true }})
		}, policy.Limited, 0},
		"one that comes free": {func(*transport.Route) context.Context {
			free := time.Now().Add(900 * ms)
			return under(outcome.Terms{Elsewhere: func() bool { return time.Now().After(free) }})
		}, policy.Limited, time.Second},
		"not one attempt": {func(*transport.Route) context.Context { return under(outcome.Terms{OneAttempt: true}) }, policy.Success, 10500 * ms},
		"not the switch": {func(r *transport.Route) context.Context {
			r.Proxied.Disabled = func() bool { return true }
			return context.Background()
		}, policy.Success, 10500 * ms},
	} {
		bubble(t, name, func(t *testing.T) {
			tr := build(t, transport.Config{Base: ok, Limits: limits(t, transport.LimitConfig{Rate: 1, Period: 10 * time.Second})})
			call(t, tr, "GET")
			route := transport.Route{Upstream: host}
			ctx := c.context(&route)
			g := sendVia(tr, request(ctx, "GET", "http://"+host, nil), route)
			assert.Equal(t, c.reason, g.Reason)
			assert.Equal(t, c.took, g.took)
		})
	}
}
