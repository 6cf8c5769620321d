package dedupe

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

var payment = Request{Name: "n", ID: "id", Fingerprint: store.Fingerprint{Exact: "10 euros"}, TTL: time.Hour, KeepUnknown: time.Hour, MaxWait: time.Minute}

func open(t *testing.T, at store.Location, orphans *atomic.Int32) *Keys {
	t.Helper()
	s, err := store.Open(at, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	k := New(s, func(string, string) { orphans.Add(1) })
	t.Cleanup(func() {
		k.Stop()
		s.Close()
	})
	return k
}

func claim(t *testing.T, k *Keys, r Request) Finding {
	t.Helper()
	f, err := k.Claim(t.Context(), r)
	assert.NoError(t, err)
	return f
}

func exec(t *testing.T, k *Keys, statement string) {
	t.Helper()
	require.NoError(t, k.store.Write(func(tx *store.Tx) error { return tx.Exec(statement) }))
}

func TestOfManyAtOnceOneRunsAndAReleaseAdmitsOneMore(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		instances := []*Keys{open(t, at, nil), open(t, at, nil)}
		var runs atomic.Int32
		var clients sync.WaitGroup
		for i := range 30 {
			clients.Go(func() {
				switch f := claim(t, instances[i%2], payment); {
				case f.Run == nil:
					assert.Equal(t, 201, f.Answer.Status)
				case runs.Add(1) == 1:
					f.Run.Release()
				default:
					f.Run.Answer(&store.Response{Status: 201}, func() {})
				}
			})
		}
		clients.Wait()
		assert.EqualValues(t, 2, runs.Load())
	})
}

func TestADeadInstancesClaimIsUnknownUntilItSpeaks(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		var orphans atomic.Int32
		frozen, other := open(t, at, &orphans), open(t, at, &orphans)
		run := claim(t, frozen, payment).Run
		state, err := other.Free("n", "id", Unknown, Answered)
		assert.Equal(t, Running, state, err)
		exec(t, other, `UPDATE retry_keys SET instance = 'taken for dead'`)
		assert.Equal(t, Finding{State: Unknown}, claim(t, other, payment))
		require.Eventually(t, func() bool { return orphans.Load() == 1 }, time.Minute, time.Millisecond)

		run.Answer(&store.Response{Status: 201}, func() {})
		require.Eventually(t, func() bool { return claim(t, other, payment).State == Answered }, time.Minute, time.Millisecond)
	})
}

func TestARunThatWasReplacedSettlesNothing(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		k, again := open(t, at, new(atomic.Int32)), payment
		again.RerunUnknown = true
		stale := claim(t, k, payment).Run
		exec(t, k, `UPDATE retry_keys SET state = 'unknown'`)
		claim(t, k, again).Run.Answer(&store.Response{Status: 201}, func() {})
		stale.Unknown("a cause")
		stale.Release()
		assert.Equal(t, 201, claim(t, k, payment).Answer.Status)
	})
}

func TestAClaimThatSeemedToFailIsFreed(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		k := open(t, at, nil)
		k.runs.Delete(claim(t, k, payment).Run.token)
		assert.NotNil(t, claim(t, k, payment).Run)
	})
}

func TestASweepSparesAKeyThatHasChangedSinceItLooked(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		var orphans atomic.Int32
		k := open(t, at, &orphans)
		sweepLate := func(run *Run) {
			for _, instance := range []string{k.store.Instance(), "a dead one"} {
				require.NoError(t, k.settleStray(claimed{payment.ID, payment.Name, run.token, instance}))
			}
		}
		released := claim(t, k, payment).Run
		released.Release()
		second := claim(t, k, payment).Run
		sweepLate(released)
		found, _, err := k.look(payment)
		assert.Equal(t, Running, found.State, err)

		second.Answer(&store.Response{Status: 201}, func() {})
		sweepLate(second)
		assert.Equal(t, Answered, claim(t, k, payment).State)
		assert.Zero(t, orphans.Load())
	})
}

func TestAKeyExpiresButNotWhileItRuns(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		k, brief := open(t, at, nil), payment
		brief.KeepUnknown, brief.MaxWait = time.Millisecond, 1500*time.Millisecond
		run := claim(t, k, brief).Run
		assert.Equal(t, Finding{State: Running}, claim(t, k, brief))
		run.Unknown("a cause")
		require.Eventually(t, func() bool {
			counts, err := k.Unsettled()
			return err == nil && len(counts) == 0
		}, time.Minute, 10*time.Millisecond)
		brief.Fingerprint.Exact, brief.MaxWait = "20 euros", time.Minute
		assert.NotNil(t, claim(t, k, brief).Run)
	})
}

func TestAnAnswerIsDamagedOnlyIfASecondReadSaysSo(t *testing.T) {
	k := open(t, storetest.Postgres(t), nil)
	claim(t, k, payment).Run.Answer(&store.Response{Status: 201}, func() {})
	require.Equal(t, Answered, claim(t, k, payment).State)

	// Only the second read gives a value that opens, as when the row is encrypted just after the first.
	exec(t, k, `CREATE SEQUENCE reads`)
	exec(t, k, `ALTER TABLE retry_keys RENAME TO stored_keys`)
	exec(t, k, `CREATE VIEW retry_keys AS SELECT id, name, fingerprint, state, run, instance, expires_at,
		CASE WHEN nextval('reads') = 2 THEN sealed ELSE 'damaged' END AS sealed FROM stored_keys`)
	assert.Equal(t, Answered, claim(t, k, payment).State)
	assert.Equal(t, Unknown, claim(t, k, payment).State)
}

func TestAnUnknownOutcomeIsKeptForItsOwnTimeWhoeverFindsIt(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		k, r := open(t, at, new(atomic.Int32)), payment
		r.KeepUnknown = 30 * 24 * time.Hour
		daysLeft := func(id string) float64 {
			key, err := k.Get("n", id)
			require.NoError(t, err)
			return time.Until(key.ExpiresAt).Hours() / 24
		}
		claim(t, k, r).Run.Unknown("no answer came")
		r.ID = "crashed"
		claim(t, k, r)
		exec(t, k, `UPDATE retry_keys SET instance = 'dead', run = 'gone'`)
		assert.Equal(t, Unknown, claim(t, k, r).State)
		page, _, err := k.List(t.Context(), "n", Filter{State: Unknown}, Cursor{})
		require.Len(t, page, 2, err)
		assert.ElementsMatch(t, []string{"no answer came", InstanceStopped}, []string{page[0].Cause, page[1].Cause})
		assert.InDeltaSlice(t, []float64{30, 30}, []float64{daysLeft("id"), daysLeft("crashed")}, 0.01)

		_, err = k.Settle(t.Context(), "n", "id", &store.Response{Status: 201})
		require.NoError(t, err)
		assert.InDelta(t, 1.0/24, daysLeft("id"), 0.01)
	})
}

func TestASettledKeyIsSafeFromItsRunAndFromASecondOperator(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		k := open(t, at, new(atomic.Int32))
		settle := func(status int) State {
			state, err := k.Settle(t.Context(), "n", "id", &store.Response{Status: status})
			require.NoError(t, err)
			return state
		}
		assert.Empty(t, settle(500))
		outOfTouch := claim(t, k, payment).Run
		assert.Equal(t, Running, settle(500))
		exec(t, k, `UPDATE retry_keys SET state = 'unknown'`)
		assert.Equal(t, Unknown, settle(201))

		outOfTouch.Release()
		assert.Equal(t, Answered, settle(500))
		state, err := k.Free("n", "id", Unknown)
		assert.Equal(t, Answered, state, err)
		f := claim(t, k, payment)
		require.NotNil(t, f.Answer)
		assert.Equal(t, 201, f.Answer.Status)
	})
}

func TestAKeyWhoseAnswerIsDamagedCanBeSettled(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		k := open(t, at, nil)
		claim(t, k, payment).Run.Answer(&store.Response{Status: 201}, func() {})
		exec(t, k, `UPDATE retry_keys SET sealed = substr(sealed, 1, 9)`)
		assert.Equal(t, Unknown, claim(t, k, payment).State)
		state, err := k.Settle(t.Context(), "n", "id", &store.Response{Status: 202})
		require.Equal(t, Unknown, state, err)
		assert.Equal(t, 202, claim(t, k, payment).Answer.Status)
	})
}

func TestKeysAreListedInPagesHoweverFewTheFilterSelects(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		k := open(t, at, nil)
		exec(t, k, `WITH RECURSIVE numbers (n) AS (SELECT 1000 UNION ALL SELECT n + 1 FROM numbers WHERE n < 3999)
			INSERT INTO retry_keys (id, name, fingerprint, state, run, instance, ttl, claimed_at, labels)
			SELECT CAST(n AS TEXT), 'n', '', CASE n % 2 WHEN 0 THEN 'unknown' ELSE 'answered' END, '', '', 0, n / 7, '{"Shop": "' || (n % 12) || '"}' FROM numbers`)
		listed := func(f Filter) (ids []string) {
			for next := ""; ; {
				after, err := ParseCursor(next)
				require.NoError(t, err)
				var page []Key
				page, next, err = k.List(t.Context(), "n", f, after)
				require.NoError(t, err)
				for _, key := range page {
					ids = append(ids, key.ID)
				}
				if next == "" {
					assert.IsIncreasing(t, ids)
					return ids
				}
			}
		}
		assert.Len(t, listed(Filter{}), 3000)
		assert.Len(t, listed(Filter{State: Unknown}), 1500)
		assert.Len(t, listed(Filter{Labels: []store.Label{{Name: "shop", Value: "5"}}}), 250)
		assert.Empty(t, listed(Filter{State: Unknown, Labels: []store.Label{{Name: "shop", Value: "5"}}}))
	})
}
