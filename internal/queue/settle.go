package queue

import (
	"context"
	"database/sql"
	"io"

	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/internal/store"
)

// settle stores the outcome if the claim still owns the delivery. It waits for a database that is away,
// since to give up would be to deliver again.
func (a *attempt) settle(o Outcome, v verdict) error {
	e := a.engine
	if a.request == nil && v.state.Ended() && a.queue.Notices != nil {
		a.request, _ = e.requestOf(a.delivery) // The notice can do without it.
	}
	if o.Excerpt != nil && !e.store.HasRoom(replay.Open(o.Excerpt.Content).Size()) {
		o.Excerpt = nil
	}
	var settled *Delivery
	err := e.store.WriteWithAnswer(e.running, store.KindResponse, a.answerToKeep(o, v), func(tx *store.Tx, answer *store.Staged) error {
		d, err := a.delivery.lock(tx)
		settled = nil
		if d == nil || d.claim != some(a.token) || d.instance.Valid && d.instance != a.delivery.instance {
			return err
		}
		settled = d
		if !d.instance.Valid { // An earlier try has committed, though that was not confirmed.
			return nil
		}
		if d.State == purged {
			settled = nil
			return e.remove(tx, d)
		}
		if err := a.keepExcerpt(tx, d, o); err != nil {
			return err
		}
		a.addAttempt(d, v)
		effect, err := e.tellGroup(tx, a.queue, d, v)
		o.Paused = effect.pausedBy
		if err == nil && effect.pausedBy != "" {
			err = e.notify(tx, a.queue, notice{EventPaused, d, a.request, effect.pausedBy})
		}
		if err != nil {
			return err
		}
		return a.apply(tx, d, effect.overrule(v, e.store.Now()), answer)
	})
	if err == nil && settled != nil {
		e.tell(a.queue, settled, o)
	}
	return err
}

// tell follows the commit of an attempt, or of a death without one.
func (e *Engine) tell(q *Queue, d *Delivery, o Outcome) {
	q.Observe(d, o)
	if d.State.Ended() {
		e.store.Announce(d.ID)
	}
}

// answerToKeep is nil while the disk is low, so that the backlog can drain.
func (a *attempt) answerToKeep(o Outcome, v verdict) *store.Response {
	if !v.state.Ended() || v.attempt == nil || o.Response == nil {
		return nil
	}
	kept := *o.Response
	if body := replay.Open(kept.Content); body.Size() > a.queue.MaxResponse {
		kept.Content, kept.Truncated = io.NewSectionReader(body, 0, a.queue.MaxResponse), true
	}
	if !a.engine.store.HasRoom(replay.Open(kept.Content).Size()) {
		return nil
	}
	return &kept
}

// keepExcerpt follows each answer, so that an excerpt is never that of an earlier one.
func (a *attempt) keepExcerpt(tx *store.Tx, d *Delivery, o Outcome) error {
	if o.Response == nil || o.Unsent {
		return nil
	}
	if o.Excerpt != nil || len(d.History) > 0 {
		if err := tx.Exec(`DELETE FROM retry_excerpts WHERE seq = $1`, d.seq); err != nil {
			return err
		}
	}
	if o.Excerpt == nil {
		return nil
	}
	staged, err := store.Stage(context.Background(), a.engine.store, store.KindExcerpt, o.Excerpt) // So small a body needs no write of its own.
	if err != nil {
		return err
	}
	return put(tx, "retry_excerpts", d, staged)
}

// addAttempt puts in a delivery's record what the attempt has found.
func (a *attempt) addAttempt(d *Delivery, v verdict) {
	d.skipPauses(a.delivery.PausedFor)
	if v.attempt == nil {
		d.Attempts--
	} else {
		d.LastStatus = v.attempt.Status
		d.remember(*v.attempt)
	}
	if !v.start.IsZero() {
		d.Policy, d.Start = v.policy, v.start
	}
	if a.trail != nil {
		d.KeyNames, _ = a.trail.Read()
	}
	d.KeepDead, d.hold = a.queue.KeepDead, v.hold
}

// apply gives a locked delivery its next attempt, or its end.
func (a *attempt) apply(tx *store.Tx, d *Delivery, v verdict, answer *store.Staged) error {
	e := a.engine
	switch {
	case d.State == Canceled:
		return e.retire(tx, d, d.KeepDead)
	case v.state == Pending:
		return e.reschedule(tx, d, v.due)
	}
	d.State, d.Reason = v.state, v.reason
	if answer != nil {
		if err := put(tx, "retry_responses", d, answer); err != nil {
			return err
		}
	}
	return e.conclude(tx, a.queue, d, a.request)
}

// conclude stores that a locked delivery is delivered or dead, and the notice of that. request may be nil.
func (e *Engine) conclude(tx *store.Tx, q *Queue, d *Delivery, request *Request) error {
	if err := e.notify(tx, q, notice{Event(d.State), d, request, d.Reason}); err != nil {
		return err
	}
	switch {
	case d.State == Delivered:
		return e.retire(tx, d, q.Keep)
	case d.inLine && q.StopOnDead: // It stays in its line, and does not expire. An earlier one that was redelivered may still go.
		return e.end(tx, d, sql.Null[int64]{})
	}
	return e.retire(tx, d, d.KeepDead)
}

// put writes a delivery's request, response or excerpt.
func put(tx *store.Tx, table string, d *Delivery, value *store.Staged) error {
	sealed, err := value.Seal(d.ID)
	if err != nil {
		return err
	}
	if err := tx.Exec(`INSERT INTO `+table+` VALUES ($1, $2)`, d.seq, sealed); err != nil {
		return err
	}
	return store.Attach(tx, value, d.seq)
}
