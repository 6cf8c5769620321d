package queue

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

var ofAnn = Filter{Labels: label("customer", "ann")}

// apply also checks that a dry run gives the same count.
func (r *rig) apply(action Action, f Filter) int {
	r.t.Helper()
	counted, err := r.Count(r.t.Context(), action, "q", f)
	require.NoError(r.t, err)
	n, err := r.Apply(r.t.Context(), action, "q", f)
	require.NoError(r.t, err)
	assert.Equal(r.t, counted, n)
	return n
}

func TestEachActionTakesTheStatesThatItCanChange(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at).serve()
		finish := func(body, customer string, status int, state State) string {
			id := r.labelled(body, Keys{}, customer)
			r.next(body).answer <- status
			return r.await(id, state).ID
		}
		delivered, dropped, dead, bobs := finish("a", "ann", 200, Delivered), finish("b", "ann", 200, Delivered), finish("c", "ann", 400, Dead), finish("d", "bob", 400, Dead)
		r.exec(`DELETE FROM retry_requests WHERE seq = (SELECT seq FROM retry_deliveries WHERE id = $1)`, dropped)
		r.labelled("in flight", Keys{}, "ann")
		inFlight := r.next("in flight")
		require.NoError(t, r.SetPaused("q", true))
		in := func(state State) Filter { return Filter{State: state, Labels: ofAnn.Labels} }

		assert.Zero(t, r.apply(Redeliver, in(Delivering)))
		assert.Equal(t, 1, r.apply(Redeliver, ofAnn))
		assert.Equal(t, []string{dead}, r.found(in(Pending), false))
		assert.Equal(t, 1, r.apply(Redeliver, in(Pending)))
		assert.Equal(t, 2, r.apply(Cancel, ofAnn))
		assert.Zero(t, r.apply(Cancel, ofAnn))
		assert.Equal(t, 1, r.apply(Redeliver, in(Canceled)), "one of the two is still in flight")
		assert.Equal(t, 1, r.apply(Redeliver, in(Delivered)), "one of the two has no request")
		assert.Equal(t, []string{delivered, dead}, r.found(in(Pending), false))
		assert.Equal(t, 4, r.apply(Purge, ofAnn))

		inFlight.answer <- 500
		require.NoError(t, r.SetPaused("q", false))
		assert.Equal(t, []string{bobs}, r.found(Filter{}, false))
		assert.Equal(t, []int{1, 1, 1}, []int{r.rows("retry_deliveries"), r.rows("retry_requests"), r.rows("retry_labels")})
		r.idle()
	})
}

func TestEndingALineSendsNoneOfIt(t *testing.T) {
	for _, action := range []Action{Cancel, Purge} {
		t.Run(string(action), func(t *testing.T) {
			storetest.Each(t, func(t *testing.T, at store.Location) {
				r := newRig(t, at)
				r.queue.StopOnDead = true
				r.serve().die("head", Keys{Order: "line", Labels: store.Labels{"customer": "ann"}})
				for range 200 {
					r.labelled("behind", Keys{Order: "line"}, "ann")
				}
				last := r.labelled("last", Keys{Order: "line"}, "bob")
				assert.Equal(t, 201, r.apply(action, ofAnn))
				r.next("last").answer <- 200
				r.await(last, Delivered)
			})
		})
	}
}

func TestAPurgedAttemptInFlightStillHoldsItsLine(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at).serve()
		id := r.labelled("first", Keys{Order: "line"}, "ann")
		inFlight, waiter := r.next("first"), make(chan *Delivery)
		go func(d *Delivery) { waiter <- r.Await(t.Context(), d) }(r.await(id, Delivering))
		next := r.labelled("next", Keys{Order: "line"}, "bob")

		assert.Equal(t, 1, r.apply(Purge, ofAnn))
		assert.Equal(t, Canceled, (<-waiter).State)
		_, err := r.Get("q", id)
		assert.ErrorIs(t, err, ErrNotFound)
		assert.Equal(t, []int{1, 1}, []int{r.rows("retry_requests"), r.rows("retry_labels")})
		r.idle()

		inFlight.answer <- 500
		r.next("next").answer <- 200
		r.await(next, Delivered)
		assert.Equal(t, 2, r.rows("retry_deliveries"))
		assert.Equal(t, map[State]int64{Delivered: 2}, r.summary().Counts)
	})
}

func TestWhatIsLeftOfAPurgedAttemptGoesWithItsDeadInstance(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at).serve()
		r.labelled("first", Keys{Order: "line"}, "ann")
		r.next("first")
		r.labelled("next", Keys{Order: "line"}, "bob")
		r.apply(Purge, ofAnn)
		r.exec(`UPDATE retry_deliveries SET instance = 'dead' WHERE instance IS NOT NULL`)
		r.next("next")
		assert.Equal(t, 1, r.rows("retry_deliveries"))
	})
}

func TestAnActionLeavesWhatHasChangedSinceItWasFound(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at).serve()
		ids := []string{r.die("a", Keys{}), r.die("b", Keys{})}
		require.NoError(t, r.SetPaused("q", true))
		s, purge := bulkOf(Purge, "q", Filter{State: Dead})
		require.NoError(t, r.eachFound(t.Context(), s, func(found []int64) error {
			_, err := r.Redeliver("q", ids[0], "")
			require.NoError(t, err)
			return r.store.Write(func(tx *store.Tx) error { _, err := purge(r.Engine, tx, s, found); return err })
		}))
		assert.Equal(t, ids[:1], r.found(Filter{}, false))
	})
}

func filesOf(t *testing.T, at store.Location) []byte {
	var all []byte
	for _, suffix := range []string{"", "-wal"} {
		file, err := os.ReadFile(at.Path + suffix)
		require.NoError(t, err)
		all = append(all, file...)
	}
	return all
}

// assertIntact has SQLite check its file, and reads each request back.
func (r *rig) assertIntact() {
	var all []*Delivery
	require.NoError(r.t, r.store.Read(func(tx *store.Tx) error {
		verdict, err := store.Column[string](tx, `SELECT integrity_check FROM pragma_integrity_check`)
		assert.Equal(r.t, []string{"ok"}, verdict, err)
		all, err = deliveries(tx, `SELECT`+columns+`FROM retry_deliveries`)
		return err
	}))
	for _, d := range all {
		_, err := r.Request(d)
		require.NoError(r.t, err)
	}
}

// Rows move between pages as their neighbours grow and go, and each move could leave a copy behind.
func TestAPurgeLeavesNoByteInTheFilesOfSQLite(t *testing.T) {
	t.Parallel()
	const customers = 20
	at, random := storetest.SQLite(t), rand.New(rand.NewPCG(3, 4))
	r := newRig(t, at)
	r.queue.MaxPending = 1 << 20
	mark := func(customer int) string { return fmt.Sprintf("[of-%02d]", customer) }
	var senders sync.WaitGroup
	for i := range 6000 {
		customer := mark(random.IntN(customers))
		body := strings.Repeat(customer, []int{1, 10, 30, 100, 700}[random.IntN(5)])
		if i%200 == 0 {
			body = strings.Repeat(customer, 20_000)
		}
		senders.Go(func() { r.labelled(body, Keys{Group: customer}, customer) })
		if i%50 == 0 {
			senders.Wait()
		}
	}
	senders.Wait()
	for customer := range customers {
		r.apply(Cancel, Filter{Group: new(mark(customer))})
	}
	for customer := range customers {
		require.True(t, bytes.Contains(filesOf(t, at), []byte(mark(customer))))
		assert.Positive(t, r.apply(Purge, Filter{Labels: label("customer", mark(customer))}))
		assert.Zero(t, bytes.Count(filesOf(t, at), []byte(mark(customer))), mark(customer))
		if customer%10 == 0 {
			r.assertIntact()
		}
	}
}

func TestAPurgeSaysIfABackupKeepsItFromErasingAndHoldsUpNoRequest(t *testing.T) {
	t.Parallel()
	at := storetest.SQLite(t)
	r := newRig(t, at)
	r.labelled("the note of ann", Keys{}, "ann")
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: at.Path}).String())
	require.NoError(t, err)
	defer db.Close()
	backup, err := db.Query(`SELECT seq FROM retry_requests`)
	require.NoError(t, err)
	require.True(t, backup.Next())

	ctx, giveUp := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { _, err := r.Apply(ctx, Purge, "q", ofAnn); result <- err }()
	r.eventually(func() bool { return r.rows("retry_deliveries") == 0 }, "the row is deleted")
	for range 10 {
		r.accept("another's", "")
		time.Sleep(50 * time.Millisecond)
	}
	giveUp()
	assert.ErrorIs(t, <-result, store.ErrNotErased)

	require.NoError(t, backup.Close())
	assert.Zero(t, r.apply(Purge, ofAnn))
	assert.False(t, bytes.Contains(filesOf(t, at), []byte("the note of ann")))
}

func TestAnActionNeverReachesWhatIsAcceptedAfterItBegan(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at)
		const dead = `INSERT INTO retry_deliveries (id, queue, state, in_line, attempts, record, accepted_at) VALUES ($1, 'q', 'dead', false, 0, '{}', 0)`
		r.exec(dead, "before")
		s, _ := bulkOf(Redeliver, "q", Filter{})
		require.NoError(t, r.eachFound(t.Context(), s, func(found []int64) error {
			assert.Len(t, found, 1)
			r.exec(dead, "after")
			return r.store.Read(func(tx *store.Tx) error {
				more, err := s.next(tx, 1)
				assert.Empty(t, more)
				return err
			})
		}))
	})
}
