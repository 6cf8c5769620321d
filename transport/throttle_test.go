package transport_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

var tooMany = reply(429, "")

// exhaust has so many requests fail twice more after a 429, and returns the reason of the last.
func exhaust(t *testing.T, tr *transport.Transport, requests int) (last policy.Reason) {
	t.Helper()
	for range requests {
		last = call(t, tr, "GET").Reason
	}
	return last
}

func TestRetriesAfterA429StopOnceFortyHaveFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := new(switchable)
		upstream.become(tooMany)
		tr := build(t, transport.Config{Base: upstream})
		assert.Equal(t, policy.AttemptsExhausted, exhaust(t, tr, 20))

		g := call(t, tr, "GET")
		assert.Equal(t, policy.Throttled, g.Reason)
		assert.Equal(t, [2]int{429, 1}, [2]int{g.status, g.Attempts})
		assert.Equal(t, 3, send(tr, request(t.Context(), "GET", "http://other.test", nil)).Attempts)

		upstream.become(play(unavailable, ok).RoundTrip)
		assert.Equal(t, policy.Success, call(t, tr, "GET").Reason, "other failures are still retried")

		upstream.become(tooMany)
		time.Sleep(9 * time.Second)
		assert.Equal(t, policy.Throttled, exhaust(t, tr, 1))
		time.Sleep(9 * time.Second)
		assert.Equal(t, policy.Throttled, exhaust(t, tr, 1), "each 429 starts the quiet time again")
		time.Sleep(10 * time.Second)
		assert.Equal(t, policy.AttemptsExhausted, exhaust(t, tr, 2))
	})
}

func TestStray429sDoNotKeepRetriesStoppedForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := build(t, transport.Config{Base: tooMany})
		exhaust(t, tr, 20)
		began := time.Now()
		for exhaust(t, tr, 1) == policy.Throttled && time.Since(began) < time.Hour {
			time.Sleep(5 * time.Second)
		}
		assert.Equal(t, 5*time.Minute, time.Since(began).Truncate(time.Second))
	})
}

func TestAClientThatAlwaysGetsA429DoesNotStopTheRetriesOfTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := new(switchable)
		tr := build(t, transport.Config{Base: upstream})
		for range 100 {
			upstream.become(tooMany)
			exhaust(t, tr, 1)
			upstream.become(ok)
			crowd(t, tr, 1, 20)
		}
		upstream.become(play(tooMany, ok).RoundTrip)
		assert.Equal(t, http.StatusOK, call(t, tr, "GET").status)
	})
}

func TestRetriesAfterA429GoOnUnderACooldownOrWithoutABudget(t *testing.T) {
	for name, config := range map[string]transport.Config{
		"a cool-down": {Cooldown: transport.NewCooldown(transport.CooldownConfig{})},
		"no budget":   {DisableBudget: true},
	} {
		bubble(t, name, func(t *testing.T) {
			config.Base = tooMany
			assert.Equal(t, policy.AttemptsExhausted, exhaust(t, build(t, config), 30))
		})
	}
}
