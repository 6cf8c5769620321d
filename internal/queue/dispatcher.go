package queue

import (
	"encoding/json"
	"strings"
	"sync"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/nudge"
	"github.com/caddy-retry/caddy-retry/internal/store"
)

// dispatcher starts the attempts of all queues on this instance. It sleeps until one is due, or a worker comes free.
type dispatcher struct {
	engine        *Engine
	wake, pollNow chan struct{}

	mu        sync.Mutex
	served    map[string]*Queue
	schedules map[string]*schedule // of those, and of others that still have attempts in flight
}

func newDispatcher(e *Engine) *dispatcher {
	return &dispatcher{engine: e, wake: make(chan struct{}, 1), pollNow: make(chan struct{}, 1), schedules: map[string]*schedule{}}
}

// change runs f under the lock, and then has the dispatcher think again.
func (d *dispatcher) change(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
	nudge.Send(d.wake)
}

func (d *dispatcher) serve(queues map[string]*Queue) {
	d.change(func() {
		d.served = queues
		for name := range queues {
			if d.schedules[name] == nil {
				d.schedules[name] = newSchedule()
			}
			for _, h := range d.schedules[name].holds {
				h.forget()
			}
			for _, g := range d.schedules[name].groups {
				g.heldBy = ""
			}
		}
	})
	nudge.Send(d.pollNow)
}

func (d *dispatcher) queues() map[string]*Queue {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.served
}

func (d *dispatcher) run() {
	for timer := time.NewTimer(0); ; {
		select {
		case <-d.engine.running.Done():
			return
		case <-d.wake:
		case <-timer.C:
		}
		timer.Reset(d.dispatch())
	}
}

// dispatch starts a claim for each queue that has both work and workers, and returns how long it can then sleep.
func (d *dispatcher) dispatch() (sleep time.Duration) {
	e := d.engine
	lease := e.store.Lease()
	if lease.Err() != nil || e.store.FirstReleaseIsLive() || e.running.Err() != nil {
		return forever // The store announces the end of the first two.
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	sleep, now := forever, e.store.Now()
	for name, s := range d.schedules {
		q := d.served[name]
		if q == nil {
			if s.inFlight == 0 {
				delete(d.schedules, name)
			}
			continue
		}
		shares, again := s.plan(q, now, d.wake)
		sleep = min(sleep, again)
		if len(shares) > 0 {
			e.work.Go((&claim{engine: e, queue: q, schedule: s, lease: lease, shares: shares}).run)
		}
	}
	return sleep
}

// note says that a delivery in a lane may be due at this time.
func (d *dispatcher) note(l lane, due int64) {
	d.change(func() {
		if s := d.schedules[l.Queue]; s != nil {
			s.due.note(l, due, 0)
		}
	})
}

const laneTopic = "due "

// announce has the dispatchers look at a lane once tx has committed. Those of other instances are told only
// of what they could start now. Their polls find the rest, in case this instance is gone by then.
func (e *Engine) announce(tx *store.Tx, l lane, due int64) {
	tx.AfterCommit(func() {
		e.dispatcher.note(l, due)
		if l.Hold == "" && due <= e.store.Now().UnixMilli() {
			text, _ := json.Marshal(l) // Strings always encode.
			e.store.Announce(laneTopic + string(text))
		}
	})
}

// hear takes the announcements of other instances.
func (d *dispatcher) hear(topic string) {
	var l lane
	if topic == store.Everything {
		nudge.Send(d.pollNow)
		nudge.Send(d.wake)
	} else if text, ok := strings.CutPrefix(topic, laneTopic); ok && json.Unmarshal([]byte(text), &l) == nil {
		d.note(l, 0)
	}
}
