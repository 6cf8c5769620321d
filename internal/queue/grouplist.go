package queue

import (
	"database/sql"
	"strconv"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// GroupSummary is how one group stands.
type GroupSummary struct {
	Name          string
	Pending, Dead int64
	Paused        bool
	FailingSince  time.Time // zero if its last attempt has worked
	HeldUntil     time.Time // zero unless a hint holds it now
}

// ListGroups returns a page of the groups that have a delivery pending or dead, or are paused. The paused ones come first,
// then those that have been failing longest, then those with the most dead and pending. next is empty on the last page.
func (e *Engine) ListGroups(queue string, skip int64) (page []GroupSummary, next string, err error) {
	page, err = e.groupSummaries(`queue = $2`, `ORDER BY max(paused_at) IS NULL, max(failing_since) NULLS LAST, sum(dead) DESC, sum(pending) DESC, group_name
		LIMIT $3 + 0 OFFSET $4 + 0`, queue, PageSize+1, skip)
	if len(page) > PageSize {
		page, next = page[:PageSize], strconv.FormatInt(skip+PageSize, 10)
	}
	return page, next, err
}

// Group returns how one stands, also if the store has never heard of it.
func (e *Engine) Group(queue, name string) (GroupSummary, error) {
	found, err := e.groupSummaries(`queue = $2 AND group_name = $3`, ``, queue, store.Text(name))
	if len(found) == 0 {
		return GroupSummary{Name: store.Text(name)}, err
	}
	return found[0], err
}

// groupSummaries takes the arguments from $2 on.
func (e *Engine) groupSummaries(condition, order string, args ...any) (found []GroupSummary, err error) {
	counts, first := e.store.GroupCounts()
	query := `SELECT group_name, CAST(sum(pending) AS BIGINT), CAST(sum(dead) AS BIGINT), max(paused_at) IS NOT NULL, max(failing_since), max(held_until) FROM (
			SELECT group_name, 0 AS pending, 0 AS dead, paused_at, failing_since, held_until FROM retry_groups WHERE ` + condition + `
			UNION ALL
			SELECT group_name, CASE state WHEN 'pending' THEN n ELSE 0 END, CASE state WHEN 'dead' THEN n ELSE 0 END, NULL, NULL, 0
			FROM ` + counts + ` WHERE ` + condition + `
		) AS parts GROUP BY group_name HAVING sum(pending) + sum(dead) > 0 OR max(paused_at) IS NOT NULL ` + order
	err = e.store.Read(func(tx *store.Tx) error {
		return tx.Each(func(row store.Row) error {
			var g GroupSummary
			var failingSince sql.Null[int64]
			var heldUntil int64
			err := row.Scan(&g.Name, &g.Pending, &g.Dead, &g.Paused, &failingSince, &heldUntil)
			if failingSince.Valid {
				g.FailingSince = time.UnixMilli(failingSince.V).UTC()
			}
			if heldUntil > e.store.Now().UnixMilli() {
				g.HeldUntil = time.UnixMilli(heldUntil).UTC()
			}
			found = append(found, g)
			return err
		}, query, append([]any{first}, args...)...)
	})
	return found, err
}
