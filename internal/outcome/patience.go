package outcome

import (
	"math"
	"sync/atomic"
	"time"
)

// Patience is how long a request may still wait, in all, at a handler and in everything inside it.
// It is safe for concurrent use, and a nil one never runs out.
type Patience struct {
	outer *Patience
	left  atomic.Int64
}

// Set starts p with a limit of its own. What is left of outer bounds it too.
func (p *Patience) Set(limit time.Duration, outer *Patience) {
	p.outer = outer
	p.left.Store(int64(limit))
}

// Left is never below zero.
func (p *Patience) Left() time.Duration {
	left := int64(math.MaxInt64)
	for ; p != nil; p = p.outer {
		left = min(left, p.left.Load())
	}
	return time.Duration(max(left, 0))
}

// Spend notes a wait that has ended.
func (p *Patience) Spend(waited time.Duration) {
	for ; p != nil; p = p.outer {
		p.left.Add(-int64(waited))
	}
}
