// Package credentialtest makes pools of keys for tests.
package credentialtest

import (
	"fmt"
	"sync"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Header is where the pools put a key.
const Header = "X-Key"

// Keys have their names for values.
func Keys(names ...string) (keys []credential.Key) {
	for _, name := range names {
		keys = append(keys, credential.Key{Name: name, Value: name, Health: new(credential.Health)})
	}
	return keys
}

// Pool returns one of those keys, and what it tells its listener.
func Pool(maxWait time.Duration, names ...string) (*credential.Pool, *Events) {
	events := new(Events)
	pool := credential.NewPool(credential.Header{Name: Header}, maxWait, events)
	pool.SetKeys(Keys(names...))
	return pool, events
}

// Events is a [credential.Listener] that keeps what it is told about keys.
type Events struct {
	mu  sync.Mutex
	all []string
}

// All lists them, as "a out 10s" and "a back".
func (e *Events) All() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.all
}

func (e *Events) add(event string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.all = append(e.all, event)
}

// KeyOut implements [credential.Listener].
func (e *Events) KeyOut(name string, _ policy.CredentialFault, lasts time.Duration) {
	e.add(fmt.Sprint(name, " out ", lasts))
}

// KeyBack implements [credential.Listener].
func (e *Events) KeyBack(name string) { e.add(name + " back") }

// TokenFetched implements [credential.Listener].
func (*Events) TokenFetched(time.Duration, error) {}
