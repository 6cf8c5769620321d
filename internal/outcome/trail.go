package outcome

import (
	"slices"
	"sync"
)

// KeyTrail names the API keys with which a stored request may have been carried out, so that its later attempts keep to them.
// It has one for each pool of keys that the request has been through. It is safe for concurrent use.
type KeyTrail struct {
	mu         sync.Mutex
	names      []string
	incomplete bool
}

// NewKeyTrail takes what was stored. incomplete says that a crash has cut off an attempt, whose key was not.
func NewKeyTrail(names []string, incomplete bool) *KeyTrail {
	return &KeyTrail{names: slices.Clone(names), incomplete: incomplete}
}

// Read gives nothing for a nil trail.
func (t *KeyTrail) Read() (names []string, incomplete bool) {
	if t == nil {
		return nil, false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.names), t.incomplete
}

// Add keeps only the latest few, in case a pool's keys keep being replaced.
func (t *KeyTrail) Add(name string) {
	const most = 16
	t.mu.Lock()
	defer t.mu.Unlock()
	if !slices.Contains(t.names, name) {
		t.names = append(t.names[max(0, len(t.names)+1-most):], name)
	}
}
