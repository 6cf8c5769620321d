package queue

import (
	"database/sql"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// reschedule takes a locked delivery from whoever has it, and gives it its next attempt.
func (e *Engine) reschedule(tx *store.Tx, d *Delivery, due time.Time) error {
	d.State, d.job, d.instance = Pending, sql.Null[int64]{}, sql.Null[string]{}
	d.setDue(due)
	e.announce(tx, d.lane(), d.dueAt.V)
	return d.save(tx)
}

// retire ends a locked delivery, which is deleted after keep, and takes it out of its line.
func (e *Engine) retire(tx *store.Tx, d *Delivery, keep time.Duration) error {
	d.inLine = false
	return e.end(tx, d, some(e.store.Now().Add(keep).UnixMilli()))
}

func (e *Engine) end(tx *store.Tx, d *Delivery, expiresAt sql.Null[int64]) error {
	d.job, d.instance, d.hold = sql.Null[int64]{}, sql.Null[string]{}, ""
	d.dueAt, d.NextAttemptAt, d.expiresAt = sql.Null[int64]{}, time.Time{}, expiresAt
	if !d.endedAt.Valid {
		d.endedAt = some(e.store.Now().UnixMilli())
	}
	if err := d.save(tx); err != nil || !d.line.Valid {
		return err
	}
	return e.advanceLine(tx, d.line.V)
}

func (e *Engine) advanceLine(tx *store.Tx, line string) error {
	return advance(e, tx, `seq = (`+firstInLine("$2")+`)`, line)
}

// firstInLine selects the seq of the earliest delivery in a line. BETWEEN keeps PostgreSQL on the index of lines.
func firstInLine(line string) string {
	return `SELECT seq FROM retry_deliveries WHERE line BETWEEN ` + line + ` AND ` + line + ` AND in_line ORDER BY line, seq LIMIT 1`
}

// advance makes due those deliveries d that a condition on $2 selects, each of which is the first of a locked line.
// It leaves one that is dead, or in whose line another has the turn: by a due time or, under schema 1, by a job.
func advance[T string | []int64](e *Engine, tx *store.Tx, firsts string, argument T) error {
	now := e.store.Now().UnixMilli()
	return tx.Each(func(row store.Row) error {
		var l lane
		err := row.Scan(&l.Queue, &l.Group, &l.Hold)
		e.announce(tx, l, now)
		return err
	}, `UPDATE retry_deliveries AS d SET due_at = $1 WHERE `+firsts+` AND state = 'pending'
		AND NOT EXISTS (SELECT 1 FROM retry_deliveries WHERE line = d.line AND job IS NOT NULL)
		AND NOT EXISTS (SELECT 1 FROM retry_deliveries WHERE line = d.line AND due_at IS NOT NULL AND (state = 'pending' OR instance IS NOT NULL))
		RETURNING queue, group_name, hold`, now, argument)
}
