package gate

import (
	"time"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/internal/nudge"
)

// Outlook is what a request would meet.
type Outlook struct {
	State load.State
	Free  bool
	Turn  time.Duration // the least that it would wait
	Ahead int
}

// Outlook changes nothing. If the gate is not free, wake, unless nil, is nudged when it next is.
func (g *Gate) Outlook(r Request, wake chan<- struct{}) Outlook {
	if g.bypass.Load() {
		return Outlook{Free: true}
	}
	now := g.lock()
	defer g.unlock(now)
	r.Looking = true
	if g.free(now, r) {
		return Outlook{State: g.state, Free: true}
	}
	if wake != nil {
		if g.watchers == nil {
			g.watchers = map[watcher]struct{}{}
		}
		g.watchers[watcher{wake, r.Limits}] = struct{}{}
	}
	return Outlook{State: g.state, Turn: g.turn(now, r), Ahead: g.queue.ahead(r)}
}

// watcher is nudged when the gate is free for a request with these limits.
type watcher struct {
	wake   chan<- struct{}
	limits Limits
}

func (g *Gate) nudgeWatchers(now time.Time) {
	if len(g.watchers) > 0 && g.opens(now, Request{Looking: true}) == 0 {
		for w := range g.watchers {
			if g.free(now, Request{Limits: w.limits, Looking: true}) {
				nudge.Send(w.wake)
				delete(g.watchers, w)
			}
		}
	}
}
