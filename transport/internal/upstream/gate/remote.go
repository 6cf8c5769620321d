package gate

import (
	"context"
	"time"
)

// Remote is a rule that gets its places from somebody else, so it must ask before it can say no.
type Remote interface {
	Rule
	// Attach gives it its gate, whose With is the way to bring it an answer.
	Attach(*Gate)
	// Lent says how many tickets are lent out. Their requests will want them back.
	Lent(n int)
	// Ask returns a channel that is closed at the next answer, or nil if it is known that there is no place. StopAsking follows the channel.
	Ask() <-chan struct{}
	StopAsking()
	// Refused says that a request has left without a place.
	Refused(now time.Time)
}

// maxAsk bounds a request's wait for answers, whatever becomes of them.
const maxAsk = 5 * time.Second

// Ask waits only for as long as a remote rule needs to find out whether it has a place, and not beyond latest, unless that is zero.
// If it gives no ticket, Wait follows.
func (g *Gate) Ask(ctx context.Context, r Request, latest time.Time) (t Ticket, ok bool) {
	if g.remote == nil {
		return t, false
	}
	if end := time.Now().Add(maxAsk); latest.IsZero() || end.Before(latest) {
		latest = end
	}
	ctx, cancel := context.WithDeadline(ctx, latest)
	defer cancel()
	now := g.lock()
	defer func() { g.unlock(now) }()
	for !g.free(now, r) {
		if ctx.Err() != nil {
			return t, false
		}
		answered := g.remote.Ask()
		if answered == nil {
			return t, false
		}
		g.unlock(now)
		select {
		case <-answered:
		case <-ctx.Done():
		}
		now = g.lock()
		g.remote.StopAsking()
	}
	return g.take(now, r), true
}

func (g *Gate) noteRefusal(now time.Time) {
	if g.remote != nil {
		g.remote.Refused(now)
	}
}
