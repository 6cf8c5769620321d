package dedupe

import (
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// Run is the right to send a request once. Exactly one of its methods must be called.
type Run struct {
	keys    *Keys
	request Request
	token   string
}

// Answer stores what the request's repeats will get.
func (r *Run) Answer(answer *store.Response) {
	sealed, err := store.Seal(r.keys.store, r.request.ID, answer)
	if err != nil {
		r.End(Unknown)
		return
	}
	r.end(Answered, sealed)
}

// End leaves the key without an answer, as Unknown or TooLarge.
func (r *Run) End(state State) { r.end(state, nil) }

// end also replaces an Unknown that others concluded while this instance was out of touch.
func (r *Run) end(state State, sealed []byte) {
	r.settle(`UPDATE retry_keys SET state = $3, sealed = $4, expires_at = $5 + ttl WHERE id = $1 AND run = $2`,
		r.request.ID, r.token, string(state), sealed, r.keys.store.Now().UnixMilli())
}

// Release frees the key of a request that was surely not carried out.
func (r *Run) Release() {
	r.settle(`DELETE FROM retry_keys WHERE id = $1 AND run = $2`, r.request.ID, r.token)
}

// settle keeps the client waiting for a second at most. If the store is away, it goes on trying after that.
func (r *Run) settle(statement string, args ...any) {
	k, done := r.keys, make(chan struct{})
	k.settling.Go(func() {
		defer close(done)
		if k.store.WriteWithRetry(k.stopping, func(tx *store.Tx) error { return tx.Exec(statement, args...) }) == nil {
			k.runs.Delete(r.token)
			k.store.Announce(r.request.ID)
		}
	})
	select {
	case <-done:
	case <-time.After(time.Second):
	}
}
