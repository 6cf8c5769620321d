package queue

import (
	"strconv"
	"strings"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// labelID is how retry_labels knows a label. It is part of the stored format.
func labelID(queue string, l store.Label) int64 {
	id, _ := strconv.ParseUint(store.Hash(queue, strings.ToLower(l.Name), store.Text(l.Value))[:16], 16, 64)
	return int64(id)
}

// indexLabels lets a search find a new delivery by its labels.
func (d *Delivery) indexLabels(tx *store.Tx) error {
	for name, value := range d.Labels {
		id := labelID(d.Queue, store.Label{Name: name, Value: value})
		if err := tx.Exec(`INSERT INTO retry_labels VALUES ($1, $2) ON CONFLICT DO NOTHING`, id, d.seq); err != nil {
			return err
		}
	}
	return nil
}
