package upstream

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/table"
)

// Allowance sizes the bucket of tokens that each upstream has.
type Allowance struct{ Burst, PerSuccess, PerSecond float64 }

// Budget limits retries so that they cannot multiply an outage.
type Budget struct {
	used     atomic.Bool // some upstream has a bucket
	config   Allowance
	buckets  table.Table[string, *bucket] // an upstream without one has all its tokens
	overflow *bucket                      // for the upstreams that the table has no room for
	strains  table.Table[string, *strain]
}

// NewBudget returns a budget in which every bucket is full.
func NewBudget(c Allowance) *Budget {
	b := &Budget{config: c}
	b.overflow = b.newBucket()
	return b
}

// Left returns the tokens that an upstream has now, and the most that it can have.
func (b *Budget) Left(upstream string) (tokens, burst float64) {
	if bucket, ok := b.buckets.Get(upstream); ok {
		return max(bucket.add(0), 0), b.config.Burst
	}
	return b.config.Burst, b.config.Burst
}

// has reports whether a retry could be paid for. A nil budget always can.
func (b *Budget) has(upstream string) bool {
	if b == nil {
		return true
	}
	tokens, _ := b.Left(upstream)
	return tokens >= 1
}

// watch notes how many answers an upstream has given, as an attempt goes out. A nil budget notes nothing.
func (b *Budget) watch(upstream string) strainWatch {
	if b != nil {
		if s, ok := b.strains.Ensure(upstream, func() *strain { return new(strain) }); ok {
			return strainWatch{s, s.answers.Load()}
		}
	}
	return strainWatch{}
}

// stops reports that no failure of this kind may be retried at an upstream. A nil budget never says so.
func (b *Budget) stops(upstream string, kind setback) bool {
	if b == nil {
		return false
	}
	s, ok := b.strains.Get(upstream)
	return ok && (kind == timedOut && s.stall.stalled() || kind == throttled && s.throttle.stops())
}

// credit notes a success that needed no retry, and returns what that added. A nil budget ignores it.
func (b *Budget) credit(upstream string) float64 {
	if b == nil || !b.used.Load() {
		return 0
	}
	if bucket, ok := b.buckets.Get(upstream); ok {
		return bucket.give(b.config.PerSuccess)
	}
	return 0
}

func (b *Budget) bucket(upstream string) *bucket {
	if !b.used.Load() {
		b.used.Store(true)
	}
	if bucket, ok := b.buckets.Ensure(upstream, b.newBucket); ok {
		return bucket
	}
	return b.overflow
}

func (b *Budget) newBucket() *bucket {
	return &bucket{config: &b.config, tokens: b.config.Burst, at: time.Now()}
}

type bucket struct {
	config *Allowance
	full   atomic.Bool // spares healthy requests the lock

	mu     sync.Mutex
	tokens float64
	at     time.Time
}

// add returns the new level. Tokens taken back after others have spent them are owed, so the level can
// fall below zero, by at most a full bucket.
func (b *bucket) add(tokens float64) float64 {
	if tokens >= 0 && b.full.Load() {
		return b.config.Burst
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.change(tokens)
}

// give returns how many of the tokens there was room for.
func (b *bucket) give(tokens float64) float64 {
	if b.full.Load() {
		return 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.change(0)
	return min(tokens, b.change(tokens)-before)
}

func (b *bucket) take() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.change(0) < 1 {
		return false
	}
	b.change(-1)
	return true
}

func (b *bucket) change(tokens float64) float64 {
	now := time.Now()
	level := min(b.tokens+now.Sub(b.at).Seconds()*b.config.PerSecond, b.config.Burst)
	b.tokens, b.at = min(max(level+tokens, -b.config.Burst), b.config.Burst), now
	b.full.Store(b.tokens == b.config.Burst)
	return b.tokens
}

func (b *bucket) Idle() bool { return b.add(0) == b.config.Burst }
