package durable

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/dedupe"
	"github.com/caddy-retry/caddy-retry/internal/fleet/ledger"
	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
)

// storeConfig is what one configuration wants of a store.
type storeConfig struct {
	location store.Location
	secrets  []string
	queues   map[string]*queue.Queue

	keyring *store.Keyring
}

// engine is an open store with its queues and keys. It stays open for as long as anything uses it: the
// configurations that follow one another, and the requests that outlive them.
type engine struct {
	queues *queue.Engine
	keys   *dedupe.Keys

	store    *store.Store
	location store.Location
	closed   chan struct{}
	listed   lifecycle.Holder            // until it has closed
	hasLent  atomic.Bool                 // A shared limit has used the store.
	gauges   atomic.Pointer[storeGauges] // the latest that could be read

	mu    sync.Mutex
	users int
	// configs are in the order in which they joined, and the first is in force. So a new configuration
	// takes over just when the old one is cleaned up, and one whose load fails never does.
	configs []*storeConfig
}

// opening keeps two callers from opening one store at once.
var opening sync.Mutex

// retainEngine returns the engine of a location, retained, and opens it if nothing else has.
func retainEngine(at store.Location) (*engine, error) {
	opening.Lock()
	defer opening.Unlock()
	if e := retainOpenEngine(at); e != nil {
		return e, nil
	}
	return openEngine(at)
}

// retainOpenEngine returns nil if the location has none.
func retainOpenEngine(at store.Location) *engine {
	for _, e := range lifecycle.All[engine]() {
		if e.location == at && e.retain() {
			return e
		}
	}
	return nil
}

func openEngine(at store.Location) (*engine, error) {
	log := slog.New(new(storeLog))
	s, err := store.Open(at, log)
	if err != nil {
		return nil, err
	}
	e := &engine{queues: queue.New(s), store: s, location: at, closed: make(chan struct{}), users: 1}
	e.keys = dedupe.New(s, func(name, id string) {
		countsOfDedupe(name).Unknown.Add(1)
		log.Warn("the outcome of a request is unknown", "name", name, "id", id, "cause", dedupe.InstanceStopped)
	})
	ledger.StartExpiry(s)
	stopWatching := context.AfterFunc(lifecycle.Stopping(), e.queues.Interrupt)
	e.listed.OnRelease(func() { stopWatching() })
	return lifecycle.Keep(&e.listed, e, e), nil
}

// close waits for the attempts in flight.
func (e *engine) close() {
	e.queues.Stop()
	e.keys.Stop()
	if e.hasLent.Load() {
		ledger.Leave(e.store)
	}
	e.store.Close()
	e.listed.Release()
	close(e.closed)
}

// retain keeps an engine open until release. It is false if the engine is closing.
func (e *engine) retain() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.users == 0 {
		return false
	}
	e.users++
	return true
}

// release undoes retain or retainEngine.
func (e *engine) release() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.users--
	if e.users == 0 {
		go e.close() // a reload does not wait for it
	}
}

// joinEngine opens the store for a configuration.
func joinEngine(t *storeConfig) (*engine, error) {
	e, err := retainEngine(t.location)
	if err != nil {
		return nil, err
	}
	// With the same secrets, a reload works while the database is away.
	e.mu.Lock()
	if len(e.configs) > 0 && slices.Equal(e.configs[0].secrets, t.secrets) {
		t.keyring = e.configs[0].keyring
	}
	e.mu.Unlock()
	if t.keyring == nil {
		if t.keyring, err = e.store.Unlock(t.secrets); err != nil {
			e.release()
			return nil, fmt.Errorf("secret: %w", err)
		}
	}
	e.changeConfigs(func(all []*storeConfig) []*storeConfig { return append(all, t) })
	return e, nil
}

// leave undoes joinEngine.
func (e *engine) leave(t *storeConfig) {
	e.changeConfigs(func(all []*storeConfig) []*storeConfig {
		return slices.DeleteFunc(all, func(other *storeConfig) bool { return other == t })
	})
	e.release()
}

func (e *engine) changeConfigs(change func([]*storeConfig) []*storeConfig) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.configs = change(e.configs)
	if len(e.configs) == 0 {
		e.queues.Serve(nil)
		return
	}
	e.store.Use(e.configs[0].keyring)
	e.queues.Serve(e.configs[0].queues)
}

// awaitEngines lets the attempts in flight end before the process does, unless Caddy's grace period ends first.
// Requests that still hold a store have outlasted their clients, and get a little longer than the attempts.
func awaitEngines() {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		deadline := time.Now().Add(30 * time.Second)
		for _, e := range lifecycle.All[engine]() {
			e.queues.Stop()
			select {
			case <-e.closed:
			case <-time.After(time.Until(deadline)):
			}
		}
	}()
	select {
	case <-closed:
		return
	case <-lifecycle.Stopping().Done():
	}
	select { // The attempts have been cut off, and storing that is quick unless the database is away.
	case <-closed:
	case <-time.After(500 * time.Millisecond):
	}
}
