package queue

import (
	"database/sql"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Groups is how a queue keeps the trouble of one receiver away from the others.
type Groups struct {
	// Concurrency bounds the attempts of one group on this instance, and MaxPending its deliveries that have not ended.
	Concurrency int
	MaxPending  int64
	// An answer with a status in PauseOn pauses its group. So does a failure after PauseAfter without a success, unless that is 0.
	PauseOn    []policy.StatusRange
	PauseAfter time.Duration
	// LongestAttempt is the time within which Send ends.
	LongestAttempt time.Duration
}

// Why an attempt has paused its group. Each is the name of the option.
const (
	pausedOnStatus   policy.Reason = "pause_on"
	pausedByFailures policy.Reason = "pause_after"
)

// groupState is a row of retry_groups. The zero value stands for a group that has none.
type groupState struct {
	failingSince, pausedAt sql.Null[int64]
	heldUntil              int64
	pausedFor              time.Duration
}

// groupStates returns, by name, the groups of one queue that a condition selects.
func groupStates(tx *store.Tx, condition string, args ...any) (map[string]groupState, error) {
	found := map[string]groupState{}
	return found, tx.Each(func(row store.Row) error {
		var name string
		var g groupState
		err := row.Scan(&name, &g.failingSince, &g.pausedAt, &g.heldUntil, &g.pausedFor)
		g.pausedFor *= time.Millisecond
		found[name] = g
		return err
	}, `SELECT group_name, failing_since, paused_at, held_until, paused_for FROM retry_groups WHERE `+condition, args...)
}

// groupEffect is what a failure means for its group.
type groupEffect struct {
	pauses   bool          // The failure is a reason for a pause, whether or not the group had one already.
	pausedBy policy.Reason // It has begun the pause, for this reason.
}

// overrule keeps a delivery pending whose failure pauses its group, whatever the policies have made of it.
func (g groupEffect) overrule(v verdict, now time.Time) verdict {
	if g.pauses {
		v.state, v.due = Pending, now
	}
	return v
}

// tellGroup stores how an attempt of a locked delivery has ended. The group's row is the last that a transaction locks.
func (e *Engine) tellGroup(tx *store.Tx, q *Queue, d *Delivery, v verdict) (groupEffect, error) {
	const ofGroup = ` WHERE queue = $1 AND group_name = $2 `
	switch {
	case q.Groups == nil:
		return groupEffect{}, nil
	case v.state == Delivered:
		return groupEffect{}, tx.Exec(`UPDATE retry_groups SET failing_since = NULL`+ofGroup+`AND failing_since IS NOT NULL`, q.Name, d.Group)
	case !v.failed:
		return groupEffect{}, nil
	}
	now, heldUntil := e.store.Now(), int64(0)
	if v.hint > 0 {
		heldUntil = now.Add(v.hint + time.Millisecond - 1).UnixMilli()
	}
	var g groupState
	_, err := tx.Get([]any{&g.failingSince, &g.pausedAt}, `INSERT INTO retry_groups AS g (queue, group_name, failing_since, held_until) VALUES ($1, $2, $3, $4)
		ON CONFLICT (queue, group_name) DO UPDATE SET failing_since = coalesce(g.failing_since, excluded.failing_since),
			held_until = CASE WHEN excluded.held_until > g.held_until THEN excluded.held_until ELSE g.held_until END
		RETURNING failing_since, paused_at`, q.Name, d.Group, now.UnixMilli(), heldUntil)
	reason := q.Groups.reasonToPause(v.attempt.Status, now.Sub(time.UnixMilli(g.failingSince.V)))
	if err != nil || reason == "" || g.pausedAt.Valid {
		return groupEffect{pauses: reason != ""}, err
	}
	return groupEffect{true, reason}, tx.Exec(`UPDATE retry_groups SET paused_at = $3`+ofGroup, q.Name, d.Group, now.UnixMilli())
}

// reasonToPause is empty if a failure with this status, or 0, is none.
func (g *Groups) reasonToPause(status int, failingFor time.Duration) policy.Reason {
	switch {
	case policy.HasStatus(g.PauseOn, status):
		return pausedOnStatus
	case g.PauseAfter > 0 && failingFor >= g.PauseAfter:
		return pausedByFailures
	}
	return ""
}

// SetGroupPaused stops or resumes the attempts of one group, on all instances and over restarts.
// A resume also forgets the group's failures and hints.
func (e *Engine) SetGroupPaused(queue, group string, paused bool) error {
	return e.store.Write(func(tx *store.Tx) error {
		now := e.store.Now().UnixMilli()
		if paused {
			return tx.Exec(`INSERT INTO retry_groups AS g (queue, group_name, paused_at) VALUES ($1, $2, $3)
				ON CONFLICT (queue, group_name) DO UPDATE SET paused_at = coalesce(g.paused_at, excluded.paused_at)`, queue, store.Text(group), now)
		}
		tx.AfterCommit(e.lookAgain)
		return tx.Exec(`UPDATE retry_groups SET paused_for = paused_for + coalesce($3 - paused_at, 0), paused_at = NULL, failing_since = NULL, held_until = 0
			WHERE queue = $1 AND group_name = $2`, queue, store.Text(group), now)
	})
}
