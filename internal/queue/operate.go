package queue

import (
	"cmp"
	"database/sql"
	"errors"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/policy"
)

// The reasons for which an operator's wish is not met.
var (
	ErrNotFound  = errors.New("the queue has no such delivery")
	ErrInFlight  = errors.New("an attempt is in flight; wait for its end")
	ErrDelivered = errors.New("it has been delivered")
	ErrChanged   = errors.New("its state has changed since you saw it, so nothing was done; look at it again")
	ErrDropped   = errors.New("it has been delivered, and its request was then dropped to make room")
)

// Redeliver gives a delivery a fresh count and clock, and an attempt as soon as its line allows. Unless seen is empty,
// it must still be in that state: somebody else may have redelivered it meanwhile, and it must not then be delivered twice.
func (e *Engine) Redeliver(queue, id string, seen State) (*Delivery, error) {
	return e.change(queue, id, func(tx *store.Tx, d *Delivery) (refusal, err error) {
		if seen != "" && d.State != seen {
			return ErrChanged, nil
		}
		if d.instance.Valid {
			return ErrInFlight, nil
		}
		if d.State == Delivered {
			if kept, err := tx.Exists(`SELECT 1 FROM retry_requests WHERE seq = $1`, d.seq); !kept {
				return ErrDropped, err
			}
		}
		return nil, e.revive(tx, d)
	})
}

func (e *Engine) revive(tx *store.Tx, d *Delivery) error {
	if err := tx.Exec(`DELETE FROM retry_responses WHERE seq = $1`, d.seq); err != nil {
		return err
	}
	if err := tx.Exec(`UPDATE retry_deliveries SET redelivered_at = $2 WHERE seq = $1`, d.seq, e.store.Now().UnixMilli()); err != nil {
		return err
	}
	hasTurn := d.State == Pending && (d.dueAt.Valid || d.job.Valid)
	d.State, d.Attempts, d.inLine, d.hold = Pending, 0, d.line.Valid, ""
	d.dueAt, d.endedAt, d.expiresAt = sql.Null[int64]{}, sql.Null[int64]{}, sql.Null[int64]{}
	d.afresh()
	if !d.line.Valid || hasTurn {
		return e.reschedule(tx, d, e.store.Now())
	}
	if err := d.save(tx); err != nil {
		return err
	}
	return e.advanceLine(tx, d.line.V)
}

// Cancel ends a delivery. An attempt in flight goes on, and holds its line until it ends.
func (e *Engine) Cancel(queue, id string) (*Delivery, error) {
	return e.change(queue, id, func(tx *store.Tx, d *Delivery) (refusal, err error) {
		if d.State == Delivered {
			return ErrDelivered, nil
		}
		return nil, e.cancel(tx, d)
	})
}

func (e *Engine) cancel(tx *store.Tx, d *Delivery) error {
	d.State, d.Reason = Canceled, policy.Canceled
	if d.instance.Valid {
		return d.save(tx)
	}
	return e.retire(tx, d, d.KeepDead)
}

func (e *Engine) change(queue, id string, apply func(*store.Tx, *Delivery) (refusal, err error)) (*Delivery, error) {
	seen, err := e.Get(queue, id)
	if err != nil {
		return nil, err
	}
	var d *Delivery
	var refusal error
	err = e.store.Write(func(tx *store.Tx) (err error) {
		refusal = ErrNotFound
		d, err = seen.lock(tx)
		if d != nil && d.State != purged {
			refusal, err = apply(tx, d)
		}
		return err
	})
	e.store.Announce(id)
	return d, cmp.Or(err, refusal)
}

// SetPaused stops or resumes the attempts of a queue, on all instances and over restarts.
func (e *Engine) SetPaused(queue string, paused bool) error {
	return e.store.Write(func(tx *store.Tx) error {
		if paused {
			return tx.Exec(`INSERT INTO retry_paused VALUES ($1) ON CONFLICT DO NOTHING`, queue)
		}
		tx.AfterCommit(e.lookAgain)
		return tx.Exec(`DELETE FROM retry_paused WHERE queue = $1`, queue)
	})
}

// lookAgain has every instance find the deliveries that it had to pass over.
func (e *Engine) lookAgain() {
	e.dispatcher.hear(store.Everything)
	e.store.Announce(store.Everything)
}
