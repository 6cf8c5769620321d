package queue

import (
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

func (e *Engine) groupUsage(tx *store.Tx, queue, group string) (u usage, err error) {
	counts, first := e.store.GroupCounts()
	_, err = tx.Get([]any{&u.pending, &u.bytes}, `SELECT CAST(coalesce(sum(CASE state WHEN 'pending' THEN n END), 0) AS BIGINT), CAST(coalesce(sum(bytes), 0) AS BIGINT)
		FROM `+counts+` WHERE queue = $2 AND group_name = $3`, first, queue, group)
	return u, err
}

// checkGroupRoom makes a group's requests take turns only where those that have yet to commit could pass its limit.
func (a *acceptance) checkGroupRoom(tx *store.Tx) (err error) {
	e, q := a.engine, a.queue
	if q.Groups == nil {
		return nil
	}
	a.group, err = e.groupUsage(tx, q.Name, a.keys.Group)
	if left := q.Groups.MaxPending - a.group.pending; err == nil && 0 < left && left <= mostUncommitted {
		if err = tx.Lock(store.Hash("room", q.Name, a.keys.Group)); err == nil {
			a.group, err = e.groupUsage(tx, q.Name, a.keys.Group)
		}
	}
	if a.group.pending >= q.Groups.MaxPending {
		a.refusal = ErrGroupFull
	}
	return err
}

// crowdedAt is the part of a bound from which on a queue keeps the rest for the groups that have least.
func (q *Queue) crowdedAt(bound int64) int64 {
	if q.Groups == nil {
		return bound
	}
	return bound - bound/10
}

// checkShare refuses a group that has more than the average of something that is running out. u is the whole queue's usage.
func (a *acceptance) checkShare(tx *store.Tx, u usage) error {
	q, held := a.queue, u.bytes-u.delivered
	fewPlaces, fewBytes := u.pending >= q.crowdedAt(q.MaxPending), q.MaxBytes > 0 && held+a.size > q.crowdedAt(q.MaxBytes)
	if q.Groups == nil || !fewPlaces && !fewBytes {
		return nil
	}
	c, err := a.engine.crowd(tx, q.Name)
	// The average counts one more group, which has yet to come. Otherwise a lone group, or several of one size, would take all.
	if fewPlaces && a.group.pending > u.pending/(c.pending+1) || fewBytes && a.group.bytes > held/(c.holding+1) {
		a.refusal = ErrGroupFull
	}
	return err
}

// crowd is how many groups of a queue have deliveries pending, and how many hold bytes.
type crowd struct {
	pending, holding int64
	staleAt          time.Time
}

// crowd counts again after a time that grows with the number of groups, as does the cost of counting them.
func (e *Engine) crowd(tx *store.Tx, queue string) (c crowd, err error) {
	const freshForEachGroup = 200 * time.Microsecond
	recent, _ := e.crowds.Load(queue)
	if c, ok := recent.(crowd); ok && time.Now().Before(c.staleAt) {
		return c, nil
	}
	counts, first := e.store.GroupCounts()
	_, err = tx.Get([]any{&c.pending, &c.holding}, `SELECT count(CASE WHEN pending > 0 THEN 1 END), count(CASE WHEN bytes > 0 THEN 1 END) FROM (
		SELECT sum(CASE state WHEN 'pending' THEN n END) AS pending, sum(bytes) AS bytes FROM `+counts+` WHERE queue = $2 GROUP BY group_name) AS each_group`, first, queue)
	if err == nil {
		c.staleAt = time.Now().Add(time.Duration(max(c.pending, c.holding)) * freshForEachGroup)
		e.crowds.Store(queue, c)
	}
	return c, err
}
