package queue

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func TestALineGoesOneAtATimeAndPastItsDead(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at).serve()
		a := r.accept("a", "k")
		r.accept("b", "k")
		r.next("a").answer <- 503
		second := r.next("a")
		r.accept("other", "another key")
		r.next("other").answer <- 200
		second.answer <- 400
		b := r.next("b")

		_, err := r.Redeliver("q", a, "")
		require.NoError(t, err)
		r.accept("c", "k")
		r.idle()
		b.answer <- 200
		again := r.next("a")
		assert.Equal(t, "1", again.Header.Get("Retry-Attempt"))
		again.answer <- 200
		r.next("c").answer <- 200
	})
}

func TestADeadDeliveryCanHoldItsLine(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at)
		r.queue.StopOnDead = true
		r.serve()
		ids := map[string]string{}
		for _, body := range []string{"a", "b", "c", "d"} {
			ids[body] = r.accept(body, "k")
		}
		dies := func(body string) {
			r.next(body).answer <- 400
			assert.False(t, r.await(ids[body], Dead).expiresAt.Valid, "it must not expire while it holds others")
			r.idle()
		}
		dies("a")
		n, err := r.Apply(t.Context(), Redeliver, "q", Filter{})
		require.NoError(t, err)
		assert.Equal(t, 1, n)
		r.next("a").answer <- 200
		dies("b")
		_, err = r.Cancel("q", ids["b"])
		require.NoError(t, err)
		dies("c")
		reloaded := *r.queue
		reloaded.StopOnDead = false
		r.Serve(map[string]*Queue{"q": &reloaded})
		r.next("d").answer <- 200
	})
}

func TestALineIsFreedThoughItsAttemptBeganUnderTheOldConfiguration(t *testing.T) {
	t.Parallel()
	r := newRig(t, storetest.SQLite(t))
	r.queue.StopOnDead = true
	r.serve().accept("a", "k")
	r.accept("b", "k")
	a, reloaded := r.next("a"), *r.queue
	reloaded.StopOnDead = false
	r.Serve(map[string]*Queue{"q": &reloaded})
	time.Sleep(1500 * time.Millisecond) // past the first look
	a.answer <- 400
	r.next("b")
}

func TestCancelingLetsAnAttemptInFlightEndFirst(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at).serve()
		a, b, c := r.accept("a", "k"), r.accept("b", "k"), r.accept("c", "k")
		inFlight := r.next("a")
		for _, id := range []string{a, b} {
			_, err := r.Cancel("q", id)
			require.NoError(t, err)
		}
		_, err := r.Redeliver("q", a, "")
		assert.ErrorIs(t, err, ErrInFlight)
		r.idle()
		inFlight.answer <- 503
		r.next("c").answer <- 200
		r.await(c, Delivered)
		assert.Equal(t, 503, r.await(a, Canceled).LastStatus)
		_, err = r.Cancel("q", c)
		assert.ErrorIs(t, err, ErrDelivered)
		_, err = r.Cancel("another queue", b)
		assert.ErrorIs(t, err, ErrNotFound)
		assert.Equal(t, map[State]int64{Canceled: 2, Delivered: 2}, r.summary().Counts)
	})
}

func TestOnlyTheClaimThatOwnsADeliveryWritesItsOutcome(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at).serve()
		id := r.accept("a", "")
		stale := r.next("a")
		r.exec(`UPDATE retry_deliveries SET instance = 'taken for dead'`)
		fresh := r.next("a")
		assert.Equal(t, "2", fresh.Header.Get("Retry-Attempt"))
		stale.answer <- 400
		r.idle()
		fresh.answer <- 201
		d := r.await(id, Delivered)
		assert.Equal(t, []string{"interrupted: its instance stopped", ""}, []string{d.History[0].Error, d.History[1].Error})
		assert.Equal(t, 201, d.LastStatus)
	})
}

func TestAPauseHoldsOnEveryInstanceUntilOneResumes(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r, other := newRig(t, at).serve(), newRig(t, at)
		r.idle()
		require.NoError(t, other.SetPaused("q", true))
		id := r.accept("a", "")
		assert.Never(t, func() bool { return len(r.attempts) > 0 }, 300*time.Millisecond, 10*time.Millisecond)
		assert.Zero(t, r.await(id, Pending).Attempts)
		assert.True(t, r.summary().Paused)
		require.NoError(t, other.SetPaused("q", false))
		r.next("a").answer <- 200
	})
}

func TestAChangedConcurrencyHoldsAtOnce(t *testing.T) {
	r := newRig(t, storetest.SQLite(t))
	serve := func(concurrency int) {
		q := *r.queue
		q.Concurrency = concurrency
		r.Serve(map[string]*Queue{"q": &q})
	}
	for range 4 {
		r.accept("a", "")
	}
	serve(1)
	first := r.next("a")
	serve(2)
	second := r.next("a")
	serve(1)
	first.answer <- 200
	assert.Never(t, func() bool { return len(r.attempts) > 0 }, 200*time.Millisecond, 10*time.Millisecond)
	second.answer <- 200
	r.next("a")
}

func TestARepeatRevivesTheDeadWithItsOwnRequest(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r, keys := newRig(t, at).serve(), Keys{Unique: []string{"event"}, Order: "k"}
		id := r.die(large+"old", keys)
		d, _, err := r.offer("waits", keys)
		require.NoError(t, err)
		assert.Equal(t, Dead, d.State)

		keys.Revive, keys.Unique = true, []string{"another form", "event"}
		d, repeat, err := r.offer(large+"new", keys)
		require.NoError(t, err)
		assert.True(t, repeat && d.ID == id && d.State == Pending)
		r.next(large + "new").answer <- 200
		assert.Equal(t, 1, r.await(id, Delivered).Attempts)
		r.eventually(func() bool { return r.rows("retry_bodies") == 1 }, "the old body is deleted")
		d, _, err = r.offer("again", keys)
		require.NoError(t, err)
		assert.Equal(t, Delivered, d.State)
	})
}

func TestAllTheDeadAreRedeliveredInOrderUnlessAStopComesFirst(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at).serve()
		ids := []string{r.die("a", Keys{Order: "k"}), r.die("b", Keys{Order: "k"})}
		stopped := newRig(t, at)
		stopped.Interrupt()
		n, err := stopped.Apply(t.Context(), Redeliver, "q", Filter{})
		assert.ErrorIs(t, err, ErrStopping)
		assert.Zero(t, n)

		n, err = r.Apply(t.Context(), Redeliver, "q", Filter{})
		require.NoError(t, err)
		assert.Equal(t, 2, n)
		a := r.next("a")
		r.idle()
		behind := r.await(ids[1], Pending)
		assert.Equal(t, Record{History: behind.History, KeepDead: time.Hour}, behind.Record, "a fresh clock")
		assert.Equal(t, 1, r.rows("retry_responses"), "the probe's")
		a.answer <- 200
		r.next("b").answer <- 200
	})
}

func TestInstancesShareTheLimitAndTheKeys(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		rigs := []*rig{newRig(t, at), newRig(t, at)}
		rigs[0].queue.MaxPending = 10
		race := func(keys func(int) Keys) (fresh int64) {
			var senders sync.WaitGroup
			var count atomic.Int64
			for i := range 40 {
				senders.Go(func() {
					if _, repeat, err := rigs[i%2].Accept(t.Context(), rigs[0].queue, new(Request), keys(i)); err != nil {
						assert.ErrorIs(t, err, ErrFull)
					} else if !repeat {
						count.Add(1)
					}
				})
			}
			senders.Wait()
			return count.Load()
		}
		assert.EqualValues(t, 2, race(func(i int) Keys { return Keys{Unique: []string{strconv.Itoa(i / 20)}} }))
		assert.EqualValues(t, 8, race(func(int) Keys { return Keys{Order: "k"} }))
		assert.Equal(t, 3, rigs[0].rows("retry_deliveries WHERE due_at IS NOT NULL"), "one for the line")
		_, repeat, err := rigs[1].Accept(t.Context(), rigs[0].queue, new(Request), Keys{Unique: []string{"0"}})
		assert.True(t, repeat, "a full queue still knows a repeat: %v", err)
	})
}

func TestEndedDeliveriesExpireWhole(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at)
		r.queue.Keep = time.Millisecond
		r.serve().accept("delivered", "")
		r.next("delivered").answer <- 200
		dead := r.accept("dead", "")
		r.next("dead").answer <- 400
		r.await(dead, Dead)
		require.Eventually(t, func() bool { return r.rows("retry_deliveries") == 1 }, patience, 20*time.Millisecond)
		assert.Equal(t, []int{1, 1}, []int{r.rows("retry_requests"), r.rows("retry_responses")})
		assert.Equal(t, map[State]int64{Dead: 1}, r.summary().Counts)
	})
}

func TestPagesCoverAQueueInOrder(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at)
		var want, got []string
		for i := range PageSize + 5 {
			want = append(want, r.accept(fmt.Sprint(i), ""))
			if i%3 == 0 {
				_, err := r.Cancel("q", want[i])
				require.NoError(t, err)
			}
		}
		for cursor := "0"; cursor != ""; {
			after, _ := strconv.ParseInt(cursor, 10, 64)
			page, next, err := r.List(t.Context(), "q", Filter{}, Cursor{After: after})
			require.NoError(t, err)
			assert.LessOrEqual(t, len(page), PageSize)
			for _, d := range page {
				got = append(got, d.ID)
			}
			cursor = next
		}
		assert.Equal(t, want, got)
		_, err := r.Get("q", "\x00\xff"+strings.ToLower(want[0]))
		assert.ErrorIs(t, err, ErrNotFound)
	})
}
