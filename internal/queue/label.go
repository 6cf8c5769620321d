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

// labelIDs counts a group as one more label. The empty group is none, since it is that of every delivery of a queue without groups.
func labelIDs(queue, group string, labels []store.Label) (ids []int64) {
	for _, l := range labels {
		ids = append(ids, labelID(queue, l))
	}
	if group != "" {
		ids = append(ids, labelID(queue, store.Label{Value: group}))
	}
	return ids
}

// labelBits is a Bloom filter: a delivery that lacks one of a label's four bits does not have that label. It is part of the stored format.
func labelBits(ids []int64) (bits int64) {
	for _, id := range ids {
		for n := range 4 {
			bits |= 1 << (id >> (6 * n) & 63)
		}
	}
	return bits
}

func (d *Delivery) labelIDs() []int64 {
	var labels []store.Label
	for name, value := range d.Labels {
		labels = append(labels, store.Label{Name: name, Value: value})
	}
	return labelIDs(d.Queue, d.Group, labels)
}

// indexLabels lets a search find a new delivery by its labels.
func indexLabels(tx *store.Tx, seq int64, ids []int64) error {
	for _, id := range ids {
		if err := tx.Exec(`INSERT INTO retry_labels VALUES ($1, $2) ON CONFLICT DO NOTHING`, id, seq); err != nil {
			return err
		}
	}
	return nil
}
