package queue

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"slices"
	"strings"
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

var large = strings.Repeat("x", 300<<10)

func TestADamagedDeliveryDiesUnsentAndItsLineGoesOn(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at)
		var damaged []string
		for _, damage := range []string{
			`UPDATE retry_requests SET sealed = (SELECT sealed FROM retry_requests WHERE seq = 1) WHERE seq = $1`,
			`DELETE FROM retry_requests WHERE seq = $1`,
			`UPDATE retry_deliveries SET record = '{"' WHERE seq = $1`,
			`DELETE FROM retry_parts WHERE n = 1 AND body = (SELECT id FROM retry_bodies WHERE request = $1)`,
		} {
			r.accept("sound", "k")
			d, _, err := r.offer(large, Keys{Order: "k"})
			require.NoError(t, err)
			r.exec(damage, d.seq)
			damaged = append(damaged, d.ID)
		}
		r.serve()
		for _, id := range damaged {
			r.next("sound").answer <- 200
			d := r.await(id, Dead)
			assert.Equal(t, Unreadable, d.Reason)
			assert.Zero(t, d.Attempts)
		}
		r.idle()
	})
}

func TestAColumnOfTheWrongTypeStopsNoOtherDelivery(t *testing.T) {
	r := newRig(t, storetest.SQLite(t))
	for _, body := range []string{"passed over", "odd", "sound"} {
		r.accept(body, "")
	}
	r.exec(`UPDATE retry_deliveries SET in_line = 'x' WHERE seq = 1`)
	r.exec(`UPDATE retry_deliveries SET accepted_at = 'x' WHERE seq = 2`)
	r.queue.Concurrency = 1
	r.serve().next("odd").answer <- 200
	r.next("sound").answer <- 200
}

func TestADamagedPageStopsOnlyTheDeliveriesOnIt(t *testing.T) {
	at := storetest.SQLite(t)
	s, err := store.Open(at, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	writer, q := New(s), &Queue{Name: "q", MaxPending: 1000}
	for range 300 {
		_, _, err := writer.Accept(t.Context(), q, new(Request), Keys{})
		require.NoError(t, err)
	}
	writer.Stop()
	s.Close()
	file, err := os.ReadFile(at.Path)
	require.NoError(t, err)
	const pageSize, leafPage, inEachRecord = 4096, 13, `"keep_dead"`
	lost := 0
	for page := range slices.Chunk(file, pageSize) {
		if n := bytes.Count(page, []byte(inEachRecord)); page[0] == leafPage && n > 0 && lost == 0 {
			lost = n
			clear(page)
		}
	}
	require.NoError(t, os.WriteFile(at.Path, file, 0o600))

	r := newRig(t, at)
	var sent atomic.Int64
	r.queue.Send = func(context.Context, *Request, outcome.Terms) Outcome {
		sent.Add(1)
		return Outcome{Response: &store.Response{Status: 200}}
	}
	r.serve().await(r.accept("after them all", ""), Delivered)
	// A row grows with its attempt, for which SQLite may need the pages on either side.
	r.eventually(func() bool { return r.summary().Counts[Delivered] >= int64(301-3*lost) }, "the others are delivered")
	r.Stop()
	assert.LessOrEqual(t, sent.Load(), int64(301-lost), "none is sent twice")
}

func TestADeliveryWhoseSecretIsMissingWaitsAndOthersGoOn(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r, keeper := newRig(t, at), newRig(t, at)
		use := func(r *rig) {
			ring, err := r.store.Unlock([]string{"secret"})
			require.NoError(t, err)
			r.store.Use(ring)
		}
		use(keeper)
		id := keeper.accept("sealed", "")
		r.serve().eventually(func() bool { return r.rows(`retry_deliveries WHERE hold <> ''`) == 1 }, "it is held")
		r.idle()
		use(r)
		r.next("sealed").answer <- 200
		assert.Equal(t, 1, r.await(id, Delivered).Attempts)
	})
}

func TestAttemptsThatACrashCutsOffGoTwicePastTheLimits(t *testing.T) {
	for name, c := range map[string]struct {
		limits   policy.Settings
		attempts int
	}{
		"max_attempts":     {policy.Settings{MaxAttempts: 2}, 4},
		"max_elapsed_time": {policy.Settings{MaxAttempts: policy.Unlimited, MaxElapsedTime: time.Millisecond}, 4}, // The first finds its clock at 0.
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, storetest.SQLite(t))
			r.limit(c.limits)
			id := r.serve().accept("poison", "")
			for range c.attempts {
				cutOff := r.next("poison")
				r.exec(`UPDATE retry_deliveries SET instance = 'crashed'`)
				cutOff.answer <- 200
			}
			d := r.await(id, Dead)
			assert.Equal(t, Interrupted, d.Reason)
			assert.Equal(t, c.attempts, d.Attempts)
		})
	}
}

func TestAnAttemptThatAStopCutsOffIsMadeAgainWhateverItsLimits(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		id := newRig(t, at).accept("a", "")
		for range 4 {
			r := newRig(t, at)
			r.limit(policy.Settings{MaxAttempts: 1})
			r.serve().next("a")
			r.Interrupt()
			r.Stop()
			assert.Equal(t, "interrupted: its instance is stopping", r.await(id, Pending).History[0].Error)
		}
	})
}

func TestAClaimThatWasNotConfirmedIsFoundAndNotCounted(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at)
		id := r.accept("a", "")
		r.exec(`UPDATE retry_deliveries SET state = 'delivering', instance = $1, claim = -1, attempts = 1`, r.store.Instance())
		r.serve().next("a").answer <- 200
		d := r.await(id, Delivered)
		assert.Equal(t, 1, d.Attempts)
		assert.Len(t, d.History, 1)
	})
}

func TestADeathWhoseCommitWasNotConfirmedIsStillObserved(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at)
		var deaths atomic.Int32
		r.queue.Observe = func(d *Delivery, _ Outcome) {
			if d.State == Dead {
				deaths.Add(1)
			}
		}
		r.serve().accept("a", "")
		c := r.next("a")
		r.exec(`UPDATE retry_deliveries SET state = 'dead', instance = NULL, due_at = NULL`) // as the first try has left it
		c.answer <- 400
		r.eventually(func() bool { return deaths.Load() == 1 }, "it is observed")
		assert.Zero(t, r.rows("retry_responses"), "and not written again")
	})
}

func TestAnInstanceWithoutAHeartbeatCancelsWhatHasAnOrderAndStartsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, storetest.SQLite(t)).serve()
	id := r.accept("ordered", "k")
	ordered := r.next("ordered")
	r.accept("free", "")
	free := r.next("free")

	r.exec(`CREATE TRIGGER no_beat BEFORE UPDATE ON retry_instances BEGIN SELECT RAISE(ABORT, 'no'); END`)
	var lastBeat int64
	require.NoError(t, r.store.Read(func(tx *store.Tx) error {
		_, err := tx.Get([]any{&lastBeat}, `SELECT seen_at FROM retry_instances`)
		return err
	}))
	r.eventually(func() bool { return ordered.ctx.Err() != nil }, "it is canceled")
	assert.Less(t, time.Since(time.UnixMilli(lastBeat)), 5*time.Second, "before others may take over")
	assert.ErrorIs(t, context.Cause(ordered.ctx), store.ErrLeaseLost)
	assert.NoError(t, free.ctx.Err())
	r.await(id, Pending)
	assert.Never(t, func() bool { return len(r.attempts) > 0 }, 300*time.Millisecond, 10*time.Millisecond)

	r.exec(`DROP TRIGGER no_beat`)
	r.next("ordered").answer <- 200
}

func TestNothingIsDeliveredUntilTheInstancesWithSchemaOneHaveGone(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at)
		r.exec(`INSERT INTO retry_instances VALUES ('old', $1)`, time.Now().Add(time.Hour).UnixMilli())
		r.eventually(r.store.FirstReleaseIsLive, "it is seen")
		first := r.accept("theirs", "k")
		r.exec(`UPDATE retry_deliveries SET job = 1, due_at = NULL`)
		r.serve().accept("behind", "k")
		r.accept("ours", "")
		assert.Never(t, func() bool { return len(r.attempts) > 0 || r.rows("retry_deliveries WHERE job = 1") == 0 }, 1500*time.Millisecond, 20*time.Millisecond)

		r.exec(`DELETE FROM retry_instances WHERE id = 'old'`)
		var order []string
		for range 3 {
			c := <-r.attempts
			order = append(order, c.body)
			c.answer <- 200
		}
		assert.Equal(t, []string{"theirs", "behind"}, slices.DeleteFunc(order, func(body string) bool { return body == "ours" }))
		r.await(first, Delivered)
	})
}
