package observe_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

func TestALaterOutcomeReplacesEveryPlaceholder(t *testing.T) {
	repl := caddy.NewReplacer()
	all := func() string {
		return repl.ReplaceKnown("{http.reverse_proxy.retry.attempts} {http.reverse_proxy.retry.reason} "+
			"{http.reverse_proxy.retry.policy} {http.reverse_proxy.retry.waited_ms}", "-")
	}
	observe.Publish(repl, &transport.Outcome{Request: new(http.Request), Attempts: 3, Reason: policy.Denied, Policy: "p", Waited: time.Second})
	assert.Equal(t, "3 denied p 1000", all())
	observe.Publish(repl, nil)
	assert.Equal(t, "1 success - 0", all())
}

func TestAFlightLastsUntilItsBodyIsClosedAndABreakIsTheUpstreamsOnlyWhileTheClientStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var holder lifecycle.Holder
		defer holder.Release()
		o := observe.New(&holder, "shop", zap.NewNop())
		gone, leave := context.WithCancel(t.Context())

		var responses []*http.Response
		for _, ctx := range []context.Context{t.Context(), gone} {
			res := &http.Response{Body: io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))}
			o.Begin(httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil), "a:1").Answer(res)
			responses = append(responses, res)
			time.Sleep(time.Second)
		}
		unanswered := o.Begin(new(http.Request), "a:1")
		time.Sleep(time.Second)
		s := upstreamStatus(t)
		assert.Equal(t, []float64{3, 3, 1}, []float64{float64(s.InFlight), s.OldestSeconds, s.UnansweredSeconds})

		leave()
		assert.Equal(t, 2, upstreamStatus(t).InFlight, "its body may never be closed")

		for _, res := range append(responses, responses...) {
			_, _ = io.ReadAll(res.Body)
			_ = res.Body.Close()
		}
		unanswered.Answer(nil)
		assert.Zero(t, upstreamStatus(t).InFlight)
		assert.Equal(t, int64(1), upstreamStatus(t).Broken)
	})
}

func upstreamStatus(t *testing.T) observe.UpstreamStatus {
	t.Helper()
	w := httptest.NewRecorder()
	require.NoError(t, observe.TransportRoutes[0].Handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil)))
	var all []observe.UpstreamStatus
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &all))
	return all[0]
}

func TestAThrottleLimitsEachMessageAndCountsWhatItLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, entries := observer.New(zap.InfoLevel)
		logger := (&observe.Throttle{Interval: time.Second, Burst: 2}).Wrap(zap.New(core)).With(zap.String("name", "shop"))
		for range 10 {
			logger.Info("flood")
		}
		logger.Info("another")
		logger.Error("flood")
		assert.Len(t, entries.TakeAll(), 4)

		time.Sleep(time.Second)
		logger.Info("flood")
		logger.Info("flood")
		require.Equal(t, 1, entries.Len())
		assert.Equal(t, map[string]any{"name": "shop", "suppressed": int64(8)}, entries.All()[0].ContextMap())
	})
}
