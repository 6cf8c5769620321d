package ledger

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/fleet"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func open(t *testing.T, at store.Location) (_ Stored, stop func()) {
	t.Helper()
	s, err := store.Open(at, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	StartExpiry(s)
	stop = sync.OnceFunc(s.Close)
	t.Cleanup(stop)
	return Stored{s, "limit"}, stop
}

func ask(t *testing.T, l Stored, size fleet.Capacity, c fleet.Claim) fleet.LimitGrant {
	grants, err := l.Exchange(t.Context(), size, []fleet.Claim{c})
	assert.NoError(t, err)
	return grants[0]
}

func TestOfManyClaimsAtOnceNoMoreAreGrantedThanThereIs(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		a, _ := open(t, at)
		b, _ := open(t, at)
		for _, key := range []string{"1", "2", "3", "4", "5"} {
			var granted atomic.Int64
			var all sync.WaitGroup
			for i := range 12 {
				all.Go(func() {
					c := fleet.Claim{Scope: fleet.Scope{KeyHash: key}, Holder: key + string(rune('a'+i)), Slots: fleet.Demand{Need: 1}}
					granted.Add(int64(ask(t, []Stored{a, b}[i%2], fleet.Capacity{Slots: 2}, c).Slots.Allowed))
				})
			}
			all.Wait()
			assert.LessOrEqual(t, granted.Load(), int64(2))
			assert.Positive(t, granted.Load())
		}
	})
}

func TestLimitsUpstreamsAndKeysCountApart(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		l, _ := open(t, at)
		claim := func(holder, upstream, key string) fleet.Claim {
			return fleet.Claim{Scope: fleet.Scope{Upstream: upstream, KeyHash: key}, Holder: holder, Slots: fleet.Demand{Need: 1}}
		}
		one := fleet.Capacity{Slots: 1}
		// A placeholder can put any bytes into an upstream.
		grants, err := l.Exchange(t.Context(), one, []fleet.Claim{claim("1", "a\xff\x00", ""), claim("2", "b", ""), claim("3", "b", "k"), claim("4", "b", "k")})
		require.NoError(t, err)
		grants = append(grants, ask(t, Stored{l.Store, "another"}, one, claim("5", "b", "")), ask(t, l, one, claim("6", "a\xff\x00", "")))
		for i, want := range []int{1, 1, 1, 0, 1, 0} {
			assert.Equal(t, want, grants[i].Slots.Allowed, i)
		}
	})
}

func TestAnInstanceThatLeavesFreesItsSlotsAtOnceAndItsPlacesAfterAWindow(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		leaving, stop := open(t, at)
		staying, _ := open(t, at)
		size, all := fleet.Capacity{Slots: 1}, fleet.Demand{Need: 1}
		ask(t, leaving, size, fleet.Claim{Holder: "a", Slots: all, InFlight: 1})
		ask(t, Stored{leaving.Store, "rate"}, fleet.Capacity{Places: 1, Window: time.Hour}, fleet.Claim{Holder: "r", Places: all})
		assert.Zero(t, ask(t, staying, size, fleet.Claim{Holder: "b", Slots: all}).Slots.Allowed)
		uses, err := staying.Uses(t.Context(), fleet.Capacity{})
		assert.Contains(t, uses, fleet.Usage{Holder: "a", InFlight: 1}, err)

		Leave(leaving.Store)
		stop()
		assert.Equal(t, 1, ask(t, staying, size, fleet.Claim{Holder: "b", Slots: all}).Slots.Allowed)
		for window, want := range map[time.Duration]int{time.Hour: 0, time.Nanosecond: 1} {
			time.Sleep(10 * time.Millisecond)
			c := fleet.Claim{Holder: "s", Places: all}
			assert.Equal(t, want, ask(t, Stored{staying.Store, "rate"}, fleet.Capacity{Places: 1, Window: window}, c).Places.Allowed, window)
		}
	})
}

func TestTheRowOfAnIdleKeyExpires(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		l, _ := open(t, at)
		for holder, window := range map[string]time.Duration{"short": time.Millisecond, "long": time.Hour} {
			ask(t, l, fleet.Capacity{Places: 5, Window: window}, fleet.Claim{Holder: holder, Places: fleet.Demand{Keep: 1}, Last: true})
		}
		require.Eventually(t, func() bool {
			uses, _ := l.Uses(t.Context(), fleet.Capacity{})
			return len(uses) == 1 && uses[0].Holder == "long"
		}, 30*time.Second, 50*time.Millisecond)
	})
}

func TestAFrozenInstanceLosesItsLockBeforeTheOthersGiveUp(t *testing.T) {
	t.Parallel()
	l, _ := open(t, storetest.Postgres(t))
	locked, thaw := make(chan struct{}), make(chan struct{})
	var frozen sync.WaitGroup
	frozen.Go(func() {
		assert.Error(t, l.Store.WriteUnsynced(t.Context(), func(tx *store.Tx) error {
			_ = tx.Lock("limit " + l.Limit)
			_, err := tx.Now()
			close(locked)
			<-thaw
			return err
		}))
	})
	<-locked
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second) // Any other transaction may be idle for 5 s.
	defer cancel()
	_, err := l.Exchange(ctx, fleet.Capacity{Slots: 1}, nil)
	assert.NoError(t, err)
	close(thaw)
	frozen.Wait()
}
