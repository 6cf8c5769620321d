package queue

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// Summary is how a queue stands.
type Summary struct {
	Name string
	// Served says that this instance has the queue in its configuration.
	Served, Paused bool
	Counts         map[State]int64
	// Bytes is the size of the requests' bodies that are kept.
	Bytes int64
	// Oldest is the age of the oldest delivery that has not ended.
	Oldest time.Duration
	// PausedGroups counts those that are, and FailingGroups the others whose last attempt has failed.
	PausedGroups, FailingGroups int64
}

type summaries map[string]*Summary

func (all summaries) of(name string) *Summary {
	if all[name] == nil {
		all[name] = &Summary{Name: name, Counts: map[State]int64{}}
	}
	return all[name]
}

// Summaries lists, by name, the queues that are served, are paused or have deliveries.
func (e *Engine) Summaries() ([]*Summary, error) {
	all := summaries{}
	for name := range e.dispatcher.queues() {
		all.of(name).Served = true
	}
	err := e.store.Read(func(tx *store.Tx) error {
		paused, err := store.Column[string](tx, `SELECT queue FROM retry_paused`)
		if err != nil {
			return err
		}
		for _, name := range paused {
			all.of(name).Paused = true
		}
		counts, err := e.store.Counts(tx, "")
		for _, c := range counts {
			all.of(c.Queue).Counts[State(c.State)] = c.N
			all.of(c.Queue).Bytes += c.Bytes
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	// These look at rows, and a damaged one must not hide the counts.
	err = e.store.Read(func(tx *store.Tx) error {
		return errors.Join(all.addOldest(tx, e.store.Now()), all.addDelivering(tx), all.addGroups(tx, e))
	})
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		return nil, err
	}
	return slices.SortedFunc(maps.Values(all), func(a, b *Summary) int { return cmp.Compare(a.Name, b.Name) }), nil
}

func (all summaries) addOldest(tx *store.Tx, now time.Time) error {
	for _, s := range all {
		if s.Counts[Pending] == 0 {
			continue
		}
		for _, state := range []State{Pending, Delivering} {
			acceptedAt := now.UnixMilli()
			if _, err := tx.Get([]any{&acceptedAt}, `SELECT accepted_at`+following(tx)+`ORDER BY state, seq LIMIT 1`, s.Name, string(state), 0); err != nil {
				return err
			}
			s.Oldest = max(s.Oldest, now.Sub(time.UnixMilli(acceptedAt)))
		}
	}
	return nil
}

// addDelivering takes the deliveries in flight out of the pending ones, with which the store counts them.
func (all summaries) addDelivering(tx *store.Tx) error {
	return tx.Each(func(row store.Row) error {
		var name string
		var state State
		err := row.Scan(&name, &state)
		if s := all[name]; s != nil && state == Delivering && s.Counts[Pending] > 0 {
			s.Counts[Pending]--
			s.Counts[Delivering]++
		}
		return err
	}, `SELECT queue, state FROM retry_deliveries WHERE instance IS NOT NULL`)
}

func (all summaries) addGroups(tx *store.Tx, e *Engine) error {
	return tx.Each(func(row store.Row) error {
		var name string
		var paused, failing int64
		err := row.Scan(&name, &paused, &failing)
		if q := e.Served(name); q != nil && q.Groups != nil {
			all.of(name).PausedGroups, all.of(name).FailingGroups = paused, failing
		}
		return err
	}, `SELECT queue, count(paused_at), count(CASE WHEN paused_at IS NULL THEN failing_since END) FROM retry_groups GROUP BY queue`)
}
