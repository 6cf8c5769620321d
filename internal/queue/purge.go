package queue

import "github.com/caddy-retry/caddy-retry/internal/store"

func (e *Engine) purgeBatch(tx *store.Tx, s *deliverySearch, batch []int64) (int, error) {
	return changeEach(tx, s, batch, func(tx *store.Tx, d *Delivery) error {
		e.announceEnd(tx, d)
		if d.inLine && d.instance.Valid {
			return d.empty(tx)
		}
		return e.remove(tx, d)
	})
}

// remove deletes a locked delivery. An attempt in flight goes on, and finds nothing to store its outcome in.
func (e *Engine) remove(tx *store.Tx, d *Delivery) error {
	if err := tx.Exec(`DELETE FROM retry_deliveries WHERE seq = $1`, d.seq); err != nil || !d.inLine {
		return err
	}
	return e.advanceLine(tx, d.line.V)
}

// empty deletes all of a locked delivery but its place in its line, so that the next one still waits for the attempt in flight.
func (d *Delivery) empty(tx *store.Tx) error {
	for _, table := range []string{"retry_requests", "retry_responses", "retry_excerpts", "retry_labels"} {
		if err := tx.Exec(`DELETE FROM `+table+` WHERE seq = $1`, d.seq); err != nil {
			return err
		}
	}
	return tx.Exec(`UPDATE retry_deliveries SET state = $2, record = '{}', size = 0, label_bits = 0, unique_key = NULL, fingerprint = NULL WHERE seq = $1`, d.seq, string(purged))
}
