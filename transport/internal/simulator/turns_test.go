package simulator_test

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"testing/synctest"
	"time"
)

// turns makes a run repeatable. A fake clock fixes when goroutines wake, but not the order of those that wake at
// the same instant. So a request stops here whenever it wakes, and they go on one at a time, a nanosecond apart.
type turns struct {
	mu      sync.Mutex
	waiting []turn // the next is last
	added   chan struct{}
}

type turn struct {
	at      time.Time
	request int
	granted chan struct{}
}

func newTurns() *turns { return &turns{added: make(chan struct{}, 1)} }

// await returns when a request has its turn after a delay, or when ctx ends.
func (t *turns) await(ctx context.Context, request int, delay time.Duration) error {
	own := turn{time.Now().Add(delay), request, make(chan struct{})}
	t.mu.Lock()
	place, _ := slices.BinarySearchFunc(t.waiting, own, func(a, b turn) int { return cmp.Or(b.at.Compare(a.at), b.request-a.request) })
	t.waiting = slices.Insert(t.waiting, place, own)
	t.mu.Unlock()
	select {
	case t.added <- struct{}{}:
	default:
	}
	select {
	case <-own.granted:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// grant hands out turns until done is closed.
func (t *turns) grant(done <-chan struct{}) {
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for {
		synctest.Wait()
		wait := t.grantNext()
		if wait == 0 {
			time.Sleep(time.Nanosecond)
			continue
		}
		alarm.Reset(wait)
		select {
		case <-alarm.C:
		case <-t.added:
		case <-done:
			return
		}
	}
}

// grantNext returns 0 if a turn was due, and otherwise how long it is until one is.
func (t *turns) grantNext() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.waiting) == 0 {
		return time.Hour
	}
	next := t.waiting[len(t.waiting)-1]
	if wait := time.Until(next.at); wait > 0 {
		return wait
	}
	t.waiting = t.waiting[:len(t.waiting)-1]
	close(next.granted)
	return 0
}
