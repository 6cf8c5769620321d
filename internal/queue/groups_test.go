package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
	"github.com/caddy-retry/caddy-retry/policy"
)

func newGroupedRig(t *testing.T, at store.Location) *rig {
	r := newRig(t, at)
	r.queue.Concurrency = 16
	r.queue.Groups = &Groups{Concurrency: 3, MaxPending: 1000, PauseOn: []policy.StatusRange{{Low: 410, High: 410}}, LongestAttempt: time.Hour}
	return r
}

// acceptFor adds n requests whose body is their group, and returns the first one's id.
func (r *rig) acceptFor(group string, n int) (first string) {
	r.t.Helper()
	for range n {
		d, _, err := r.offer(group, Keys{Group: group})
		require.NoError(r.t, err)
		first = cmp.Or(first, d.ID)
	}
	return first
}

func (r *rig) group(name string) GroupSummary {
	g, err := r.Group("q", name)
	assert.NoError(r.t, err)
	return g
}

func TestAFailingGroupMakesOneAttemptAtATimeUntilOneSucceeds(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newGroupedRig(t, at)
		r.serve().die("a", Keys{Group: "a"})
		assert.NotZero(t, r.group("a").FailingSince)
		assert.EqualValues(t, 1, r.summary().FailingGroups)
		r.Serve(nil)

		other := newGroupedRig(t, at).serve() // It knows of the failure only from the store.
		require.NoError(t, other.SetPaused("q", true))
		other.acceptFor("a", 9)
		require.NoError(t, other.SetPaused("q", false))
		for _, status := range []int{503, 200} {
			only := other.next("a")
			other.idle()
			only.answer <- status
		}
		for range 3 {
			other.next("a")
		}
		other.idle()
		assert.Zero(t, other.group("a").FailingSince)
	})
}

func TestGroupsThatOnlyTheStoreKnowsToBeFailingTakeNoReservedWorker(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newGroupedRig(t, at)
		r.queue.Concurrency = 4
		r.serve()
		for i := range 4 {
			r.die("", Keys{Group: fmt.Sprint(i)})
		}
		r.eventually(func() (forgotten bool) {
			r.dispatcher.change(func() {
				r.dispatcher.schedules["q"].forgetIdle(time.Now())
				forgotten = len(r.dispatcher.schedules["q"].groups) == 0
			})
			return forgotten
		}, "the dispatcher has forgotten them")
		for i := range 4 {
			_, _, err := r.offer("hangs", Keys{Group: fmt.Sprint(i)})
			require.NoError(t, err)
		}
		for range 3 {
			r.next("hangs")
		}
		r.idle()
	})
}

func TestAHintHoldsItsWholeGroupAndNoOther(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newGroupedRig(t, at)
		r.limit(policy.Settings{MaxAttempts: 1, MaxRetryAfter: new(time.Hour)})
		send, hinted := r.queue.Send, map[string]int{"first": 429, "rejected": 400}
		r.queue.Send = func(ctx context.Context, request *Request, terms outcome.Terms) Outcome {
			if status := hinted[bodyOf(request)]; status != 0 {
				return Outcome{Response: &store.Response{Status: status, Header: http.Header{"Retry-After": {"86400"}}}}
			}
			return send(ctx, request, terms)
		}
		r.serve()
		for body, group := range map[string]string{"first": "a", "rejected": "b"} {
			d, _, err := r.offer(body, Keys{Group: group})
			require.NoError(t, err)
			r.await(d.ID, Dead)
		}
		assert.WithinDuration(t, time.Now().Add(time.Hour), r.group("a").HeldUntil, patience)
		assert.Zero(t, r.group("b").HeldUntil, "an answer that no policy retries holds nothing")
		r.acceptFor("a", 1)
		r.idle()

		r.exec(`UPDATE retry_groups SET held_until = $1`, r.store.Now().Add(300*time.Millisecond).UnixMilli())
		r.lookAgain()
		r.next("a")
	})
}

func TestAControlThatHoldsOneRequestBackHoldsItsGroup(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newGroupedRig(t, at)
		limit := r.behind("busy")
		r.acceptFor("busy", 50)
		r.serve().eventually(func() bool { return limit.touches.Load() > 0 }, "one is held")
		r.idle()
		assert.Never(t, func() bool { return limit.touches.Load() > 6 }, 500*time.Millisecond, 20*time.Millisecond)
		limit.giveWay()
		for range 50 {
			r.next("busy").answer <- 200
		}
	})
}

func TestAPausedGroupUsesUpNeitherAttemptsNorTime(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newGroupedRig(t, at)
		r.limit(policy.Settings{MaxAttempts: policy.Unlimited, InitialDelay: new(time.Duration(0)), MaxElapsedTime: 10 * time.Minute})
		var pauses atomic.Int32
		r.queue.Observe = func(_ *Delivery, o Outcome) {
			if o.Paused == pausedOnStatus {
				pauses.Add(1)
			}
		}
		id := r.acceptFor("gone", 2)
		r.serve()
		for _, c := range []call{r.next("gone"), r.next("gone")} {
			c.answer <- 410
		}
		r.eventually(func() bool { return r.summary().Counts[Pending] == 2 && pauses.Load() > 0 }, "both stay pending")
		r.acceptFor("gone", 1)
		r.idle()
		assert.EqualValues(t, 1, pauses.Load())
		assert.EqualValues(t, 1, r.summary().PausedGroups)

		// Half an hour passes.
		d := r.await(id, Pending)
		d.Start = d.Start.Add(-30 * time.Minute)
		r.exec(`UPDATE retry_deliveries SET record = $1 WHERE attempts = 1`, d.encode())
		r.exec(`UPDATE retry_groups SET paused_at = paused_at - 1800000`)
		require.NoError(t, r.SetGroupPaused("q", "gone", false))
		for _, status := range []int{503, 503, 503, 503, 200, 200, 200} {
			r.next("gone").answer <- status
		}
		r.eventually(func() bool { return r.group("gone").Pending == 0 }, "all have ended")
		assert.Zero(t, r.group("gone").Dead)
		assert.WithinDuration(t, time.Now(), r.await(id, Delivered).Start, 5*time.Minute, "the pause is skipped once")
	})
}

func TestFailuresWithoutASuccessPauseAGroup(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newGroupedRig(t, at)
		r.queue.Groups.PauseAfter = time.Hour
		anHourPasses := func() { r.exec(`UPDATE retry_groups SET failing_since = failing_since - 3600000`) }
		r.serve().die("a", Keys{Group: "a"})
		anHourPasses()
		id := r.acceptFor("a", 1)
		r.next("a").answer <- 200
		r.await(id, Delivered)
		r.die("a", Keys{Group: "a"})
		assert.False(t, r.group("a").Paused)

		anHourPasses()
		id = r.acceptFor("a", 1)
		r.next("a").answer <- 400
		r.eventually(func() bool { return r.group("a").Paused }, "it is paused")
		assert.Equal(t, 400, r.await(id, Pending).LastStatus)

		ungrouped := *r.queue
		ungrouped.Groups = nil
		r.Serve(map[string]*Queue{"q": &ungrouped})
		r.next("a")
	})
}

func TestADeliveryDiesWhenItHasBeenPausedForKeepDead(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newGroupedRig(t, at)
		r.tellOf(EventDead)
		require.NoError(t, r.SetPaused("q.notify", true))
		for _, group := range []string{"long", "short"} {
			require.NoError(t, r.SetGroupPaused("q", group, true))
		}
		for range 3 {
			_, _, err := r.offer("", Keys{Group: "long", Order: "line"})
			require.NoError(t, err)
		}
		old, redelivered := r.acceptFor("long", 1), r.acceptFor("long", 1)
		r.acceptFor("short", 1)
		r.exec(`UPDATE retry_deliveries SET accepted_at = accepted_at - 7200000`)
		r.exec(`UPDATE retry_groups SET paused_at = paused_at - 7200000 WHERE group_name = 'long'`)
		_, err := r.Redeliver("q", redelivered, "")
		require.NoError(t, err)
		r.acceptFor("long", 1)

		sweep := func() { require.NoError(t, r.endLongPaused(r.queue)) }
		sweep()
		assert.Equal(t, PausedTooLong, r.await(old, Dead).Reason)
		assert.Equal(t, GroupSummary{Name: "long", Pending: 2, Dead: 4, Paused: true}, r.group("long"))
		assert.Zero(t, r.group("short").Dead)
		assert.Equal(t, 4, r.rows(`retry_deliveries WHERE queue = 'q.notify'`))

		_, err = r.Apply(t.Context(), Redeliver, "q", Filter{})
		require.NoError(t, err)
		sweep()
		assert.Zero(t, r.group("long").Dead, "they wait afresh")
	})
}

func TestALaterFailureOrPauseShortensNoHintAndNoPause(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newGroupedRig(t, at)
		r.acceptFor("a", 1)
		for _, hint := range []time.Duration{time.Hour, time.Minute, 0} {
			require.NoError(t, r.store.Write(func(tx *store.Tx) error {
				_, err := r.tellGroup(tx, r.queue, &Delivery{Group: "a"}, verdict{failed: true, hint: hint, attempt: new(Attempt)})
				return err
			}))
		}
		assert.WithinDuration(t, time.Now().Add(time.Hour), r.group("a").HeldUntil, patience)

		r.exec(`UPDATE retry_groups SET paused_at = 1`)
		require.NoError(t, r.SetGroupPaused("q", "a", true))
		assert.Equal(t, 1, r.rows(`retry_groups WHERE paused_at = 1`))
	})
}

func TestASweepSparesADeliveryWhoseGroupWasResumedMeanwhile(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newGroupedRig(t, at)
		require.NoError(t, r.SetGroupPaused("q", "a", true))
		seen := r.await(r.acceptFor("a", 1), Pending)
		require.NoError(t, r.SetGroupPaused("q", "a", false))
		require.NoError(t, r.endPaused(r.queue, seen, time.Now().Add(time.Hour).UnixMilli()))
		assert.Equal(t, GroupSummary{Name: "a", Pending: 1}, r.group("a"))
	})
}

func TestAGroupThatIsGoneLeavesNoRows(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newGroupedRig(t, at)
		id := r.acceptFor("mended", 1)
		r.serve().next("mended").answer <- 503
		r.next("mended").answer <- 200
		r.await(id, Delivered)
		r.die("dead", Keys{Group: "dead"})
		require.NoError(t, r.SetGroupPaused("q", "paused", true))
		require.NoError(t, r.forgetGoneGroups(r.queue))
		assert.Equal(t, 2, r.rows(`retry_groups`))

		r.eventually(func() bool { return r.rows(`retry_group_counts WHERE state = 'dead'`) == 1 }, "the death is counted")
		r.exec(`DELETE FROM retry_deliveries`)
		require.NoError(t, r.forgetGoneGroups(r.queue))
		assert.Equal(t, 1, r.rows(`retry_groups`))
		r.eventually(func() bool { return r.rows(`retry_group_counts`) == 0 }, "no counts are left")
	})
}

func TestAFullGroupIsRefusedAndNoOther(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newGroupedRig(t, at)
		r.queue.Groups.MaxPending = 5
		for _, group := range []string{"greedy", "", "third"} {
			var senders sync.WaitGroup
			for range 30 {
				senders.Go(func() {
					if _, _, err := r.offer("", Keys{Group: group}); err != nil {
						assert.ErrorIs(t, err, ErrGroupFull)
					}
				})
			}
			senders.Wait()
			assert.EqualValues(t, 5, r.group(group).Pending)
		}
	})
}

func TestTheLastTenthOfAQueueIsForTheGroupsThatHaveLeast(t *testing.T) {
	for name, bound := range map[string]func(*Queue){"places": func(q *Queue) { q.MaxPending = 40 }, "bytes": func(q *Queue) { q.MaxBytes = 400 }} {
		t.Run(name, func(t *testing.T) {
			storetest.Each(t, func(t *testing.T, at store.Location) {
				r := newGroupedRig(t, at)
				bound(r.queue)
				fill := func(group string) (n int, err error) {
					for ; err == nil; n++ {
						_, _, err = r.offer("ten bytes.", Keys{Group: group})
					}
					return n - 1, err
				}
				n, err := fill("greedy")
				assert.Equal(t, 36, n)
				assert.ErrorIs(t, err, ErrGroupFull)
				n, err = fill("modest")
				assert.Equal(t, 4, n)
				assert.ErrorIs(t, err, ErrFull)
			})
		})
	}
}

func TestGroupsOfOneSizeLeaveTheLastTenthToo(t *testing.T) {
	r := newGroupedRig(t, storetest.SQLite(t))
	r.queue.MaxPending = 40
	for i := range 40 {
		_, _, _ = r.offer("", Keys{Group: fmt.Sprint(i % 2)})
	}
	assert.EqualValues(t, 36, r.summary().Counts[Pending])
	r.acceptFor("new", 1)
}

func TestGroupsAreListedWorstFirstWhateverTheirNames(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newGroupedRig(t, at)
		const odd = "a\x00b\xff'\"\n"
		long := strings.Repeat("€", 100)
		r.serve().die("", Keys{Group: odd})
		require.NoError(t, r.SetPaused("q", true))
		for i := range PageSize {
			r.acceptFor(fmt.Sprint("c", i), 1)
		}
		r.acceptFor(long, 2)
		require.NoError(t, r.SetGroupPaused("q", "", true))

		first, next, err := r.ListGroups("q", 0)
		second, end, err2 := r.ListGroups("q", PageSize)
		require.NoError(t, errors.Join(err, err2))
		assert.Equal(t, []string{"", "a\uFFFDb\uFFFD'\"\n", long[:255], "c0"}, []string{first[0].Name, first[1].Name, first[2].Name, first[3].Name})
		assert.Equal(t, "100 3 ", fmt.Sprint(next, " ", len(second), " ", end))
		assert.EqualValues(t, 1, r.group(odd).Dead)
	})
}
