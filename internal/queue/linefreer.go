package queue

import "github.com/caddy-retry/caddy-retry/internal/store"

// lineFreer frees the lines that dead deliveries hold, where the configuration no longer says that they should.
// It looks again at ever longer intervals, since attempts and instances with the old one may still be at work.
type lineFreer struct {
	engine *Engine
	rounds map[*Queue]int
}

func (f *lineFreer) run() {
	const hourOrSo = 4096 // rounds of a second
	rounds := map[*Queue]int{}
	for _, q := range f.engine.dispatcher.queues() {
		n := f.rounds[q]
		due := !q.StopOnDead && (n&(n-1) == 0 || n%hourOrSo == 0)
		if !due || f.free(q) == nil {
			n++
		}
		rounds[q] = n
	}
	f.rounds = rounds
}

func (f *lineFreer) free(q *Queue) error {
	holding := newSearch(q.Name, Filter{}, []State{Dead}, Cursor{})
	holding.also = ` AND expires_at IS NULL`
	_, err := f.engine.changeFound(f.engine.running, holding, func(e *Engine, tx *store.Tx, s *deliverySearch, batch []int64) (int, error) {
		return changeEach(tx, s, batch, func(tx *store.Tx, d *Delivery) error { return e.retire(tx, d, q.KeepDead) })
	})
	return err
}
