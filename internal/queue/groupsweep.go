package queue

import (
	"errors"
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// groupSweeper ends the deliveries that have been paused for too long, and deletes the rows of groups that are gone.
// Either may read much, so it comes to a queue a hundred times in its keep_dead, and at most once a second.
type groupSweeper struct {
	engine *Engine
	due    map[*Queue]time.Time
}

func (s *groupSweeper) run() {
	due := map[*Queue]time.Time{}
	for _, q := range s.engine.dispatcher.queues() {
		due[q] = s.due[q]
		if now := time.Now(); !now.Before(due[q]) && errors.Join(s.endPaused(q), s.forgetGone(q)) == nil {
			due[q] = now.Add(q.KeepDead / 100)
		}
	}
	s.due = due
}

func (s *groupSweeper) endPaused(q *Queue) error {
	if q.Groups == nil {
		return nil
	}
	e, before := s.engine, s.engine.store.Now().Add(-q.KeepDead).UnixMilli()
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
			after, err = found[i].seq, s.end(q, found[i], before)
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

func (s *groupSweeper) end(q *Queue, seen *Delivery, before int64) error {
	e := s.engine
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

// forgetGone looks without a lock. A group that fails again meanwhile loses no more than the time of its first failure.
func (s *groupSweeper) forgetGone(q *Queue) error {
	counts, first := s.engine.store.GroupCounts()
	now := s.engine.store.Now().UnixMilli()
	var gone []string
	err := s.engine.store.Read(func(tx *store.Tx) (err error) {
		gone, err = store.Column[string](tx, `SELECT group_name FROM retry_groups WHERE queue = $2 AND paused_at IS NULL
			EXCEPT SELECT group_name FROM `+counts+` WHERE queue = $2 GROUP BY group_name HAVING sum(n) > 0`, first, q.Name)
		return err
	})
	for batch := range slices.Chunk(gone, 250) {
		if err != nil {
			break
		}
		err = s.engine.store.Write(func(tx *store.Tx) error {
			return tx.Exec(`DELETE FROM retry_groups WHERE queue = $1 AND group_name`+tx.OneOf("$2")+`AND paused_at IS NULL AND held_until < $3`, q.Name, batch, now)
		})
	}
	return err
}
