package credential

import (
	"slices"
	"sync"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/policy"
)

const (
	// A pool remembers at least so many idempotency keys, for at least so long unless more come. Providers keep them for a day.
	rememberedByPool = 100_000
	rememberedByKey  = 1000
	rememberedFor    = 24 * time.Hour
)

// binding keeps a request with the one key whose account may have carried it out. Keys may belong to
// different accounts, and each would take the request's idempotency key for a new one.
type binding struct {
	id    uint64 // the hash of the idempotency key; 0 if the request is safe to send with any key
	trail *outcome.KeyTrail

	fixed   *poolKey // once an attempt is known to have got that far
	guessed bool     // fixed is only where an attempt that a crash cut off most likely went
}

// recall takes up what a queue has stored. likeliest is where the request starts when all is well.
func (b *binding) recall(keys []*poolKey, likeliest func() *poolKey) {
	names, incomplete := b.trail.Read()
	if i := slices.IndexFunc(keys, func(k *poolKey) bool { return slices.Contains(names, k.name) }); i >= 0 {
		b.fixed = keys[i]
	} else if incomplete && b.key(keys) == nil {
		b.fixed, b.guessed = likeliest(), true
	}
}

// key is nil if the request is free. Another request with the same idempotency key binds this one too.
func (b *binding) key(keys []*poolKey) *poolKey {
	if b.fixed != nil || b.id == 0 {
		return b.fixed
	}
	now := time.Now()
	if i := slices.IndexFunc(keys, func(k *poolKey) bool { return k.sentAt.has(b.id, now) }); i >= 0 {
		return keys[i]
	}
	return nil
}

// sent binds the request until ended shows that the attempt was not carried out. A hedge that is abandoned never shows that.
func (b *binding) sent(k *poolKey, poolSize int) {
	if b.id != 0 {
		k.sentAt.count(b.id, 1, max(rememberedByPool/poolSize, rememberedByKey))
	}
}

func (b *binding) ended(k *poolKey, a Answer) {
	switch {
	case b.id == 0:
	case a.MayHaveRun:
		b.fixed, b.guessed = k, false
	default:
		k.sentAt.count(b.id, -1, rememberedByPool)
		if b.guessed && a.Fault == policy.CredentialInvalid { // The attempt that was cut off would have left a dead key too.
			b.fixed, b.guessed = nil, false
		}
	}
}

// store passes the binding on to the request's later attempts, which may be on another instance.
func (b *binding) store(keys []*poolKey) {
	if b.id == 0 || b.trail == nil || b.guessed {
		return
	}
	if k := b.key(keys); k != nil {
		b.trail.Add(k.name)
	}
}

// keyMemory counts, for each idempotency key, the attempts with one API key that may have been carried out.
// It forgets a whole generation at a time.
type keyMemory struct {
	mu           sync.Mutex
	newer, older map[uint64]int32
	since        time.Time // when newer was begun
}

func (m *keyMemory) has(id uint64, now time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if now.Sub(m.since) >= rememberedFor {
		m.age(now)
	}
	return m.newer[id] > 0 || m.older[id] > 0
}

func (m *keyMemory) count(id uint64, change int32, room int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.newer == nil || len(m.newer) >= room {
		m.age(time.Now())
	}
	n := m.newer[id] + m.older[id] + change
	delete(m.older, id)
	delete(m.newer, id)
	if n > 0 {
		m.newer[id] = n
	}
}

func (m *keyMemory) age(now time.Time) { m.older, m.newer, m.since = m.newer, map[uint64]int32{}, now }
