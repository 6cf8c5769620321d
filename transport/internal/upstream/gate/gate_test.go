package gate_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/gate"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream/quota"
)

// full returns a gate with one slot, which is taken.
func full() *gate.Gate {
	g := gate.New(&gate.Group{Counts: true}, load.Subject{}, &quota.Quota{Size: quota.Size{Concurrency: 1}})
	g.Try(gate.Request{})
	return g
}

func waiter(arrived time.Time) gate.Waiter {
	return gate.Waiter{Request: gate.Request{Arrived: arrived}, Deadline: time.Now().Add(time.Minute), Queued: func() {}}
}

func TestWaitersGoByArrivalAndThoseThatLeaveTakeNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := full(), time.Now()
		left, leave := context.WithCancel(t.Context())
		var order []int
		var group sync.WaitGroup
		for _, arrived := range []int{4, 1, 3, 0, 2, 5} {
			group.Go(func() {
				answer := g.Wait([]context.Context{t.Context(), left}[arrived%3/2], waiter(began.Add(time.Duration(arrived))))
				if answer.Admitted {
					order = append(order, arrived)
					g.Return(answer.Ticket)
				}
			})
		}
		synctest.Wait()
		_, overtook := g.Try(gate.Request{})
		assert.False(t, overtook)
		leave()
		synctest.Wait()
		g.End(gate.Ticket{})
		group.Wait()
		assert.Equal(t, []int{0, 1, 3, 4}, order)
	})
}

// changing is a rule that admits every request, and whose state the test sets.
type changing struct {
	quota.Quota
	state    load.State
	returned int
}

func (c *changing) Advance(time.Time, int) (load.State, time.Time) { return c.state, time.Time{} }
func (c *changing) Return(time.Time, gate.Ticket)                  { c.returned++ }

func TestATicketFromBeforeAChangeOfStateGoesBackOnlyToARuleThatCounts(t *testing.T) {
	for counts, want := range map[bool]int{false: 1, true: 2} {
		rule := &changing{state: load.Open}
		g := gate.New(&gate.Group{Counts: counts}, load.Subject{}, rule)
		require.False(t, g.Idle())
		stale, _ := g.Try(gate.Request{})
		rule.state = load.Recovering
		fresh, _ := g.Try(gate.Request{})
		g.Return(stale)
		g.Return(fresh)
		assert.Equal(t, want, rule.returned)
	}
}

func TestAWaitEndsAtItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		assert.False(t, full().Wait(t.Context(), waiter(began)).Admitted)
		assert.Equal(t, time.Minute, time.Since(began))
	})
}

func TestTheSearcherIsToldWhenAnotherGateComesFreeAndTheNextTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		here, there, began := full(), full(), time.Now()
		time.AfterFunc(time.Second, func() { there.End(gate.Ticket{}) })
		var group sync.WaitGroup
		for i := range 5 {
			w := waiter(began.Add(time.Duration(i)))
			if i > 0 { // the oldest cannot move
				w.Look = func(watcher chan<- struct{}) (bool, time.Duration) {
					return there.Outlook(w.Request, watcher).Free, time.Hour
				}
			}
			group.Go(func() {
				if left := here.Wait(t.Context(), w).Left; assert.Equal(t, i > 0, left) && left {
					assert.Equal(t, time.Second, time.Since(began))
				}
			})
		}
		group.Wait()
	})
}
