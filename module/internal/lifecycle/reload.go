// Package lifecycle is what outlasts one configuration: state that survives a reload, and the end of the process.
package lifecycle

import (
	"crypto/sha256"
	"encoding/json"
	"regexp"

	"github.com/caddyserver/caddy/v2"
)

// A reload provisions the new configuration before it cleans up the old one, so what both hold here survives.
var pool = caddy.NewUsagePool()

// typedKey keeps values of different types apart.
type typedKey[K comparable, T any] struct{ key K }

// Holder is a module's hold on the state that it shares. The zero value holds nothing.
type Holder struct{ releases []func() }

// Keep returns the value that is held under key, or else fresh, which is then held under it.
// With a nil holder it stays until the process ends.
func Keep[K comparable, T any](h *Holder, key K, fresh *T) *T {
	kept, _ := pool.LoadOrStore(typedKey[K, T]{key}, fresh)
	if h != nil {
		h.OnRelease(func() { _, _ = pool.Delete(typedKey[K, T]{key}) }) // Only a destructor can fail.
	}
	return kept.(*T)
}

// OnRelease adds something that must end with the module.
func (h *Holder) OnRelease(f func()) { h.releases = append(h.releases, f) }

// Release lets go of everything. Requests in flight go on with what they have.
func (h *Holder) Release() {
	for _, release := range h.releases {
		release()
	}
	h.releases = nil
}

// All returns the values of one type that are being kept, in no order.
func All[T any]() (all []*T) {
	pool.Range(func(_, value any) bool {
		if kept, ok := value.(*T); ok {
			all = append(all, kept)
		}
		return true
	})
	return all
}

// The Caddyfile's adapter numbers the groups of routes through the whole file, so a change elsewhere renames them.
var groupName = regexp.MustCompile(`"group":"group\d+"`)

// Digest is equal for two settings that were written alike, wherever they stand.
func Digest[T any](settings T) [sha256.Size]byte {
	text, _ := json.Marshal(settings) // They were decoded from JSON.
	return sha256.Sum256(groupName.ReplaceAll(text, nil))
}
