package attempt_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/wire"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/attempt"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream"
)

// base answers attempt n after n's delay, with n's number as its body.
type base struct {
	delays   map[string]time.Duration
	contexts chan context.Context
}

func (b base) RoundTrip(req *http.Request) (*http.Response, error) {
	b.contexts <- req.Context()
	httptrace.ContextClientTrace(req.Context()).GotConn(httptrace.GotConnInfo{})
	select {
	case <-time.After(b.delays[req.Header.Get("N")]):
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(req.Header.Get("N")))}, nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

func setUp(ctx context.Context, timeout, first time.Duration) (*attempt.Sender, attempt.Order, chan context.Context) {
	b := base{map[string]time.Duration{"1": first}, make(chan context.Context, 2)}
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://api.test", nil)
	return &attempt.Sender{Config: &attempt.Config{Base: b, Timeout: timeout, Header: "N"}}, attempt.Order{Request: req}, b.contexts
}

func TestTheEarlierClockEndsAnAttempt(t *testing.T) {
	for cutoff, overdue := range map[time.Duration]bool{time.Second: true, time.Minute: false} {
		synctest.Test(t, func(t *testing.T) {
			sender, order, contexts := setUp(t.Context(), 2*time.Second, time.Hour)
			began := time.Now()
			order.Cutoff = began.Add(cutoff)
			a := sender.Send(order)
			assert.Equal(t, min(cutoff, 2*time.Second), time.Since(began))
			assert.Equal(t, policy.KindTimeout, a.Kind)
			assert.Equal(t, overdue, a.Overdue)
			assert.Error(t, (<-contexts).Err())
		})
	}
}

// With the race detector, this crashes if an attempt waits on a timer that is already due.
func TestManyAttemptsTimeOutAtOneMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var callers sync.WaitGroup
		for range 200 {
			callers.Go(func() {
				for range 100 {
					sender, order, _ := setUp(t.Context(), time.Second, time.Hour)
					sender.Cancellable = true
					began := time.Now()
					assert.Equal(t, policy.KindTimeout, sender.Send(order).Kind)
					assert.Equal(t, time.Second, time.Since(began))
				}
			})
		}
		callers.Wait()
	})
}

func TestAnAttemptLastsUntilItsBodyIsClosedAndKeepsTheCallersTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		connected := false
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected = true }})
		sender, order, contexts := setUp(ctx, time.Second, 0)
		res, own := sender.Send(order).HandOn(), <-contexts
		time.Sleep(time.Hour)
		require.NoError(t, own.Err())
		require.NoError(t, res.Body.Close())
		assert.Error(t, own.Err())
		assert.True(t, connected)
	})
}

func TestWithNoUpstreamNothingIsSent(t *testing.T) {
	sender, order, contexts := setUp(t.Context(), 0, 0)
	order.Vacant = true
	a := sender.Send(order)
	assert.Equal(t, policy.KindRefused, a.Kind)
	assert.Equal(t, wire.Unreached, a.Delivery)
	assert.Equal(t, 1, sender.Made)
	assert.Empty(t, contexts)
}

// hedger refuses so many asks, and lets the first to end win or not.
type hedger struct {
	refusals int
	wins     bool
}

func (*hedger) Delay() time.Duration         { return time.Second }
func (*hedger) Took(time.Duration)           {}
func (h *hedger) Wins(*attempt.Attempt) bool { return h.wins }

func (h *hedger) Acquire() (p upstream.Permit, ok, askAgain bool) {
	h.refusals--
	return p, h.refusals < 0, true
}

func TestAHedgedPair(t *testing.T) {
	for name, c := range map[string]struct {
		hedger hedger
		body   string
		took   time.Duration
	}{
		"the hedge wins":            {hedger{wins: true}, "2", time.Second},
		"it must wait":              {hedger{}, "1", time.Minute},
		"each ask takes twice that": {hedger{refusals: 2, wins: true}, "2", 4 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			sender, order, _ := setUp(t.Context(), 0, time.Minute)
			order.Hedger = &c.hedger
			began := time.Now()
			a := sender.Send(order)
			defer a.Drop()
			body, _ := io.ReadAll(a.Response.Body)
			assert.Equal(t, c.body, string(body), name)
			assert.Equal(t, c.took, time.Since(began), name)
		})
	}
}
