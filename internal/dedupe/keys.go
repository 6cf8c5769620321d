// Package dedupe keeps idempotency keys, so that a request with one runs at most once.
//
// A key is claimed before its request is sent. From then on only proof that the request was not
// carried out frees it: a claim whose instance dies becomes an unknown outcome.
package dedupe

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"sync"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// State is what is known of the request that claimed a key.
type State string

// The states that are stored.
const (
	Running  State = "running"
	Answered State = "answered"
	Unknown  State = "unknown"
	TooLarge State = "too_large" // it was answered, but the answer is not stored
)

// States lists them.
var States = []State{Unknown, Running, Answered, TooLarge}

// Keys is the idempotency keys in one store.
type Keys struct {
	store *store.Store
	// orphaned is told of each key that this instance finds a dead one to have left running.
	orphaned func(name, id string)
	runs     sync.Map // of this instance, from before their claim until they are settled
	running  context.Context
	stop     context.CancelFunc
	settling sync.WaitGroup
}

// New starts looking after the keys in s.
func New(s *store.Store, orphaned func(name, id string)) *Keys {
	k := &Keys{store: s, orphaned: orphaned}
	k.running, k.stop = context.WithCancel(context.Background())
	s.NowAndEvery(time.Second, k.sweep)
	s.Every(time.Second, func() { s.Expire("retry_keys") })
	return k
}

// Stop gives the outcomes that are not stored yet a last try. Every run must have been ended.
func (k *Keys) Stop() {
	k.stop()
	k.settling.Wait()
}

// Request is a request with a key.
type Request struct {
	Name string
	// ID is the hash of the name, the caller and the key.
	ID           string
	Fingerprint  store.Fingerprint
	Labels       store.Labels
	TTL, MaxWait time.Duration
	// KeepUnknown takes the place of TTL if the outcome is unknown.
	KeepUnknown time.Duration
	// RerunUnknown says that an unknown outcome may run again.
	RerunUnknown bool
}

// Finding is what a request finds under its key: its own Run, a Mismatch, or else the State of an earlier one.
type Finding struct {
	Run      *Run
	Mismatch bool
	State    State
	Answer   *store.Response // if it is Answered
}

// Claim takes the key if it is free. If an earlier request is running, it waits for that, within MaxWait.
func (k *Keys) Claim(ctx context.Context, r Request) (f Finding, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.MaxWait)
	defer cancel()
	k.store.Await(ctx, r.ID, func() bool {
		var free bool
		f, free, err = k.look(r)
		if free {
			f, err = k.take(r, f.State == Answered)
		}
		return err != nil || f.State != Running
	})
	return f, err
}

func (k *Keys) look(r Request) (f Finding, free bool, err error) {
	f, err = store.ReadSealed(func() (found Finding, err error) {
		found, free, err = k.read(r)
		return found, err
	})
	if f.State == Answered && errors.Is(err, store.ErrDamaged) { // The request has run, and no later try will tell with what result.
		k.store.Log.Error("a stored answer is damaged", "name", r.Name, "id", r.ID)
		k.loseAnswer(r.ID)
		return Finding{State: Unknown}, false, nil
	}
	return f, free, err
}

// loseAnswer lets an operator find and settle a key whose answer is damaged.
func (k *Keys) loseAnswer(id string) {
	_ = k.store.Write(func(tx *store.Tx) error { // If this fails, the next repeat tries again.
		return tx.Exec(`UPDATE retry_keys SET state = 'unknown', cause = 'its stored answer is damaged' WHERE id = $1 AND state = 'answered'`, id)
	})
}

func (k *Keys) read(r Request) (f Finding, free bool, err error) {
	var fingerprint string
	var sealed []byte
	var expiresAt sql.Null[int64]
	var found bool
	err = k.store.Read(func(tx *store.Tx) (err error) {
		found, err = tx.Get([]any{&fingerprint, &f.State, &expiresAt, &sealed},
			`SELECT fingerprint, state, expires_at, sealed FROM retry_keys WHERE id = $1`, r.ID)
		return err
	})
	switch {
	case err != nil:
	case !found, expiresAt.Valid && expiresAt.V <= k.store.Now().UnixMilli():
		return f, true, nil
	case !r.Fingerprint.Matches(fingerprint):
		return Finding{Mismatch: true}, false, nil
	case f.State == Unknown && r.RerunUnknown:
		return Finding{}, true, nil
	case f.State == Answered:
		f.Answer, err = store.Unseal[store.Response](k.store, store.KindAnswer, r.ID, sealed)
	}
	return f, false, err
}

// take claims a key that looked free. If another request was quicker, that one is running.
// reused says that the key's row still has an answer, which has expired.
func (k *Keys) take(r Request, reused bool) (Finding, error) {
	if err := k.store.CheckRoom(0); err != nil {
		return Finding{}, err
	}
	run := &Run{keys: k, request: r, token: rand.Text()}
	k.runs.Store(run.token, true)
	var taken int64
	err := k.store.Write(func(tx *store.Tx) (err error) {
		taken, err = tx.Count(`INSERT INTO retry_keys (id, name, fingerprint, state, run, instance, ttl, claimed_at, keep_unknown, labels)
			VALUES ($1, $2, $3, 'running', $4, $5, $6, $7, $11, $12)
			ON CONFLICT (id) DO UPDATE
			SET fingerprint = $3, state = 'running', run = $4, instance = $5, ttl = $6, expires_at = NULL, sealed = NULL,
				claimed_at = $7, keep_unknown = $11, labels = $12, cause = ''
			WHERE retry_keys.expires_at <= $7 OR ($8 AND retry_keys.state = 'unknown' AND retry_keys.fingerprint IN ($9, $10))`,
			r.ID, r.Name, k.store.HashToKeep(r.Fingerprint), run.token, k.store.Instance(), r.TTL.Milliseconds(), k.store.Now().UnixMilli(),
			r.RerunUnknown, r.Fingerprint.Exact, r.Fingerprint.Form, r.KeepUnknown.Milliseconds(), encodeLabels(r.Labels))
		if err != nil || taken == 0 || !reused {
			return err
		}
		return store.Detach(tx, store.KindAnswer, r.ID, k.store.Now())
	})
	if err != nil || taken == 0 {
		k.runs.Delete(run.token)
		return Finding{State: Running}, err
	}
	return Finding{Run: run}, nil
}
