package gate

import (
	"sync/atomic"

	"github.com/caddy-retry/caddy-retry/internal/load"
)

// Group is what the gates of one control share.
type Group struct {
	// Counts says that the rules keep to a stated amount. They must see every request, even while they are
	// calm, and a ticket of theirs stays good whatever happens.
	Counts bool

	waiting  atomic.Int64
	troubled atomic.Int64
	listener atomic.Pointer[load.Listener]
}

// MayHold is false if every gate is sure to admit a request at once. It costs almost nothing.
func (g *Group) MayHold() bool { return g.Counts || g.troubled.Load() > 0 }

// Listen replaces the listener, as a reload does. It is called outside any lock.
func (g *Group) Listen(l load.Listener) { g.listener.Store(&l) }

// Listener returns the one that was set, or else one that ignores what it is told.
func (g *Group) Listener() load.Listener {
	if l := g.listener.Load(); l != nil {
		return *l
	}
	return noListener{}
}

type noListener struct{}

func (noListener) ControlChanged(load.Change)        {}
func (noListener) TableFull(load.Control)            {}
func (noListener) SharingChanged(string, int, error) {}
