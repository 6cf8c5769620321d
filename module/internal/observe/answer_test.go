package observe_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

const ms = time.Millisecond

// traffic is the answers of one upstream, on a fake clock.
type traffic struct {
	t        *testing.T
	observer *observe.Observer
	attempt  *http.Request
}

func withTraffic(t *testing.T, name string, test func(*testing.T, traffic)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			var holder lifecycle.Holder
			defer holder.Release()
			test(t, traffic{t, observe.New(&holder, "shop", zap.NewNop()), httptest.NewRequest(http.MethodGet, "http://a:1/", nil)})
		})
	})
}

// answer gives n answers with a pause after each.
func (tr traffic) answer(n int, pause time.Duration, status int, took time.Duration) {
	for range n {
		tr.observer.Answered(tr.attempt, time.Now().Add(-took), status)
		time.Sleep(pause)
	}
}

// steady gives ten answers a second.
func (tr traffic) steady(length time.Duration, status int, took time.Duration) {
	tr.answer(int(length/(100*ms)), 100*ms, status, took)
}

func (tr traffic) slowdown() *observe.SlowdownStatus { return upstreamStatus(tr.t).Slowdown }
func (tr traffic) lockout() *observe.LockoutStatus   { return upstreamStatus(tr.t).Lockout }

func TestASlowdownShows(t *testing.T) {
	withTraffic(t, "after a second, and until it is over", func(t *testing.T, tr traffic) {
		tr.steady(3*time.Second, 200, 16*ms)
		tr.steady(900*ms, 200, 512*ms)
		assert.Nil(t, tr.slowdown())
		tr.steady(100*ms, 200, 512*ms)
		assert.Equal(t, &observe.SlowdownStatus{MedianSeconds: 0.512, UsualSeconds: 0.016, ForSeconds: 1}, tr.slowdown())
		tr.steady(time.Second, 200, 16*ms)
		assert.Nil(t, tr.slowdown())
	})
	withTraffic(t, "for a quarter of an hour", func(t *testing.T, tr traffic) {
		tr.steady(2*time.Second, 200, 16*ms)
		tr.steady(15*time.Minute-time.Second, 200, 512*ms)
		assert.Equal(t, &observe.SlowdownStatus{MedianSeconds: 0.512, UsualSeconds: 0.016, ForSeconds: 899}, tr.slowdown())
		tr.steady(time.Second, 200, 512*ms)
		assert.Nil(t, tr.slowdown())
		tr.steady(time.Second, 200, 2048*ms)
		assert.Equal(t, &observe.SlowdownStatus{MedianSeconds: 2.048, UsualSeconds: 0.512, ForSeconds: 1}, tr.slowdown())
	})
	withTraffic(t, "when it begins in the middle of an early round", func(t *testing.T, tr traffic) {
		tr.answer(26, 0, 200, 16*ms)
		tr.steady(5*time.Second, 200, 512*ms)
		assert.NotNil(t, tr.slowdown())
	})
	withTraffic(t, "when it begins late in an early round", func(t *testing.T, tr traffic) {
		tr.steady(2600*ms, 200, 16*ms)
		tr.steady(5*time.Second, 200, 512*ms)
		assert.NotNil(t, tr.slowdown())
		tr.steady(1400*ms, 200, 16*ms)
		assert.Nil(t, tr.slowdown())
		tr.steady(5*time.Second, 200, 512*ms)
		assert.NotNil(t, tr.slowdown(), "the start of the first slow-down has not become usual")
	})
	withTraffic(t, "against recent times, not those of hours ago", func(t *testing.T, tr traffic) {
		tr.answer(1000, 10*time.Second, 200, 512*ms)
		tr.answer(360, 10*time.Second, 200, 16*ms)
		tr.steady(3*time.Second, 200, 512*ms)
		assert.NotNil(t, tr.slowdown())
	})
	withTraffic(t, "until five minutes after the last answer", func(t *testing.T, tr traffic) {
		tr.steady(2*time.Second, 200, 16*ms)
		tr.answer(20, 0, 200, 512*ms)
		time.Sleep(5*time.Minute - 1)
		assert.NotNil(t, tr.slowdown())
		time.Sleep(time.Nanosecond)
		assert.Nil(t, tr.slowdown())
		tr.answer(1, 0, 200, 16*ms)
		assert.Nil(t, tr.slowdown())
	})
}

func TestNoSlowdownShows(t *testing.T) {
	for name, run := range map[string]func(traffic){
		"from 1 ms to 4 ms": func(tr traffic) { tr.steady(time.Minute, 200, ms); tr.steady(time.Minute, 200, 4*ms) },
		"from 1 s to 2 s": func(tr traffic) {
			tr.steady(time.Minute, 200, time.Second)
			tr.steady(5*time.Second, 200, 2*time.Second)
		},
		"if it always was slow": func(tr traffic) { tr.steady(time.Minute, 200, time.Hour) },
		"for a handful":         func(tr traffic) { tr.steady(10100*ms, 200, ms); tr.steady(900*ms, 200, time.Second) },
		"for a moment":          func(tr traffic) { tr.steady(time.Minute, 200, ms); tr.answer(100, ms, 200, time.Second) },
		"after quick failures":  func(tr traffic) { tr.steady(time.Minute, 503, ms); tr.steady(time.Minute, 200, time.Second) },
		"after a short flood of quick requests": func(tr traffic) {
			tr.steady(time.Minute, 200, time.Second)
			tr.answer(30_000, ms/10, 200, ms)
			tr.steady(5*time.Second, 200, time.Second)
		},
		"for one slow caller": func(tr traffic) {
			tr.steady(time.Minute, 200, ms)
			for range 20 {
				tr.answer(60, 10*ms, 200, ms)
				tr.answer(40, 10*ms, 200, time.Second)
				assert.Nil(tr.t, tr.slowdown())
			}
		},
		"for a run on a route that always was slow": func(tr traffic) {
			for range 60 {
				tr.answer(8, 100*ms, 200, ms)
				tr.answer(2, 100*ms, 200, 1050*ms)
			}
			tr.steady(5*time.Second, 200, 1050*ms)
		},
	} {
		withTraffic(t, name, func(t *testing.T, tr traffic) {
			run(tr)
			assert.Nil(t, tr.slowdown())
		})
	}
}

func TestUpstreamsThatShareARowShowNoSlowdown(t *testing.T) {
	withTraffic(t, "past the cap", func(t *testing.T, tr traffic) {
		for i := range 101 {
			tr.attempt.URL.Host = "z:" + strconv.Itoa(i)
			tr.answer(20, 0, 200, ms)
		}
		tr.attempt.URL.Host = "z:slow"
		tr.steady(5*time.Second, 200, time.Second)
		require.Equal(t, "other", upstreamStatus(t).Upstream)
		assert.Nil(t, tr.slowdown())
	})
}

func TestALockoutShows(t *testing.T) {
	withTraffic(t, "at the tenth answer if none was ever accepted", func(t *testing.T, tr traffic) {
		tr.answer(9, 0, 401, ms)
		tr.answer(1, 0, 429, ms)
		tr.answer(1, 0, 503, ms)
		assert.Nil(t, tr.lockout())
		tr.answer(1, time.Second, 403, ms)
		assert.Equal(t, &observe.LockoutStatus{Answers: 10, ForSeconds: 1}, tr.lockout())
		tr.answer(1, 0, 404, ms)
		assert.Nil(t, tr.lockout())
	})
	withTraffic(t, "five seconds after a key was revoked", func(t *testing.T, tr traffic) {
		tr.answer(2, 40*time.Second, 200, ms) // This pause is too long ago to count.
		tr.steady(6*time.Minute, 200, ms)
		tr.steady(5*time.Second, 401, ms)
		assert.Nil(t, tr.lockout())
		tr.answer(1, 0, 401, ms)
		assert.Equal(t, &observe.LockoutStatus{Answers: 51, ForSeconds: 5}, tr.lockout())
	})
	withTraffic(t, "after a minute where accepted requests are rare", func(t *testing.T, tr traffic) {
		tr.answer(3, 2*time.Minute, 200, ms)
		tr.steady(time.Minute, 401, ms)
		assert.Nil(t, tr.lockout())
		tr.answer(1, 0, 401, ms)
		assert.NotNil(t, tr.lockout())
	})
	withTraffic(t, "until five minutes after the last answer", func(t *testing.T, tr traffic) {
		tr.answer(10, 0, 401, ms)
		time.Sleep(5*time.Minute - 1)
		assert.NotNil(t, tr.lockout())
		time.Sleep(time.Nanosecond)
		assert.Nil(t, tr.lockout())
		tr.answer(1, 0, 401, ms)
		assert.Nil(t, tr.lockout())
	})
}

func TestOneCallerWithAWrongTokenIsNoLockout(t *testing.T) {
	withTraffic(t, "in a burst", func(t *testing.T, tr traffic) {
		tr.answer(1, 0, 200, ms)
		tr.answer(1000, ms, 401, ms)
		time.Sleep(time.Minute)
		assert.Nil(t, tr.lockout())
	})
	withTraffic(t, "far busier than the others", func(t *testing.T, tr traffic) {
		tr.answer(1, 20*time.Second, 200, ms)
		for range 30 {
			tr.answer(3, 0, 200, ms)
			tr.steady(20*time.Second, 401, ms)
			require.Nil(t, tr.lockout())
		}
	})
}

func TestAHealthyAnswerAllocatesNothing(t *testing.T) {
	withTraffic(t, "over many rounds", func(t *testing.T, tr traffic) {
		assert.Zero(t, testing.AllocsPerRun(1, func() { tr.steady(time.Minute, 200, ms) }))
	})
}
