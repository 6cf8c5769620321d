package dedupe

import (
	"context"
	"slices"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// Free forgets a key that is in one of these states, so that its request may run again.
// It returns the state that the key had, which is empty if there was none.
func (k *Keys) Free(name, id string, states ...State) (state State, err error) {
	err = k.store.Write(func(tx *store.Tx) (err error) {
		state, err = lockKey(tx, name, id)
		if err != nil || !slices.Contains(states, state) {
			return err
		}
		return tx.Exec(`DELETE FROM retry_keys WHERE id = $1`, id)
	})
	return state, err
}

// Settle gives a key whose outcome is unknown the answer for its repeats, and keeps it for its TTL from now.
// It returns the state that the key had, which is empty if there was none. A key in any other state stays as it is.
func (k *Keys) Settle(ctx context.Context, name, id string, answer *store.Response) (state State, err error) {
	staged, err := store.Stage(ctx, k.store, store.KindAnswer, answer)
	if err != nil {
		return "", err
	}
	defer staged.Discard()
	err = k.store.Write(func(tx *store.Tx) (err error) {
		state, err = lockKey(tx, name, id)
		if err != nil || state != Unknown {
			return err
		}
		sealed, err := staged.Seal(id)
		if err != nil {
			return err
		}
		// The key no longer belongs to its run. If that was only out of touch, it must not free the key or change the answer.
		err = tx.Exec(`UPDATE retry_keys SET state = 'answered', run = '', cause = '', sealed = $2, expires_at = $3 + ttl WHERE id = $1`,
			id, sealed, k.store.Now().UnixMilli())
		if err != nil {
			return err
		}
		return store.Attach(tx, staged, id)
	})
	return state, err
}

func lockKey(tx *store.Tx, name, id string) (state State, err error) {
	_, err = tx.Get([]any{&state}, `SELECT state FROM retry_keys WHERE id = $1 AND name = $2`+tx.ForUpdate(), id, name)
	return state, err
}
