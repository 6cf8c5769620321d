package queue

import (
	"time"

	"github.com/caddy-retry/caddy-retry/internal/nudge"
	"github.com/caddy-retry/caddy-retry/internal/store"
)

const (
	// mostPerSecond is more than any fleet accepts in a second, and mostUncommitted more than it has in open transactions.
	mostPerSecond   = 100_000
	mostUncommitted = 500
)

// usage is what a queue holds against its limits.
type usage struct {
	pending   int64
	bytes     int64 // of all bodies
	delivered int64 // of those that may be dropped
	read      time.Time
}

func (e *Engine) usage(tx *store.Tx, queue string) (usage, error) {
	u := usage{read: time.Now()}
	counts, err := e.store.Counts(tx, queue)
	for _, c := range counts {
		u.bytes += c.Bytes
		switch State(c.State) {
		case Pending:
			u.pending = c.N
		case Delivered:
			u.delivered = c.Bytes
		default:
		}
	}
	if err == nil {
		e.usages.Store(queue, u)
	}
	return u, err
}

// checkRoom makes requests take turns only where those that have yet to commit could pass a limit.
func (a *acceptance) checkRoom(tx *store.Tx) error {
	e, q := a.engine, a.queue
	if crowded := q.crowdedAt(q.MaxPending); q.MaxBytes == 0 {
		recent, _ := e.usages.Load(q.Name)
		if u, ok := recent.(usage); ok && time.Since(u.read) < time.Second && u.pending+mostPerSecond < crowded {
			return nil
		}
		if u, err := e.usage(tx, q.Name); err != nil || u.pending+mostUncommitted < crowded {
			return err
		}
	}
	if err := tx.Lock("room " + q.Name); err != nil {
		return err
	}
	u, err := e.usage(tx, q.Name)
	if err == nil {
		err = a.checkShare(tx, u)
	}
	if a.dead == nil { // The body of one that is revived counts already.
		u.bytes += a.size
	}
	switch {
	case u.pending >= q.MaxPending, q.MaxBytes > 0 && u.bytes-u.delivered > q.MaxBytes:
		a.refusal = ErrFull
	case a.refusal == nil && q.MaxBytes > 0 && u.bytes > q.MaxBytes && a.request != nil:
		tx.AfterCommit(func() { nudge.Send(e.overfull) })
	}
	return err
}

// dropDeliveredBodies drops the oldest requests that were delivered, while their queue is over max_bytes or the disk is low.
func (e *Engine) dropDeliveredBodies() {
	whileLow := max(8<<20, e.wanted.Swap(0)) // in each round, as the room shows only when the store has deleted them
	low := !e.store.HasRoom(whileLow)
	for name, q := range e.dispatcher.queues() {
		var u usage
		if q.MaxBytes == 0 && !low || e.store.Read(func(tx *store.Tx) (err error) { u, err = e.usage(tx, name); return err }) != nil {
			continue
		}
		var excess int64
		if q.MaxBytes > 0 {
			excess = u.bytes - q.MaxBytes
		}
		if low {
			excess = max(excess, whileLow)
		}
		excess = min(excess, u.delivered)
		if excess > 0 {
			e.dropBodies(name, excess)
		}
	}
}

func (e *Engine) dropBodies(queue string, excess int64) {
	_ = e.store.InBatches(func(tx *store.Tx, most int) (int64, error) {
		var rows []int64
		left := excess
		err := tx.Each(func(row store.Row) error {
			var seq, size int64
			err := row.Scan(&seq, &size)
			if left > 0 {
				rows, left = append(rows, seq), left-size
			}
			return err
		}, `SELECT seq, size FROM retry_deliveries WHERE queue BETWEEN $1 AND $1 AND state = 'delivered' AND size > 0
			ORDER BY queue, seq LIMIT $2 + 0`+tx.SkipLocked(), queue, most)
		if err == nil {
			err = tx.Exec(`DELETE FROM retry_requests WHERE seq`+tx.OneOf("$1"), rows)
		}
		if err != nil {
			return 0, err
		}
		tx.AfterCommit(func() { excess = left })
		return tx.Count(`UPDATE retry_deliveries SET size = 0 WHERE seq`+tx.OneOf("$1"), rows)
	})
}
