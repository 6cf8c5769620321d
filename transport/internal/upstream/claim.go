package upstream

import (
	"slices"

	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
)

// gatesAt returns the gate of each step for an attempt at one place, and those of them that count. A step may have none.
func (c *Controls) gatesAt(at Place) (all [maxSteps]*gate.Gate, counting gate.Limits) {
	found := counting[:0]
	for i, control := range c.steps {
		all[i] = control.gateAt(at)
		if all[i] != nil && control.spec().group.Counts {
			found = append(found, all[i])
		}
	}
	return all, counting
}

// permitClaim is a permit in the making: a ticket from each step in turn. None is used until it has them all.
type permitClaim struct {
	controls *Controls
	session  *session
	at       Place
	request  gate.Request
	gates    [maxSteps]*gate.Gate
	tickets  [maxSteps]gate.Ticket
	next     int  // the first step from which it has no ticket
	hasLost  bool // a ticket that it had lent out was used up
}

// advance takes the tickets that need no wait, and reports whether that is all of them.
func (c *permitClaim) advance() (complete bool) {
	gates, limits := c.controls.gatesAt(c.at) // An idle gate may have been replaced during a wait.
	copy(c.gates[c.next:], gates[c.next:])
	c.request.Limits = limits
	for ; c.next < len(c.controls.steps); c.next++ {
		if g := c.gates[c.next]; g != nil {
			var ok bool
			c.tickets[c.next], ok = g.Try(c.request)
			if !ok {
				return false
			}
		}
	}
	if c.reclaim() {
		return true
	}
	c.hasLost = true
	c.giveBack()
	return c.advance()
}

// lend lets others use the tickets in hand during a wait. But a request that needs two limits, each of which others
// keep full, would never have both at once. So after one loss it keeps a ticket while it waits behind such others.
func (c *permitClaim) lend() {
	waitsAt := c.gates[c.next]
	for i, g := range c.gates[:c.next] {
		if g != nil && (!c.hasLost || waitsAt.LastAdmittedAlsoNeeded(g)) {
			c.tickets[i] = g.Lend(c.tickets[i], waitsAt)
		}
	}
}

func (c *permitClaim) reclaim() (ok bool) {
	for i, g := range c.gates[:c.next] {
		if g == nil {
			continue
		}
		c.tickets[i], ok = g.Reclaim(c.tickets[i])
		if !ok {
			return false
		}
	}
	return true
}

func (c *permitClaim) admit(t gate.Ticket) {
	c.tickets[c.next] = t
	c.next++
}

// waive passes a step without a ticket.
func (c *permitClaim) waive() {
	c.gates[c.next] = nil
	c.next++
}

// review starts again if a breaker has opened, or a pause begun, during the wait at a later step.
func (c *permitClaim) review() {
	for i, g := range c.gates[:c.next-1] {
		if g != nil && !g.Honours(c.tickets[i]) {
			c.giveBack()
			return
		}
	}
}

func (c *permitClaim) giveBack() {
	for ; c.next > 0; c.next-- {
		if g := c.gates[c.next-1]; g != nil {
			g.Return(c.tickets[c.next-1])
		}
	}
}

// use turns the tickets into the permit of an attempt that goes out now.
func (c *permitClaim) use() Permit {
	permit := Permit{address: c.at.Address, strain: c.controls.budget.watch(c.at.Address)}
	if !c.at.Vacant {
		permit.Credential = c.session.take()
	}
	permit.passes = make([]pass, 0, c.next)
	for i, g := range c.gates[:c.next] {
		if g != nil {
			permit.passes = append(permit.passes, pass{c.controls.steps[i], g, g.Send(c.tickets[i])})
		}
	}
	c.next = 0
	return permit
}

// seesTrouble reports that some control has concluded that something is wrong at the upstream.
func (c *permitClaim) seesTrouble() bool {
	return slices.ContainsFunc(c.gates[:c.next], func(g *gate.Gate) bool { return g != nil && g.SeesTrouble() })
}
