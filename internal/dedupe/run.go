package dedupe

import (
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// Run is the right to send a request once. Exactly one of its methods must be called,
// except that TooLarge may be followed by itself or by Unknown, to correct the state and to start the key's time afresh.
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
			_, err := r.end(tx, TooLarge, nil, "")
			return err
		}
		sealed, err := staged.Seal(r.request.ID)
		if err != nil {
			return err
		}
		if owned, err := r.end(tx, Answered, sealed, ""); !owned {
			return err
		}
		return store.Attach(tx, staged, r.request.ID)
	})
}

// TooLarge leaves the key without the answer that has come.
func (r *Run) TooLarge() { r.withoutAnswer(TooLarge, "") }

// Unknown notes that the request may have been carried out, and why nobody can tell.
func (r *Run) Unknown(cause string) { r.withoutAnswer(Unknown, cause) }

func (r *Run) withoutAnswer(state State, cause string) {
	r.settle(nil, func() {}, func(tx *store.Tx, _ *store.Staged) error {
		_, err := r.end(tx, state, nil, cause)
		return err
	})
}

// end also replaces an Unknown that others concluded while this instance was out of touch.
func (r *Run) end(tx *store.Tx, state State, sealed []byte, cause string) (owned bool, err error) {
	keep := r.request.TTL
	if state == Unknown {
		keep = r.request.KeepUnknown
	}
	n, err := tx.Count(`UPDATE retry_keys SET state = $3, sealed = $4, cause = $5, expires_at = $6 WHERE id = $1 AND run = $2`,
		r.request.ID, r.token, string(state), sealed, cause, r.keys.store.Now().Add(keep).UnixMilli())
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
