package gate

import (
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/load"
)

// Limits lists gates that count, in the order in which a request passes them. It ends at the first nil.
type Limits [load.MaxLimits]*Gate

// after returns those that follow g, or none if g is not among them.
func (l *Limits) after(g *Gate) (later Limits) {
	if i := slices.Index(l[:], g); i >= 0 {
		copy(later[:], l[i+1:])
	}
	return later
}

// covers reports that l has all the gates of other.
func (l *Limits) covers(other Limits) bool {
	return !slices.ContainsFunc(other[:], func(g *Gate) bool { return g != nil && !slices.Contains(l[:], g) })
}

// loans counts the tickets of a gate that their requests have lent out, by the gate at which those wait.
//
// A request that waits at a second limit must not block the first for requests that the second does not concern.
// Nor may it simply give its ticket back: a whole backlog would then pass the first limit, and fill the queue of the second.
// So a lent ticket is free for others, but still taken for those that would only come to wait at the same gate.
type loans map[*Gate]int

// reservedFor is how many of the lent tickets a request with these limits cannot have.
func (l loans) reservedFor(limits *Limits) (n int) {
	for i := 0; len(l) > 0 && i < len(limits) && limits[i] != nil; i++ {
		n += l[limits[i]]
	}
	return n
}

func (l loans) total() (n int) {
	for _, count := range l {
		n += count
	}
	return n
}

// Lend lets others use a ticket while its request waits at another gate. Reclaim or Return follows.
// Only a gate that counts has a limited number of tickets, so any other leaves it as it is.
func (g *Gate) Lend(t Ticket, waitsAt *Gate) Ticket {
	if !g.group.Counts {
		return t
	}
	now := g.lock()
	defer g.unlock(now)
	g.giveBack(now, t)
	if g.loans == nil {
		g.loans = loans{}
	}
	g.loans[waitsAt]++
	t.lentFor = waitsAt
	return t
}

// Reclaim makes a lent ticket good again, ahead of any waiter. If others have used up the room, the ticket is gone.
func (g *Gate) Reclaim(t Ticket) (_ Ticket, ok bool) {
	if t.lentFor == nil {
		return t, true
	}
	now := g.lock()
	defer g.unlock(now)
	g.giveBack(now, t)
	if g.opens(now, Request{}) > 0 {
		return Ticket{}, false
	}
	g.rule.Take(now)
	t.lentFor = nil
	return t, true
}

// LastAdmittedAlsoNeeded reports whether the latest request to get a ticket here had to pass other too.
func (g *Gate) LastAdmittedAlsoNeeded(other *Gate) bool {
	defer g.unlock(g.lock())
	return slices.Contains(g.lastAdmitted[:], other)
}

func (g *Gate) giveBack(now time.Time, t Ticket) {
	switch {
	case t.lentFor != nil:
		countDown(g.loans, t.lentFor)
	case g.group.Counts || t.generation == g.generation: // Otherwise the rule has since forgotten it.
		g.rule.Return(now, t)
	}
}

// countDown leaves no entry at zero.
func countDown[K comparable](counts map[K]int, key K) {
	counts[key]--
	if counts[key] == 0 {
		delete(counts, key)
	}
}
