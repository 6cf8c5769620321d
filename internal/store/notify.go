package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/nudge"
)

const (
	// notifyGap gathers announcements. PostgreSQL commits one notification at a time, so no request waits for one.
	notifyGap = 10 * time.Millisecond
	// maxPayload leaves room for the sender's id within PostgreSQL's 8,000 bytes.
	maxPayload = 7000
	// maxUnsent bounds the announcements that wait for a database that is away. Polling finds the rest.
	maxUnsent = 10_000

	fastPoll = 250 * time.Millisecond
	slowPoll = 15 * time.Second
)

// Everything is the topic that concerns all who wait, because some announcements may have been missed.
const Everything = "*"

// topics connects those who commit a change with those who wait for it, on this instance and on others.
type topics struct {
	listening atomic.Bool
	send      chan struct{}

	mu       sync.Mutex
	waiters  map[string]map[chan<- struct{}]bool
	follower func(topic string)
	unsent   map[string]bool
}

// Await asks until settled says yes, or ctx ends. It asks again when the topic is announced, and now and then besides.
func (s *Store) Await(ctx context.Context, topic string, settled func() bool) {
	wake := make(chan struct{}, 1)
	s.topics.join(topic, wake)
	defer s.topics.leave(topic, wake)
	for !settled() {
		pause := slowPoll
		if s.MustPoll() {
			pause = fastPoll
		}
		select {
		case <-ctx.Done():
			settled() // An announcement may have been lost.
			return
		case <-wake:
		case <-time.After(pause):
		}
	}
}

// MustPoll reports that there are other instances whose announcements do not arrive.
func (s *Store) MustPoll() bool {
	peers := s.presence.peers.Load()
	return peers.ofFirstRelease > 0 || peers.others > 0 && !s.topics.listening.Load()
}

// Follow has f told of [Everything], and of each topic that another instance announces. It must be quick.
func (s *Store) Follow(f func(topic string)) {
	s.topics.mu.Lock()
	defer s.topics.mu.Unlock()
	s.topics.follower = f
}

// Announce wakes those who await a topic, here at once and on other instances soon. A topic is one line of text.
func (s *Store) Announce(topic string) {
	t := &s.topics
	t.wake(topic)
	if !t.listening.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.unsent) < maxUnsent {
		t.unsent[topic] = true
	}
	nudge.Send(t.send)
}

func (t *topics) wake(topic string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	awaited := []string{topic}
	if topic == Everything {
		awaited = slices.Collect(maps.Keys(t.waiters))
	}
	for _, each := range awaited {
		for wake := range t.waiters[each] {
			nudge.Send(wake)
		}
	}
}

// receive takes a topic that was not announced on this instance.
func (t *topics) receive(topic string) {
	t.wake(topic)
	t.mu.Lock()
	follower := t.follower
	t.mu.Unlock()
	if follower != nil {
		follower(topic)
	}
}

func (t *topics) join(topic string, wake chan<- struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiters[topic] == nil {
		t.waiters[topic] = map[chan<- struct{}]bool{}
	}
	t.waiters[topic][wake] = true
}

func (t *topics) leave(topic string, wake chan<- struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.waiters[topic], wake)
	if len(t.waiters[topic]) == 0 {
		delete(t.waiters, topic)
	}
}

// takeUnsent returns as many topics as fit in one notification, each after a line end.
func (t *topics) takeUnsent() (lines string, more bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var payload strings.Builder
	for topic := range t.unsent {
		if payload.Len() > 0 && payload.Len()+len(topic) >= maxPayload {
			break
		}
		payload.WriteString("\n" + topic)
		delete(t.unsent, topic)
	}
	return payload.String(), len(t.unsent) > 0
}

// channel is that of this store alone, since several schemas of one database share their notifications.
func (s *Store) channel() string { return "caddy_retry_" + Hash(s.salt) }

func (s *Store) keepNotifying() {
	for {
		select {
		case <-s.open.Done():
			return
		case <-s.topics.send:
		}
		for more := true; more; {
			var lines string
			lines, more = s.topics.takeUnsent()
			if lines == "" {
				break
			}
			ctx, cancel := context.WithTimeout(s.open, patience)
			_ = s.db.notify(ctx, s.channel(), s.Instance()+lines) // Polling makes up for one that is lost.
			cancel()
		}
		time.Sleep(notifyGap)
	}
}

func (s *Store) keepListening() {
	t := &s.topics
	setListening := func(listening bool) {
		if t.listening.Swap(listening) != listening {
			t.receive(Everything)
			s.Announce(Everything) // This instance has told the others nothing while it was not listening.
		}
	}
	for {
		err := s.db.listen(s.open, s.channel(), func() { setListening(true) }, func(payload string) {
			if lines := strings.Split(payload, "\n"); lines[0] != s.Instance() {
				for _, topic := range lines[1:] {
					t.receive(topic)
					if topic == Everything { // Each instance announces that when it starts.
						nudge.Send(s.presence.joined)
					}
				}
			}
		})
		setListening(false)
		if errors.Is(err, errors.ErrUnsupported) || !s.pause(time.Second) {
			return
		}
	}
}
