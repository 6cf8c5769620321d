package upstream

import (
	"slices"

	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
)

// claim is a permit in the making: a ticket from each step in turn. None is used until it has them all.
type claim struct {
	controls *Controls
	at       Place
	request  gate.Request
	passes   [maxSteps]pass
	next     int // the first step from which it has no ticket
}

// advance takes the tickets that need no wait, and reports whether that is all of them.
func (c *claim) advance() (complete bool) {
	for ; c.next < len(c.controls.steps); c.next++ {
		p := &c.passes[c.next]
		p.control = c.controls.steps[c.next]
		p.gate = p.control.gateAt(c.at)
		if p.gate == nil {
			continue
		}
		var ok bool
		if p.ticket, ok = p.gate.Try(c.request); !ok {
			return false
		}
	}
	return true
}

func (c *claim) admit(t gate.Ticket) {
	c.passes[c.next].ticket = t
	c.next++
}

// review starts again if a breaker has opened, or a pause begun, during the wait at a later step.
func (c *claim) review() {
	for _, p := range c.passes[:c.next-1] {
		if p.gate != nil && !p.gate.Honours(p.ticket) {
			c.giveBack()
			return
		}
	}
}

func (c *claim) giveBack() {
	for ; c.next > 0; c.next-- {
		if p := c.passes[c.next-1]; p.gate != nil {
			p.gate.Return(p.ticket)
		}
	}
}

// use turns the tickets into the permit of an attempt that goes out now.
func (c *claim) use() Permit {
	permit := Permit{address: c.at.Address, stall: c.controls.budget.watch(c.at.Address)}
	permit.passes = make([]pass, 0, c.next)
	for _, p := range c.passes[:c.next] {
		if p.gate != nil {
			p.ticket = p.gate.Send(p.ticket)
			permit.passes = append(permit.passes, p)
		}
	}
	c.next = 0
	return permit
}

// seesTrouble reports that some control has concluded that something is wrong at the upstream.
func (c *claim) seesTrouble() bool {
	return slices.ContainsFunc(c.passes[:c.next], func(p pass) bool { return p.gate != nil && p.gate.SeesTrouble() })
}
