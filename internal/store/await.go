package store

import (
	"context"
	"sync"
	"time"
)

// topics has an entry for each thing that somebody on this instance waits for.
type topics struct {
	mu      sync.Mutex
	waiters map[string]map[chan struct{}]bool
}

// Await asks until settled says yes, or ctx ends. It asks again at once when this instance
// announces the topic, and several times a second for what other instances do.
func (s *Store) Await(ctx context.Context, topic string, settled func() bool) {
	wake := make(chan struct{}, 1)
	s.topics.join(topic, wake)
	defer s.topics.leave(topic, wake)
	for pause := 20 * time.Millisecond; !settled(); pause = min(2*pause, 250*time.Millisecond) {
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-time.After(pause):
		}
	}
}

// Announce wakes those on this instance who await a topic.
func (s *Store) Announce(topic string) {
	s.topics.mu.Lock()
	defer s.topics.mu.Unlock()
	for wake := range s.topics.waiters[topic] {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
}

func (t *topics) join(topic string, wake chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiters == nil {
		t.waiters = map[string]map[chan struct{}]bool{}
	}
	if t.waiters[topic] == nil {
		t.waiters[topic] = map[chan struct{}]bool{}
	}
	t.waiters[topic][wake] = true
}

func (t *topics) leave(topic string, wake chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.waiters[topic], wake)
	if len(t.waiters[topic]) == 0 {
		delete(t.waiters, topic)
	}
}
