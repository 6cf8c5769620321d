package queue

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/nudge"
	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func TestGroupsTakeTurnsAndNoneTakesAllTheWorkers(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at)
		r.queue.Concurrency, r.queue.Groups = 3, &Groups{Concurrency: 2, MaxPending: 100}
		add := func(group string, n int) {
			for range n {
				_, _, err := r.offer(group, Keys{Group: group})
				require.NoError(t, err)
			}
		}
		add("greedy", 20)
		r.serve()
		r.next("greedy")
		second := r.next("greedy")
		add("modest", 2)
		modest := r.next("modest")

		add("late", 1)
		second.answer <- 200
		late := r.next("late")
		modest.answer <- 200
		r.next("modest").answer <- 200
		late.answer <- 200
		r.next("greedy")
	})
}

func TestAPollFindsEachLaneOnceWhateverItsBacklog(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at)
		for i := range 30 {
			_, _, err := r.offer("", Keys{Group: []string{"", "a", "B"}[i%3]})
			require.NoError(t, err)
		}
		r.exec(`UPDATE retry_deliveries SET due_at = seq, hold = CASE WHEN seq > 28 THEN 'h' ELSE '' END`)
		for _, query := range []func(*store.Tx) string{firstOfEachLane, everyLane} {
			assert.NoError(t, r.store.Read(func(tx *store.Tx) error {
				var found []string
				err := tx.Each(func(row store.Row) error {
					var l lane
					var due int64
					err := row.Scan(&l.Queue, &l.Group, &l.Hold, &due)
					found = append(found, fmt.Sprint(l, due))
					return err
				}, query(tx))
				assert.ElementsMatch(t, []string{"{q  } 1", "{q a } 2", "{q B } 3", "{q a h} 29", "{q B h} 30"}, found)
				return err
			}))
		}
	})
}

func TestPostgresReadsNoBacklogThoughItPlannedForAnEmptyTable(t *testing.T) {
	for _, analyzed := range []string{"empty", "full"} {
		r := newRig(t, storetest.Postgres(t))
		id := r.accept("a", "k")
		d, err := r.Get("q", id)
		require.NoError(t, err)
		r.exec(`ANALYZE`)
		r.exec(`INSERT INTO retry_deliveries (id, queue, state, line, in_line, due_at, size, attempts, record, accepted_at)
			SELECT 'id' || n, 'q', (ARRAY['pending', 'pending', 'delivered', 'dead'])[n % 4 + 1], CASE WHEN n % 4 = 0 THEN $1 END, n % 4 = 0,
				CASE WHEN n % 4 = 1 THEN n END, 1, 0, '{}', 0 FROM generate_series(1, 4000) n`, d.line.V)
		if analyzed == "full" {
			r.exec(`ANALYZE`)
		}
		for name, work := range map[string]func(*store.Tx) error{
			"a poll": func(tx *store.Tx) error { return tx.Exec(firstOfEachLane(tx)) },
			"a claim": func(tx *store.Tx) error {
				_, err := (&claim{engine: r.Engine, queue: r.queue, damaged: []int64{}}).take(tx, share{lane: lane{Queue: "q"}, workers: 4})
				return err
			},
			"a group's room": func(tx *store.Tx) error {
				_, err := r.groupUsage(tx, "q", "")
				return err
			},
			"an end":    r.delivering(id),
			"an accept": r.admitting("b", Keys{Order: "k", Unique: []string{"event"}}),
			"a summary": func(tx *store.Tx) error {
				all := summaries{"q": {Name: "q", Counts: map[State]int64{Pending: 1}}}
				return errors.Join(all.addOldest(tx, time.Now()), all.addDelivering(tx))
			},
		} {
			require.NoError(t, r.store.Write(func(tx *store.Tx) error {
				entriesRead := func() int64 {
					n, err := store.Column[int64](tx, `SELECT CAST(sum(pg_stat_get_xact_tuples_returned(indexrelid)) AS BIGINT) FROM pg_index
						WHERE indrelid = CAST('retry_deliveries' AS regclass)`)
					require.NoError(t, err)
					return n[0]
				}
				before := entriesRead()
				require.NoError(t, work(tx))
				assert.Less(t, entriesRead()-before, int64(100), "%s, analyzed when %s", name, analyzed)
				return nil
			}))
		}
	}
}

// gate is a control that holds back the requests whose body starts with its name.
type gate struct {
	name    string
	touches atomic.Int32

	mu   sync.Mutex
	open bool
	wake chan<- struct{}
}

func (g *gate) ready(wake chan<- struct{}) (free bool, turn time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if wake != nil {
		g.wake = wake
	}
	return g.open, 0
}

func (g *gate) giveWay() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.open = true
	nudge.Send(g.wake)
}

func (r *rig) behind(name string) *gate {
	g, send := &gate{name: name}, r.queue.Send
	r.queue.Send = func(ctx context.Context, request *Request, terms outcome.Terms) Outcome {
		if open, _ := g.ready(nil); !open && strings.HasPrefix(bodyOf(request), name) {
			g.touches.Add(1)
			return Outcome{Hold: &outcome.Hold{ID: name, Ready: g.ready}}
		}
		return send(ctx, request, terms)
	}
	return g
}

func TestABacklogThatIsHeldBackWaitsAsOneAndHoldsUpNoOther(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at)
		down, limited := r.behind("down"), r.behind("limited")
		var last string
		for range 40 {
			last = r.accept("down", "")
			r.accept("limited", "")
		}
		r.serve().idle()
		r.eventually(func() bool { return r.rows(`retry_deliveries WHERE hold <> '' AND state = 'pending'`) == 80 }, "all are held")
		assert.Never(t, func() bool { return down.touches.Load() > 40 }, 1200*time.Millisecond, 20*time.Millisecond)

		down.giveWay()
		var inFlight []call
		for range r.queue.Concurrency {
			inFlight = append(inFlight, r.next("down")) // More go as each passes, without waiting for its end.
		}
		for _, c := range inFlight {
			c.answer <- 200
		}
		for range 40 - len(inFlight) {
			r.next("down").answer <- 200
		}
		d := r.await(last, Delivered)
		assert.Equal(t, 1, d.Attempts)
		assert.Len(t, d.History, 1)
		assert.EqualValues(t, 40, limited.touches.Load())
	})
}

func TestAnAttemptFromBeforeAReloadLeavesNoHoldOfTheOldControl(t *testing.T) {
	r := newRig(t, storetest.SQLite(t))
	reloaded := *r.queue
	r.queue.Send = func(context.Context, *Request, outcome.Terms) Outcome {
		r.Serve(map[string]*Queue{"q": &reloaded})
		return Outcome{Hold: &outcome.Hold{Ready: func(chan<- struct{}) (bool, time.Duration) {
			t.Error("the old control is asked")
			return true, 0
		}}}
	}
	r.serve().accept("a", "")
	r.next("a")
}

func TestAHoldIsProbedLessOftenWhileItMisleadsAndAtLeastEachMinute(t *testing.T) {
	now, free := time.Now(), true
	h := &hold{window: 1}
	closed := Outcome{Hold: &outcome.Hold{Ready: func(chan<- struct{}) (bool, time.Duration) { return free, time.Hour }}}
	for range 20 {
		h.probes++
		h.missed(true, now)
		h.closed(closed, now)
	}
	assert.Equal(t, time.Second, h.opensIn(now, nil))
	assert.Zero(t, h.opensIn(now.Add(time.Second), nil))
	free = false
	assert.Positive(t, h.opensIn(now.Add(time.Minute-1), nil))
	assert.Zero(t, h.opensIn(now.Add(time.Minute), nil))
	h.notBefore = now

	h.passed(2)
	assert.Zero(t, h.opensIn(now, nil), "a probe has passed what was said to be closed")

	for hint, wait := range map[time.Duration]time.Duration{0: shortestHold, 3 * time.Second: 3 * time.Second, time.Hour: time.Minute} {
		h.closed(Outcome{Hold: new(outcome.Hold), Hint: hint}, now)
		assert.Equal(t, wait, h.opensIn(now, nil), "one that cannot be asked")
	}
}

func TestTheScheduleForgetsGroupsAndHoldsThatAreGone(t *testing.T) {
	s, now := newSchedule(), time.Now()
	s.due.note(lane{Group: "g", Hold: "h"}, 0, 0)
	shares, _ := s.plan(&Queue{Concurrency: 1}, now, nil)
	require.Len(t, shares, 1)
	s.release(shares[0], 1)
	shares[0].hold.passed(1)
	s.forgetIdle(now.Add(time.Hour))
	assert.Zero(t, len(s.due.all)+len(s.due.ranks)+len(s.holds)+len(s.groups))
}
