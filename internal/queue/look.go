package queue

import (
	"context"
	"errors"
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
	if err == nil && (d == nil || d.Queue != queue || d.State == purged) {
		return nil, ErrNotFound
	}
	return d, err
}

// Await returns the delivery when it has ended, or as it is when ctx does.
func (e *Engine) Await(ctx context.Context, d *Delivery) *Delivery {
	e.store.Await(ctx, d.ID, func() bool {
		now, err := e.Get(d.Queue, d.ID)
		if err == nil {
			d = now
		} else if errors.Is(err, ErrNotFound) && !d.State.Ended() { // It has been purged.
			d = &Delivery{ID: d.ID, Queue: d.Queue, State: Canceled, AcceptedAt: d.AcceptedAt}
		}
		return d.State.Ended()
	})
	return d
}

// Request returns what a delivery sends, or ErrDropped.
func (e *Engine) Request(d *Delivery) (*Request, error) {
	request, err := stored[Request](e.store, "retry_requests", store.KindRequest, d)
	if request == nil && err == nil {
		return nil, ErrDropped
	}
	return request, err
}

// Response returns the answer that ended a delivery, or nil.
func (e *Engine) Response(d *Delivery) (*store.Response, error) {
	return stored[store.Response](e.store, "retry_responses", store.KindResponse, d)
}

// Excerpt returns that of a delivery's latest answer, or nil. See [Outcome].
func (e *Engine) Excerpt(d *Delivery) (*store.Response, error) {
	return stored[store.Response](e.store, "retry_excerpts", store.KindExcerpt, d)
}

// stored returns the value that a table has for a delivery, or nil.
func stored[T any, M store.Message[T]](s *store.Store, table string, kind store.Kind, d *Delivery) (M, error) {
	return store.ReadSealed(func() (M, error) {
		var sealed []byte
		err := s.Read(func(tx *store.Tx) error {
			_, err := tx.Get([]any{&sealed}, `SELECT sealed FROM `+table+` WHERE seq = $1`, d.seq)
			return err
		})
		if err != nil || sealed == nil {
			return nil, err
		}
		return store.Unseal[T, M](s, kind, d.ID, sealed)
	})
}
