package queue

import (
	"cmp"
	"context"
	"database/sql"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// RedeliverDead redelivers all dead deliveries, oldest first, and returns how many. If ctx ends or the
// instance stops, it returns with those that it has not reached still dead.
func (e *Engine) RedeliverDead(ctx context.Context, queue string) (n int, err error) {
	return e.changeDead(ctx, queue, "", func(tx *store.Tx, batch []int64) ([]int64, error) {
		now, groups := e.store.Now().UnixMilli(), map[string]bool{}
		var revived []int64
		err := tx.Each(func(row store.Row) error {
			var seq int64
			var group string
			err := row.Scan(&seq, &group)
			revived, groups[group] = append(revived, seq), true
			return err
		}, `UPDATE retry_deliveries SET state = 'pending', attempts = 0, in_line = line IS NOT NULL, ended_at = NULL, expires_at = NULL,
			redelivered_at = $2, due_at = CASE WHEN line IS NULL THEN CAST($2 AS BIGINT) END
			WHERE seq`+tx.OneOf("$1")+`AND state = 'dead' RETURNING seq, group_name`, batch, now)
		if err != nil {
			return nil, err
		}
		for group := range groups {
			e.announce(tx, lane{Queue: queue, Group: group}, now)
		}
		if err := tx.Exec(`DELETE FROM retry_responses WHERE seq`+tx.OneOf("$1"), revived); err != nil {
			return nil, err
		}
		return revived, advance(e, tx, `seq`+tx.OneOf("$2")+`AND seq = (`+firstInLine("d.line")+`)`, revived)
	})
}

// changeDead goes once through the dead deliveries that meet a further condition, in batches whose lines are locked.
// change must pass over those that are no longer dead, and return the others.
func (e *Engine) changeDead(ctx context.Context, queue, condition string, change func(*store.Tx, []int64) ([]int64, error)) (n int, err error) {
	for after := int64(0); ; {
		if e.running.Err() != nil || ctx.Err() != nil {
			return n, cmp.Or(context.Cause(ctx), ErrStopping)
		}
		batch, lines, err := e.findDead(queue, condition, after)
		if err != nil || len(batch) == 0 {
			return n, err
		}
		var changed []int64
		err = e.store.Write(func(tx *store.Tx) (err error) {
			if err = tx.Lock(lines...); err == nil {
				changed, err = change(tx, batch)
			}
			return err
		})
		if err != nil {
			return n, err
		}
		n, after = n+len(changed), batch[len(batch)-1]
	}
}

func (e *Engine) findDead(queue, condition string, after int64) (batch []int64, lines []string, err error) {
	const size = 250 // PostgreSQL's default leaves room for 6,400 locks in all.
	err = e.store.Read(func(tx *store.Tx) error {
		return tx.Each(func(row store.Row) error {
			var seq int64
			var line sql.Null[string]
			err := row.Scan(&seq, &line)
			batch = append(batch, seq)
			if line.Valid {
				lines = append(lines, line.V)
			}
			return err
		}, `SELECT seq, line`+following+condition+` ORDER BY state, seq LIMIT $4 + 0`, queue, string(Dead), after, size)
	})
	return batch, lines, err
}

// lineFreer frees the lines that dead deliveries hold, where the configuration no longer says that they should.
// It looks again at ever longer intervals, since attempts and instances with the old one may still be at work.
type lineFreer struct {
	engine *Engine
	rounds map[*Queue]int
}

func (f *lineFreer) run() {
	const hourOrSo = 4096 // rounds of a second
	rounds := map[*Queue]int{}
	for _, q := range f.engine.dispatcher.queues() {
		n := f.rounds[q]
		due := !q.StopOnDead && (n&(n-1) == 0 || n%hourOrSo == 0)
		if !due || f.free(q) == nil {
			n++
		}
		rounds[q] = n
	}
	f.rounds = rounds
}

func (f *lineFreer) free(q *Queue) error {
	_, err := f.engine.changeDead(f.engine.running, q.Name, ` AND expires_at IS NULL`, func(tx *store.Tx, batch []int64) ([]int64, error) {
		found, err := deliveries(tx, `SELECT`+columns+`FROM retry_deliveries WHERE seq`+tx.OneOf("$1")+`AND state = 'dead'`+tx.ForUpdate(), batch)
		for i := 0; i < len(found) && err == nil; i++ {
			err = f.engine.retire(tx, found[i], q.KeepDead)
		}
		return nil, err
	})
	return err
}
