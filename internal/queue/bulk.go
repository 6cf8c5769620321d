package queue

import (
	"cmp"
	"context"
	"slices"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// Action is something that an operator does to all the deliveries that a filter selects.
type Action string

// The actions.
const (
	// Redeliver passes over those in flight, and those whose request has been dropped.
	Redeliver Action = "redeliver"
	// Cancel passes over those that are delivered or canceled.
	Cancel Action = "cancel"
	// Purge deletes them, with all that is stored for them.
	Purge Action = "purge"
)

// Actions lists them.
var Actions = []Action{Redeliver, Cancel, Purge}

// changer changes those of some deliveries that its search still selects, and returns how many. Their lines are locked.
type changer func(e *Engine, tx *store.Tx, s *deliverySearch, batch []int64) (int, error)

// bulkOf says how an action is done. Those that end deliveries start with the newest, or the end of one would let the next in its line be sent.
func bulkOf(action Action, queue string, f Filter) (*deliverySearch, changer) {
	switch action {
	case Cancel:
		return newSearch(queue, f, []State{Pending, Delivering, Dead}, Cursor{NewestFirst: true}), (*Engine).cancelBatch
	case Purge:
		return newSearch(queue, f, States, Cursor{NewestFirst: true}), (*Engine).purgeBatch
	default:
	}
	f.State = cmp.Or(f.State, Dead)
	s := newSearch(queue, f, []State{Pending, Delivered, Dead, Canceled}, Cursor{})
	switch f.State {
	case Pending:
		return s, (*Engine).restartBatch
	case Delivered:
		s.also = ` AND (SELECT true FROM retry_requests WHERE seq = d.seq)`
	case Canceled:
		s.also = ` AND instance IS NULL`
	default:
	}
	return s, (*Engine).reviveBatch
}

// Count returns how many deliveries an action would change now.
func (e *Engine) Count(ctx context.Context, action Action, queue string, f Filter) (n int, err error) {
	s, _ := bulkOf(action, queue, f)
	err = e.eachFound(ctx, s, func(found []int64) error {
		n += len(found)
		return nil
	})
	return n, err
}

// Apply does an action to the deliveries that were accepted before it began, and returns to how many. A filter without a state
// has Redeliver take the dead ones. If ctx ends or the instance stops, those that it has not reached stay as they were.
func (e *Engine) Apply(ctx context.Context, action Action, queue string, f Filter) (n int, err error) {
	s, change := bulkOf(action, queue, f)
	n, err = e.changeFound(ctx, s, change)
	if err == nil && action == Purge { // Also for none, since an earlier purge may have failed at this step.
		err = e.store.Erase(ctx)
	}
	return n, err
}

// eachFound takes many at a time, since each search reads to their end the states in which it finds too few.
func (e *Engine) eachFound(ctx context.Context, s *deliverySearch, use func(found []int64) error) error {
	const most = 100_000
	var newest int64
	err := e.store.Read(func(tx *store.Tx) error {
		_, err := tx.Get([]any{&newest}, `SELECT coalesce(max(seq), 0) FROM retry_deliveries`)
		return err
	})
	s.below = newest + 1
	for more := true; more && err == nil; {
		var found []int64
		err = e.store.Search(ctx, func(tx *store.Tx) (err error) {
			found, err = s.next(tx, most)
			return err
		})
		if err == nil {
			more, err = len(found) == most, use(found)
		}
	}
	return err
}

func (e *Engine) changeFound(ctx context.Context, s *deliverySearch, change changer) (n int, err error) {
	stopped := func() error {
		if e.running.Err() != nil {
			return ErrStopping
		}
		return context.Cause(ctx)
	}
	err = e.eachFound(ctx, s, func(found []int64) (err error) {
		for len(found) > 0 && err == nil {
			err = e.store.InBatches(func(tx *store.Tx, most int) (int64, error) {
				batch := found[:min(most, len(found))]
				if len(batch) == 0 || stopped() != nil {
					return 0, nil
				}
				if err := lockLines(tx, batch); err != nil {
					return 0, err
				}
				changed, err := change(e, tx, s, batch)
				tx.AfterCommit(func() { n, found = n+changed, found[len(batch):] })
				return int64(len(batch)), err
			})
			if len(found) > 0 {
				err = cmp.Or(err, stopped())
			}
		}
		return err
	})
	return n, err
}

func lockLines(tx *store.Tx, batch []int64) error {
	lines, err := store.Column[string](tx, `SELECT coalesce(line, '') FROM retry_deliveries WHERE seq`+tx.OneOf("$1"), batch)
	if err != nil {
		return err
	}
	return tx.Lock(slices.DeleteFunc(lines, func(line string) bool { return line == "" })...)
}

// changeEach is for the changes that need a delivery's record.
func changeEach(tx *store.Tx, s *deliverySearch, batch []int64, change func(*store.Tx, *Delivery) error) (int, error) {
	found, err := s.read(tx, batch, tx.ForUpdate())
	for i := 0; i < len(found) && err == nil; i++ {
		err = change(tx, found[i])
	}
	return len(found), err
}

// announceEnd wakes the clients that wait for a delivery which tx is about to end.
func (e *Engine) announceEnd(tx *store.Tx, d *Delivery) {
	if !d.State.Ended() {
		tx.AfterCommit(func() { e.store.Announce(d.ID) })
	}
}

func (e *Engine) restartBatch(tx *store.Tx, s *deliverySearch, batch []int64) (int, error) {
	return changeEach(tx, s, batch, e.revive)
}

func (e *Engine) cancelBatch(tx *store.Tx, s *deliverySearch, batch []int64) (int, error) {
	return changeEach(tx, s, batch, func(tx *store.Tx, d *Delivery) error {
		e.announceEnd(tx, d)
		return e.cancel(tx, d)
	})
}

// reviveBatch is revive for deliveries that have ended, in a few statements for all of them.
func (e *Engine) reviveBatch(tx *store.Tx, s *deliverySearch, batch []int64) (int, error) {
	now, groups := e.store.Now().UnixMilli(), map[string]bool{}
	args := store.Arguments{now}
	statement := `UPDATE retry_deliveries AS d SET state = 'pending', attempts = 0, in_line = line IS NOT NULL, ended_at = NULL, expires_at = NULL,
		redelivered_at = $1, due_at = CASE WHEN line IS NULL THEN CAST($1 AS BIGINT) END
		WHERE ` + s.stillSelected(tx, &args, batch) + ` RETURNING seq, group_name`
	var revived []int64
	err := tx.Each(func(row store.Row) error {
		var seq int64
		var group string
		err := row.Scan(&seq, &group)
		revived, groups[group] = append(revived, seq), true
		return err
	}, statement, args...)
	if err != nil {
		return 0, err
	}
	for group := range groups {
		e.announce(tx, lane{Queue: s.queue, Group: group}, now)
	}
	if err := tx.Exec(`DELETE FROM retry_responses WHERE seq`+tx.OneOf("$1"), revived); err != nil {
		return 0, err
	}
	return len(revived), advance(e, tx, `seq`+tx.OneOf("$2")+`AND seq = (`+firstInLine("d.line")+`)`, revived)
}
