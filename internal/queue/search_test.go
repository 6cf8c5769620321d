package queue

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

func label(name, value string) []store.Label { return []store.Label{{Name: name, Value: value}} }

func (r *rig) labelled(body string, keys Keys, customer string) string {
	r.t.Helper()
	keys.Labels = store.Labels{}.With("customer", customer)
	d, _, err := r.offer(body, keys)
	require.NoError(r.t, err)
	return d.ID
}

// found pages through all that a filter selects.
func (r *rig) found(f Filter, newestFirst bool) (ids []string) {
	r.t.Helper()
	for from := (Cursor{NewestFirst: newestFirst}); ; {
		page, next, err := r.List(r.t.Context(), "q", f, from)
		require.NoError(r.t, err)
		for _, d := range page {
			ids = append(ids, d.ID)
		}
		if next == "" {
			return ids
		}
		from.After, _ = strconv.ParseInt(next, 10, 64)
	}
}

// The deliveries of fill are numbered from 1. All that is known of one follows from its number.
const filled = 12_000

func stateOf(n int) State { return []State{Delivered, Dead, Delivered, Canceled, Pending}[n%5] }

func timeOf(n int) int64 {
	if stateOf(n) == Pending {
		return int64(n)
	}
	return int64(n + n%7*1000)
}

var labelsOf = map[string]func(n int) string{
	"all": func(int) string { return "yes" }, "most": func(n int) string { return fmt.Sprint(min(1, n%31)) }, "customer": func(n int) string { return fmt.Sprint(n % 97) },
}

// fill writes rows for this queue, and each tenth for another.
func (r *rig) fill() {
	for first := 1; first <= filled; first += 1000 {
		r.exec(`WITH RECURSIVE numbers (n) AS (SELECT CAST($2 AS INTEGER) UNION ALL SELECT n + 1 FROM numbers WHERE n < $1)
		INSERT INTO retry_deliveries (id, queue, state, in_line, attempts, record, group_name, accepted_at, ended_at)
		SELECT CAST(n AS TEXT), CASE n % 10 WHEN 0 THEN 'other' ELSE 'q' END,
			CASE n % 5 WHEN 1 THEN 'dead' WHEN 3 THEN 'canceled' WHEN 4 THEN 'pending' ELSE 'delivered' END,
			false, 0, '{}', substr('abc', 1, n % 4), n, CASE WHEN n % 5 < 4 THEN n + n % 7 * 1000 END FROM numbers ORDER BY numbers.n`, min(first+999, filled), first)
	}
	rows := map[int64][]int64{}
	for n := 1; n <= filled; n++ {
		d := Delivery{Queue: map[bool]string{true: "other", false: "q"}[n%10 == 0], Group: "abc"[:n%4]}
		for name, value := range labelsOf {
			d.Labels = d.Labels.With(name, value(n))
		}
		for _, id := range d.labelIDs() {
			rows[id] = append(rows[id], int64(n))
		}
	}
	for id, all := range rows {
		for numbers := range slices.Chunk(all, 500) { // With the race detector, one transaction for all would pass the store's time limit.
			require.NoError(r.t, r.store.Write(func(tx *store.Tx) error {
				return errors.Join(
					tx.Exec(`INSERT INTO retry_labels SELECT CAST($1 AS BIGINT), seq FROM retry_deliveries WHERE seq`+tx.OneOf("$2"), id, numbers),
					tx.Exec(`UPDATE retry_deliveries SET label_bits = label_bits | $1 WHERE seq`+tx.OneOf("$2"), labelBits([]int64{id}), numbers))
			}))
		}
	}
	r.exec(`UPDATE retry_deliveries SET label_bits = $1 WHERE seq < 200`, -1) // These seem to have every label.
}

func randomFilter(random *rand.Rand) (f Filter) {
	maybe := func() bool { return random.IntN(2) == 0 }
	if maybe() {
		f.State = States[random.IntN(len(States))]
	}
	if maybe() {
		f.Group = new("abc"[:random.IntN(4)])
	}
	f.Since = time.UnixMilli(1 + random.Int64N(filled))
	f.Until = f.Since.Add(time.Duration(random.IntN(1500)) * time.Millisecond)
	for _, name := range []string{"all", "most", "customer"} {
		if maybe() {
			f.Labels = append(f.Labels, store.Label{Name: name, Value: labelsOf[name](random.IntN(filled))})
		}
	}
	return f
}

func selectedBy(f Filter) (ids []string) {
	for n := 1; n <= filled; n++ {
		at := time.UnixMilli(timeOf(n))
		differs := func(l store.Label) bool { return labelsOf[l.Name](n) != l.Value }
		switch {
		case n%10 == 0, f.State != "" && f.State != stateOf(n), f.Group != nil && *f.Group != "abc"[:n%4]:
		case at.Before(f.Since), !f.Until.IsZero() && at.After(f.Until), slices.ContainsFunc(f.Labels, differs):
		default:
			ids = append(ids, strconv.Itoa(n))
		}
	}
	return ids
}

func TestASearchFindsWhatItsFilterSaysWhicheverIndexItWalks(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r, random := newRig(t, at), rand.New(rand.NewPCG(1, 2))
		r.fill()
		filters := []Filter{{Labels: label("customer", "5")}, {State: Canceled, Group: new("")}, {Labels: label("most", "1"), State: Dead}}
		for range 20 {
			filters = append(filters, randomFilter(random))
		}
		for i, f := range filters {
			want := selectedBy(f)
			n, err := r.Count(t.Context(), Purge, "q", f)
			assert.Equal(t, len(want), n, err)
			if i%2 == 1 {
				slices.Reverse(want)
			}
			require.Equal(t, want, r.found(f, i%2 == 1), "%+v", f)
		}

		walksTheLabel := func(f Filter) bool {
			s := newSearch("q", f, States, Cursor{})
			require.NoError(t, r.store.Read(s.plan))
			return s.walksTheLabel
		}
		assert.True(t, walksTheLabel(Filter{Group: new("a")}))
		assert.False(t, walksTheLabel(Filter{Labels: label("all", "yes"), Group: new("")}))
		assert.True(t, walksTheLabel(Filter{Labels: append(label("all", "yes"), label("customer", "5")...), State: Dead}))
	})
}

func TestALabelIsFoundAsItWasSentThoughItIsStoredCutAndCleaned(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at)
		for _, customer := range []string{strings.Repeat("é", 200), "nul\x00 and \xff", `'; --%`} {
			id := r.labelled("", Keys{}, customer)
			assert.Equal(t, []string{id}, r.found(Filter{Labels: label("CUSTOMER", customer)}, false))
			d, err := r.Get("q", id)
			require.NoError(t, err)
			assert.LessOrEqual(t, len(d.Labels["customer"]), 256)
			assert.Equal(t, []string{id}, r.found(Filter{Labels: label("customer", d.Labels["customer"])}, false))
		}
		assert.Empty(t, r.found(Filter{Labels: label("customer", "%")}, false))
	})
}

func TestManySearchesLeaveConnectionsForTheTraffic(t *testing.T) {
	storetest.Each(t, func(t *testing.T, at store.Location) {
		r := newRig(t, at)
		id := r.accept("a", "")
		ctx, end := context.WithCancel(t.Context())
		defer end()
		reading := make(chan struct{}, 8)
		for range cap(reading) {
			go func() {
				_ = r.store.Search(ctx, func(tx *store.Tx) error {
					return tx.Each(func(store.Row) error {
						reading <- struct{}{}
						<-ctx.Done()
						return nil
					}, `SELECT seq FROM retry_deliveries`)
				})
			}()
		}
		<-reading
		<-reading
		for range 100 {
			_, err := r.Get("q", id)
			require.NoError(t, err)
		}
		assert.Empty(t, reading)
	})
}
