package queue

import (
	"errors"
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// sweepGroups ends the deliveries that have been paused for too long, and deletes the rows of groups that are gone.
func (e *Engine) sweepGroups(q *Queue) error {
	return errors.Join(e.endLongPaused(q), e.forgetGoneGroups(q))
}

func sweepGroupsPause(q *Queue, _ int) time.Duration { return q.KeepDead / 100 }

func (e *Engine) endLongPaused(q *Queue) error {
	if q.Groups == nil {
		return nil
	}
	before := e.store.Now().Add(-q.KeepDead).UnixMilli()
	if found, err := e.store.Exists(`SELECT 1 FROM retry_groups WHERE queue = $1 AND paused_at <= $2`, q.Name, before); !found {
		return err
	}
	for after := int64(0); e.running.Err() == nil; {
		var found []*Delivery
		err := e.store.Read(func(tx *store.Tx) (err error) {
			found, err = deliveries(tx, `SELECT`+columns+following(tx)+`AND `+pausedBefore("$4")+` ORDER BY state, seq LIMIT 100`, q.Name, string(Pending), after, before)
			return err
		})
		for i := 0; i < len(found) && err == nil && e.running.Err() == nil; i++ {
			after, err = found[i].seq, e.endPaused(q, found[i], before)
		}
		if err != nil || len(found) == 0 {
			return err
		}
	}
	return nil
}

// pausedBefore is the condition that a delivery has been waiting in a paused group since a time.
func pausedBefore(parameter string) string {
	return `coalesce(redelivered_at, accepted_at) <= ` + parameter + ` AND (SELECT paused_at FROM retry_groups g
		WHERE g.queue = retry_deliveries.queue AND g.group_name = retry_deliveries.group_name) <= ` + parameter
}

func (e *Engine) endPaused(q *Queue, seen *Delivery, before int64) error {
	var request *Request
	if q.Notices != nil {
		request, _ = e.requestOf(seen) // The notice can do without it.
	}
	var ended *Delivery
	err := e.store.Write(func(tx *store.Tx) error {
		ended = nil
		d, err := seen.lock(tx)
		if d == nil || d.State != Pending {
			return err
		}
		if still, err := tx.Exists(`SELECT 1 FROM retry_deliveries WHERE seq = $1 AND `+pausedBefore("$2"), d.seq, before); !still {
			return err
		}
		ended, d.State, d.Reason, d.KeepDead = d, Dead, PausedTooLong, q.KeepDead
		return e.conclude(tx, q, d, request)
	})
	if err == nil && ended != nil {
		e.tell(q, ended, Outcome{Err: errors.New("its group has been paused for keep_dead"), Unsent: true})
	}
	if errors.Is(err, store.ErrDamaged) { // It must not stand in the way of the others.
		return nil
	}
	return err
}

// forgetGoneGroups looks without a lock. A group that fails again meanwhile loses no more than the time of its first failure.
func (e *Engine) forgetGoneGroups(q *Queue) error {
	counts, first := e.store.GroupCounts()
	now := e.store.Now().UnixMilli()
	var gone []string
	err := e.store.Read(func(tx *store.Tx) (err error) {
		gone, err = store.Column[string](tx, `SELECT group_name FROM retry_groups WHERE queue = $2 AND paused_at IS NULL
			EXCEPT SELECT group_name FROM `+counts+` WHERE queue = $2 GROUP BY group_name HAVING sum(n) > 0`, first, q.Name)
		return err
	})
	for batch := range slices.Chunk(gone, 250) {
		if err != nil {
			break
		}
		err = e.store.Write(func(tx *store.Tx) error {
			return tx.Exec(`DELETE FROM retry_groups WHERE queue = $1 AND group_name`+tx.OneOf("$2")+`AND paused_at IS NULL AND held_until < $3`, q.Name, batch, now)
		})
	}
	return err
}
