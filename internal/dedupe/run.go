package dedupe

import (
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// Run is the right to send a request once. Exactly one of its methods must be called,
// except that End may be called again to correct the state and to start the key's time afresh.
type Run struct {
	keys    *Keys
	request Request
	token   string
}

// Answer stores what the request's repeats will get. If the store has no room for that, the key is TooLarge.
// done is called when the answer's body is no longer needed, which may be after Answer has returned.
func (r *Run) Answer(answer *store.Response, done func()) {
	r.settle(answer, done, func(tx *store.Tx, staged *store.Staged) error {
		if staged == nil {
			_, err := r.end(tx, TooLarge, nil)
			return err
		}
		sealed, err := staged.Seal(r.request.ID)
		if err != nil {
			return err
		}
		if owned, err := r.end(tx, Answered, sealed); !owned {
			return err
		}
		return store.Attach(tx, staged, r.request.ID)
	})
}

// End leaves the key without an answer, as Unknown or TooLarge.
func (r *Run) End(state State) {
	r.settle(nil, func() {}, func(tx *store.Tx, _ *store.Staged) error {
		_, err := r.end(tx, state, nil)
		return err
	})
}

// end also replaces an Unknown that others concluded while this instance was out of touch.
func (r *Run) end(tx *store.Tx, state State, sealed []byte) (owned bool, err error) {
	n, err := tx.Count(`UPDATE retry_keys SET state = $3, sealed = $4, expires_at = $5 + ttl WHERE id = $1 AND run = $2`,
		r.request.ID, r.token, string(state), sealed, r.keys.store.Now().UnixMilli())
	return n > 0, err
}

// Release frees the key of a request that was surely not carried out.
func (r *Run) Release() {
	r.settle(nil, func() {}, func(tx *store.Tx, _ *store.Staged) error {
		return tx.Exec(`DELETE FROM retry_keys WHERE id = $1 AND run = $2`, r.request.ID, r.token)
	})
}

// settle keeps the client waiting for a second at most. If the store is away, it goes on trying after that.
func (r *Run) settle(answer *store.Response, done func(), change func(*store.Tx, *store.Staged) error) {
	k, settled := r.keys, make(chan struct{})
	k.settling.Go(func() {
		defer close(settled)
		defer done()
		if k.store.WriteWithAnswer(k.running, store.KindAnswer, answer, change) == nil {
			k.runs.Delete(r.token)
			k.store.Announce(r.request.ID)
		}
	})
	select {
	case <-settled:
	case <-time.After(time.Second):
	}
}
