package store

import "fmt"

// Count is the deliveries of one queue in one state. Those in flight count as pending.
type Count struct {
	Queue, State string
	N, Bytes     int64
}

// Counts returns those that are not zero, of one queue or, with the empty name, of all.
// Triggers keep them, since counting a million rows for each request or scrape would take too long.
func (s *Store) Counts(tx *Tx, queue string) (all []Count, err error) {
	source, args := s.db.counts()
	query := `SELECT queue, state, CAST(sum(n) AS BIGINT), CAST(sum(bytes) AS BIGINT) FROM ` + source
	if queue != "" {
		args = append(args, queue)
		query += fmt.Sprintf(` WHERE queue = $%d`, len(args))
	}
	err = tx.Each(func(row Row) error {
		var c Count
		err := row.Scan(&c.Queue, &c.State, &c.N, &c.Bytes)
		all = append(all, c)
		return err
	}, query+` GROUP BY queue, state HAVING sum(n) > 0`, args...)
	return all, err
}

// GroupCounts returns what follows FROM in a query for the counts of groups, and the argument that such a query must
// give as $1. Its columns are queue, group_name, state, n and bytes, of which the last two must be summed.
// Delivered requests are not counted.
func (s *Store) GroupCounts() (source string, first int64) { return s.db.groupCounts() }
