package queue

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// Get returns a delivery of this queue, or ErrNotFound.
func (e *Engine) Get(queue, id string) (d *Delivery, err error) {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
	if strings.Trim(id, alphabet) != "" { // PostgreSQL would take some bytes for a fault of ours
		return nil, ErrNotFound
	}
	err = e.store.Read(func(tx *store.Tx) (err error) {
		d, err = find(tx, `id = $1`, id)
		return err
	})
	if err == nil && (d == nil || d.Queue != queue) {
		return nil, ErrNotFound
	}
	return d, err
}

// Await returns the delivery when it has ended, or as it is when ctx does.
func (e *Engine) Await(ctx context.Context, d *Delivery) *Delivery {
	e.store.Await(ctx, d.ID, func() bool {
		if now, err := e.Get(d.Queue, d.ID); err == nil {
			d = now
		}
		return d.State.Ended()
	})
	return d
}

// Response returns the answer that ended a delivery, or nil.
func (e *Engine) Response(d *Delivery) (*store.Response, error) {
	return store.ReadSealed(func() (*store.Response, error) { return e.readResponse(d) })
}

func (e *Engine) readResponse(d *Delivery) (*store.Response, error) {
	var sealed []byte
	err := e.store.Read(func(tx *store.Tx) error {
		_, err := tx.Get([]any{&sealed}, `SELECT sealed FROM retry_responses WHERE seq = $1`, d.seq)
		return err
	})
	if err != nil || sealed == nil {
		return nil, err
	}
	return store.Unseal[store.Response](e.store, store.KindResponse, d.ID, sealed)
}

// PageSize is the most deliveries that List returns.
const PageSize = 100

// List returns the deliveries after a cursor that are in one of the states, in order of acceptance.
// The first cursor is 0, and next is empty on the last page.
func (e *Engine) List(queue string, states []State, after int64) (page []*Delivery, next string, err error) {
	err = e.store.Read(func(tx *store.Tx) error {
		for _, state := range states { // the index is in order only within a state
			found, err := deliveries(tx, `SELECT`+columns+following+`ORDER BY state, seq LIMIT $4 + 0`, queue, string(state), after, PageSize+1)
			page = append(page, found...)
			if err != nil {
				return err
			}
		}
		return nil
	})
	slices.SortStableFunc(page, func(a, b *Delivery) int { return cmp.Compare(a.seq, b.seq) })
	page = slices.CompactFunc(page, func(a, b *Delivery) bool { return a.seq == b.seq })
	if len(page) > PageSize {
		page, next = page[:PageSize], strconv.FormatInt(page[PageSize-1].seq, 10)
	}
	return page, next, err
}
