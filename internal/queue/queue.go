// Package queue delivers stored requests at least once.
//
// A delivery's row is the truth. It holds when the next attempt is due and, during an attempt, who has claimed it.
// Only that claim can write an outcome, so any claim can be taken away at any time, as it is after a crash.
// What the dispatcher holds in memory only tells it when to look.
package queue

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Queue is the configuration of one queue.
type Queue struct {
	Name     string
	Policies *policy.Set
	// Concurrency bounds the attempts in flight on this instance.
	Concurrency    int
	MaxPending     int64
	MaxBytes       int64 // of the requests' bodies; 0 for no limit
	MaxResponse    int64 // how much of a response body is stored
	Keep, KeepDead time.Duration
	// StopOnDead makes a dead delivery hold the later ones of its line.
	StopOnDead bool
	Groups     *Groups  // nil if the queue does not tell groups apart
	Notices    *Notices // nil if it sends none

	// Send makes one attempt, which it ends in time, and waits for no control. It passes on the terms,
	// whose Permitted must be called when the controls have let the request pass.
	Send func(ctx context.Context, request *Request, terms outcome.Terms) Outcome
	// Observe is told of each attempt, and of each death without one, once that is stored.
	Observe func(*Delivery, Outcome)
}

// Engine is all the queues of one store.
type Engine struct {
	store      *store.Store
	dispatcher *dispatcher
	claims     claims
	usages     sync.Map // the latest of each queue, by its name
	crowds     sync.Map // the same
	overfull   chan struct{}
	wanted     atomic.Int64 // the size of a body for which the disk has just had no room

	// running ends when no more attempts may start, and attempts when those in flight must end too.
	running, attempts context.Context
	stop              context.CancelFunc
	interrupt         context.CancelCauseFunc
	work              sync.WaitGroup
}

// ErrStopping is the cause with which a stop cuts off an attempt, or an operator's long request.
var ErrStopping = errors.New("its instance is stopping")

// New returns an engine that delivers nothing until [Engine.Serve].
func New(s *store.Store) *Engine {
	e := &Engine{store: s, overfull: make(chan struct{}, 1)}
	e.attempts, e.interrupt = context.WithCancelCause(context.Background())
	e.running, e.stop = context.WithCancel(e.attempts)
	e.dispatcher = newDispatcher(e)
	s.Follow(e.dispatcher.hear)
	e.work.Go(e.dispatcher.run)
	e.work.Go(e.dispatcher.keepPolling)
	s.NowAndEvery(time.Second, e.rescue)
	s.Every(time.Second, e.adoptJobs)
	e.forEachQueue(e.freeLines, freeLinesPause)
	e.forEachQueue(e.sweepGroups, sweepGroupsPause)
	s.Every(time.Second, func() { s.Expire("retry_deliveries") })
	s.Repeat(time.Second, e.overfull, e.dropDeliveredBodies)
	return e
}

// Serve makes these the queues that this instance delivers. Attempts in flight end as they began.
func (e *Engine) Serve(queues map[string]*Queue) { e.dispatcher.serve(queues) }

// Served returns the queue that this instance delivers under a name, or nil.
func (e *Engine) Served(name string) *Queue { return e.dispatcher.queues()[name] }

// Now is the time by the store's clock, which all instances share.
func (e *Engine) Now() time.Time { return e.store.Now() }

// Stop starts no more attempts, and waits for those in flight.
func (e *Engine) Stop() {
	e.stop()
	e.work.Wait()
}

// Interrupt starts no more attempts, and cuts off those in flight. They are made again after the next start.
func (e *Engine) Interrupt() { e.interrupt(ErrStopping) }
