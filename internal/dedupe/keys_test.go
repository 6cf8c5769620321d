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
