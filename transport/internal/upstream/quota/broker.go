package quota

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/fleet"
	"github.com/caddy-retry/caddy-retry/internal/load"
)

const (
	// patience is how long the store may take to answer, before it counts as away.
	patience = 2 * time.Second
	// careful is how long an instance still keeps to its part when the store is back. The others may not have noticed yet.
	careful = patience + 2*renewal
	// batchSize bounds the claims of each urgency in one exchange.
	batchSize = 64
)

// urgency is that of a claim.
type urgency int

const (
	unlisted urgency = iota
	routine
	urgent // A request is waiting for it, here or elsewhere.
)

// standing is an instance's relation to the store.
type standing struct {
	alone        bool // The latest exchange has failed.
	parts        int  // The instances that were known then.
	carefulUntil time.Time
}

// Broker takes the claims of one limit's quotas to the ledger, many at a time. It has a goroutine only while there are any.
type Broker struct {
	size    Size
	ledger  fleet.Ledger
	changed func(parts int, err error)
	current atomic.Pointer[standing]

	mu      sync.Mutex
	lists   [urgent + 1][]*Shared
	running bool
}

// NewBroker takes a function that is told when the store has gone away and, with a nil error, when it is back.
func NewBroker(size Size, ledger fleet.Ledger, changed func(parts int, err error)) *Broker {
	b := &Broker{size: size, ledger: ledger, changed: changed}
	b.current.Store(new(standing))
	return b
}

// NewQuota returns one that has been granted nothing yet.
func (b *Broker) NewQuota() *Shared {
	return &Shared{Quota: Quota{Size: b.size}, broker: b, resting: true}
}

func (b *Broker) standing() *standing { return b.current.Load() }

func (b *Broker) capacity() fleet.Capacity {
	length, grain := b.size.window()
	return fleet.Capacity{Places: b.size.Rate, Slots: b.size.Concurrency, Window: length + grain}
}

// poll is the time between the claims of an instance that is short. It grows with the fleet, whose exchanges take turns.
func (b *Broker) poll() time.Duration {
	return min(max(50*time.Millisecond, time.Duration(b.ledger.Instances())*10*time.Millisecond), renewal)
}

// Uses returns what the ledger says that all holders use. If the store is away, parts is how many the limit is divided into.
func (b *Broker) Uses() (uses []fleet.Usage, parts int) {
	if s := b.standing(); s.alone {
		return nil, s.parts
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience/2)
	defer cancel()
	uses, err := b.ledger.Uses(ctx, b.capacity())
	if err != nil {
		return nil, b.ledger.Instances()
	}
	return uses, 0
}

func (b *Broker) list(s *Shared, u urgency) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lists[u] = append(b.lists[u], s)
	if !b.running {
		b.running = true
		go b.run()
	}
}

// take returns the first of each list, so that neither kind of claim starves the other. If there are none, run ends, unless it must probe.
func (b *Broker) take(probing bool) (batch []*Shared, more bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for u, list := range b.lists {
		n := min(len(list), batchSize)
		batch, b.lists[u] = append(batch, list[:n]...), list[n:]
	}
	b.running = len(batch) > 0 || probing
	return batch, b.running
}

func (b *Broker) run() {
	for probing := false; ; {
		batch, more := b.take(probing)
		if !more {
			return
		}
		err := b.exchange(batch, probing)
		// Without probes, an idle instance would meet its next requests as if the store were still away.
		probing = err != nil && !errors.Is(err, fleet.ErrClosed)
		if probing {
			time.Sleep(renewal)
		}
	}
}

func (b *Broker) exchange(batch []*Shared, probing bool) error {
	var claimants []*Shared
	var claims []fleet.Claim
	for _, s := range batch {
		s.with(func(now time.Time) {
			if s.listed != unlisted { // It stands on both lists if its claim has become urgent.
				claimants, claims = append(claimants, s), append(claims, s.claim(now))
			}
		})
	}
	if len(claims) == 0 && !probing {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	grants, err := b.ledger.Exchange(ctx, b.capacity(), claims)
	if err != nil && !probing && ctx.Err() == nil { // One broken connection is no reason to go on alone.
		grants, err = b.ledger.Exchange(ctx, b.capacity(), claims)
	}
	b.note(err)
	for i, s := range claimants {
		s.with(func(now time.Time) {
			if err != nil {
				s.fail(now, errors.Is(err, fleet.ErrClosed))
			} else {
				s.settle(now, claims[i], grants[i])
			}
		})
	}
	return err
}

// note changes the standing, if an exchange has ended otherwise than the one before.
func (b *Broker) note(err error) {
	before := b.standing()
	switch {
	case before.alone == (err != nil):
		return
	case err == nil:
		b.current.Store(&standing{parts: before.parts, carefulUntil: time.Now().Add(careful)})
	default:
		b.current.Store(&standing{alone: true, parts: b.ledger.Instances()})
		b.mu.Lock()
		listed := slices.Concat(b.lists[:]...)
		b.mu.Unlock()
		for _, s := range listed { // Their requests need wait no longer.
			s.with(func(time.Time) {})
		}
	}
	if !errors.Is(err, fleet.ErrClosed) {
		b.changed(b.standing().parts, err)
	}
}

// with runs f under the gate's lock. The gate then admits whoever may go.
func (s *Shared) with(f func(now time.Time)) {
	s.gate.With(func(now time.Time, _ load.State, _ int) bool {
		f(now)
		return false
	})
}
