package queue

import (
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// freeLinesPause doubles up to about an hour. One look is not enough, since attempts and instances with the old configuration may still be at work.
func freeLinesPause(_ *Queue, runs int) time.Duration { return time.Second << min(max(runs-2, 0), 12) }

// freeLines frees the lines that dead deliveries hold, where the configuration no longer says that they should.
func (e *Engine) freeLines(q *Queue) error {
	if q.StopOnDead {
		return nil
	}
	holding := newSearch(q.Name, Filter{}, []State{Dead}, Cursor{})
	holding.also = ` AND expires_at IS NULL`
	_, err := e.changeFound(e.running, holding, func(e *Engine, tx *store.Tx, s *deliverySearch, batch []int64) (int, error) {
		return changeEach(tx, s, batch, func(tx *store.Tx, d *Delivery) error { return e.retire(tx, d, q.KeepDead) })
	})
	return err
}
