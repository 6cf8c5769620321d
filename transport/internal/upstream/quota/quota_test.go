package quota

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
)

// send goes as soon as it may, and returns when that is.
func send(q *Quota, now time.Time) time.Time {
	q.Advance(now, 0)
	now = now.Add(q.Opens(now, gate.Request{}))
	q.Advance(now, 0)
	q.Take(now)
	q.Send(now, gate.Ticket{})
	return now
}

// A refusal rests on it.
func TestATurnIsNeverOverstated(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q := &Quota{Size: Size{Rate: rapid.IntRange(1, 20).Draw(t, "rate"), Period: time.Second}}
		now := time.Now()
		for _, gap := range rapid.SliceOf(rapid.IntRange(0, 400)).Draw(t, "gaps") {
			now = send(q, now.Add(time.Duration(gap)*time.Millisecond))
		}
		ahead := rapid.IntRange(0, 100).Draw(t, "ahead")
		turn, went := q.Turn(now, ahead), now
		for range ahead + 1 {
			went = send(q, went)
		}
		require.LessOrEqual(t, turn, went.Sub(now))
		require.GreaterOrEqual(t, float64(turn), 0.98*float64(went.Sub(now))-1e7)
	})
}

func TestTheLogIsSmallWhateverTheRate(t *testing.T) {
	q, now := &Quota{Size: Size{Rate: 1e9, Period: time.Second}}, time.Now()
	for range 50_000 {
		now = send(q, now.Add(100*time.Microsecond))
	}
	assert.Less(t, len(q.sent.log), 110)
}

func TestAHugeBacklogDoesNotOverflow(t *testing.T) {
	q := &Quota{Size: Size{Rate: 1, Period: 366 * 24 * time.Hour}}
	assert.Positive(t, q.Turn(time.Now(), 400))
}
