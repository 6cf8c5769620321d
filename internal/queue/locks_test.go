package queue

import (
	"crypto/rand"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

// during runs second while a transaction that has made the first change is open. That commits as soon as
// second waits for one of its locks, or has ended without.
func (r *rig) during(first func(*store.Tx) error, second func()) {
	r.t.Helper()
	ended := make(chan struct{})
	require.NoError(r.t, r.store.Write(func(tx *store.Tx) error {
		require.NoError(r.t, first(tx))
		require.NoError(r.t, tx.Exec(`SELECT 'all before this has been sent'`))
		go func() {
			defer close(ended)
			second()
		}()
		for {
			select {
			case <-ended:
				return nil
			case <-time.After(5 * time.Millisecond):
			}
			if blocks, err := tx.Exists(`SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))`); blocks || err != nil {
				return err
			}
		}
	}))
	<-ended
}

// admitting is the transaction of an accept.
func (r *rig) admitting(body string, keys Keys) func(*store.Tx) error {
	a := &acceptance{engine: r.Engine, queue: r.queue, keys: keys, id: rand.Text(), size: int64(len(body))}
	var err error
	a.request, err = store.Stage(r.t.Context(), r.store, store.KindRequest, &Request{Content: strings.NewReader(body)})
	require.NoError(r.t, err)
	return a.admit
}

// changing is a transaction that changes a delivery under its locks.
func (r *rig) changing(id string, change func(*store.Tx, *Delivery) error) func(*store.Tx) error {
	seen, err := r.Get("q", id)
	require.NoError(r.t, err)
	return func(tx *store.Tx) error {
		d, err := seen.lock(tx)
		require.NoError(r.t, err)
		return change(tx, d)
	}
}

func (r *rig) delivering(id string) func(*store.Tx) error {
	return r.changing(id, func(tx *store.Tx, d *Delivery) error {
		d.State = Delivered
		return r.retire(tx, d, time.Hour)
	})
}

func postgresRig(t *testing.T) *rig {
	t.Parallel()
	return newRig(t, storetest.Postgres(t))
}

func TestACancelSeesTheOutcomeThatCommitsBeforeIt(t *testing.T) {
	r := postgresRig(t)
	id := r.accept("a", "")
	r.during(r.delivering(id), func() {
		_, err := r.Cancel("q", id)
		assert.ErrorIs(t, err, ErrDelivered)
	})
}

func TestARequestIsNotLeftBehindOneThatIsJustEnding(t *testing.T) {
	r := postgresRig(t)
	r.during(r.delivering(r.accept("a", "k")), func() { r.accept("b", "k") })
	assert.Equal(t, 1, r.rows("retry_deliveries WHERE due_at IS NOT NULL"))
}

func TestAnEndingHandsItsTurnToARequestThatIsJustArriving(t *testing.T) {
	r := postgresRig(t)
	id := r.accept("a", "k")
	r.during(r.admitting("b", Keys{Order: "k"}), func() { assert.NoError(t, r.store.Write(r.delivering(id))) })
	assert.Equal(t, 1, r.rows("retry_deliveries WHERE due_at IS NOT NULL"))
}

func TestRedeliveringTheDeadGivesNoLineASecondTurn(t *testing.T) {
	r := postgresRig(t)
	r.serve().die("a", Keys{Order: "k"})
	r.Serve(nil)
	r.during(r.admitting("b", Keys{Order: "k"}), func() {
		_, err := r.Apply(t.Context(), Redeliver, "q", Filter{})
		assert.NoError(t, err)
	})
	assert.Equal(t, 1, r.rows("retry_deliveries WHERE due_at IS NOT NULL"))
}

func TestWhatWasJustCanceledIsNeitherRedeliveredNorRevived(t *testing.T) {
	r, keys := postgresRig(t), Keys{Unique: []string{"event"}, Revive: true}
	id := r.serve().die("a", keys)
	for _, revive := range []func(){
		func() { _, _ = r.Apply(t.Context(), Redeliver, "q", Filter{}) },
		func() { _, _, _ = r.offer("a", keys) },
	} {
		r.exec(`UPDATE retry_deliveries SET state = 'dead'`)
		r.during(r.changing(id, func(tx *store.Tx, d *Delivery) error { d.State = Canceled; return d.save(tx) }), revive)
		assert.Equal(t, 1, r.rows("retry_deliveries WHERE state = 'canceled'"))
	}
}

func TestTwoRequestsCannotBothTakeTheLastRoom(t *testing.T) {
	for name, limit := range map[string]func(*Queue){"max_pending": func(q *Queue) { q.MaxPending = 1 }, "max_bytes": func(q *Queue) { q.MaxBytes = 1 }} {
		t.Run(name, func(t *testing.T) {
			r := postgresRig(t)
			limit(r.queue)
			r.during(r.admitting("a", Keys{}), func() {
				_, _, err := r.offer("b", Keys{})
				assert.ErrorIs(t, err, ErrFull)
			})
		})
	}
}

func TestARepeatWaitsForTheFirstToCommit(t *testing.T) {
	r, keys := postgresRig(t), Keys{Unique: []string{"event"}}
	r.during(r.admitting("a", keys), func() {
		_, repeat, err := r.offer("a", keys)
		assert.True(t, repeat, err)
	})
}

func TestAClaimPassesOverWhatAnotherIsClaiming(t *testing.T) {
	r := postgresRig(t)
	r.accept("theirs", "")
	r.accept("ours", "")
	theirs := &claim{engine: r.Engine, queue: r.queue, damaged: []int64{}, token: -1}
	r.during(func(tx *store.Tx) error {
		_, err := theirs.take(tx, share{lane: lane{Queue: "q"}, workers: 1})
		return errors.Join(err, tx.Exec(`UPDATE retry_deliveries SET state = 'delivered', instance = NULL WHERE claim = -1`))
	}, func() { r.serve().eventually(func() bool { return len(r.attempts) > 0 }, "an attempt") })
	r.next("ours").answer <- 200
	r.idle()
}

func TestAnOutcomeIsNotWrittenOverATakeoverThatCommitsBeforeIt(t *testing.T) {
	r := postgresRig(t)
	id := r.serve().accept("a", "")
	stale := r.next("a")
	r.during(r.changing(id, func(tx *store.Tx, d *Delivery) error {
		d.instance, d.claim = some("another"), some[int64](-1)
		return errors.Join(d.save(tx), tx.Exec(`INSERT INTO retry_members VALUES ('another', false)`),
			tx.Exec(`INSERT INTO retry_instances VALUES ('another', $1)`, time.Now().Add(time.Hour).UnixMilli()))
	}), func() {
		stale.answer <- 400
		r.Stop()
	})
	assert.Empty(t, r.await(id, Delivering).History)
}

func TestARescueLeavesAnOutcomeThatCommitsBeforeIt(t *testing.T) {
	r := postgresRig(t)
	id := r.accept("a", "")
	seen, err := r.Get("q", id)
	require.NoError(t, err)
	seen.instance = some("taken for dead")
	r.during(r.delivering(id), func() { assert.NoError(t, r.store.Write(func(tx *store.Tx) error { return r.takeBack(tx, seen) })) })
	assert.Equal(t, 1, r.rows("retry_deliveries WHERE state = 'delivered'"))
}

func TestABodyIsNotDroppedFromUnderARedelivery(t *testing.T) {
	r := postgresRig(t)
	id := r.accept("a", "")
	require.NoError(t, r.store.Write(r.delivering(id)))
	r.during(r.changing(id, r.revive), func() { r.dropBodies("q", 1) })
	assert.Equal(t, 1, r.rows("retry_requests"))
}
