package queue

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/store"
)

// planner is a schedule whose claims take all that they are given, on a clock that the test moves.
type planner struct {
	*schedule
	queue *Queue
	now   time.Time
	held  []share
}

func newPlanner(workers int) *planner {
	return &planner{
		schedule: newSchedule(), now: time.Unix(1_800_000_000, 0),
		queue: &Queue{Concurrency: workers, Groups: &Groups{Concurrency: 4, LongestAttempt: 30 * time.Second}},
	}
}

// add gives each of n groups a backlog.
func (p *planner) add(name string, n int, failing bool) {
	for i := range n {
		group := fmt.Sprint(name, i)
		p.due.note(lane{Group: group}, p.now.UnixMilli(), 0)
		p.setFailing(lane{Group: group}, failing)
	}
}

func (p *planner) claim() []share {
	shares, _ := p.plan(p.queue, p.now, nil)
	for _, r := range shares {
		p.due.note(r.lane, r.from, 0)
	}
	p.claiming, p.held = false, append(p.held, shares...)
	return shares
}

// fill claims until nothing more can start, and counts the workers that the groups of this name have.
func (p *planner) fill(name string) (workers int) {
	for len(p.claim()) > 0 {
		continue
	}
	for _, r := range p.held {
		if strings.HasPrefix(r.Group, name) {
			workers += r.workers
		}
	}
	return workers
}

func (p *planner) endOldest() {
	p.release(p.held[0], p.held[0].workers)
	p.held = p.held[1:]
}

func TestAQuarterOfTheWorkersIsKeptForGroupsWithoutTrouble(t *testing.T) {
	for workers, unreserved := range map[int]int{1: 1, 2: 1, 4: 3, 16: 12, 256: 192} {
		for _, failing := range []bool{false, true} {
			p := newPlanner(workers)
			p.add("hangs", map[bool]int{false: max(1, workers/4), true: 2 * workers}[failing], failing)
			assert.Equal(t, unreserved, p.fill("hangs"), "%d workers, failing: %t", workers, failing)
			p.add("healthy", workers, false)
			assert.Equal(t, workers-unreserved, p.fill("healthy"))
		}
	}
}

func TestAGroupHasItsConcurrencyAndOneWorkerWhileItFails(t *testing.T) {
	p := newPlanner(64)
	p.add("healthy", 1, false)
	p.add("failing", 1, true)
	assert.Equal(t, 4, p.fill("healthy"))
	assert.Equal(t, 1, p.fill("failing"))
}

func TestNewGroupsWaitBehindThoseThatAreWaiting(t *testing.T) {
	p := newPlanner(1)
	p.add("backlog", 1, false)
	turns := 0
	for i := range 100 {
		p.due.note(lane{Group: fmt.Sprint("new", i)}, p.now.UnixMilli(), 0)
		r := p.claim()[0]
		p.endOldest()
		if r.Group == "backlog0" {
			turns++
		} else {
			p.due.remove(r.lane)
		}
	}
	assert.GreaterOrEqual(t, turns, 10)
}

func TestAGroupThatHasWaitedGoesBeforeOneWhoseSlowAttemptHasJustEnded(t *testing.T) {
	p := newPlanner(4)
	p.add("slow", 4, false)
	p.fill("")
	p.now = p.now.Add(time.Second)
	p.add("new", 1, false)
	p.fill("")
	p.attempted(p.held[0].lane, false)
	p.endOldest()
	assert.Equal(t, 1, p.fill("new"))
}

func TestManyFailingGroupsDoNotFillAClaim(t *testing.T) {
	p := newPlanner(256)
	p.add("dead", 100, true)
	p.claim()
	p.add("healthy", 1, false)
	shares := p.claim()
	require.Len(t, shares, failingPerClaim+1)
	assert.Equal(t, "healthy0", shares[failingPerClaim].Group)
}

func TestAFailingGroupGetsATurnBesideHealthyOnesThatNeverLetUp(t *testing.T) {
	p := newPlanner(8)
	p.add("healthy", 20, false)
	p.fill("")
	p.add("failing", 10, true)
	for second := range 40 {
		p.endOldest()
		if workers := p.fill("failing"); second <= 31 {
			assert.Zero(t, workers, "the healthy ones may be hanging")
		} else if second > 34 {
			assert.Equal(t, 2, workers)
		}
		p.now = p.now.Add(time.Second)
	}
}

func TestAGroupIsNotStarvedByItsOwnAttemptThatHangs(t *testing.T) {
	p := newPlanner(8)
	p.add("failing", 1, true)
	p.fill("")
	p.add("slow", 6, false)
	p.fill("")
	p.now = p.now.Add(time.Minute)
	p.attempted(p.held[0].lane, true)
	p.endOldest()
	assert.Zero(t, p.fill("failing"))
}

func TestAGroupGoesOnWhenItsLastHeldDeliveryHas(t *testing.T) {
	for name, request := range map[string]*Request{"by a control": {}, "for a secret that it alone needs": nil} {
		p, d := newPlanner(8), newDispatcher(nil)
		d.served = map[string]*Queue{"": p.queue}
		a := &attempt{claim: &claim{engine: &Engine{store: new(store.Store), dispatcher: d}, queue: p.queue, schedule: p.schedule}, request: request}
		free := false
		hold := &outcome.Hold{ID: name, Ready: func(chan<- struct{}) (bool, time.Duration) { return free, 0 }}
		p.now = time.Now()
		a.endProbe(Outcome{Hold: hold})
		p.due.note(lane{Hold: holdID(hold)}, 0, 0)
		p.due.note(lane{}, 0, 0)
		if shares := p.claim(); request == nil {
			assert.Len(t, shares, 1, name)
			continue
		}
		require.Empty(t, p.held, name)

		free = true
		shares, _ := p.plan(p.queue, p.now, nil)
		require.Len(t, shares, 1)
		p.claimed(shares[0], taken{next: never})
		assert.Contains(t, p.due.all, lane{})
	}
}

func TestAPlanLooksAtFewLanesHoweverManyThereAre(t *testing.T) {
	p := newPlanner(16)
	p.add("failing", 1000, true)
	p.fill("")
	p.add("healthy", 1000, false)
	for i := range 1000 {
		p.due.note(lane{Group: fmt.Sprint("later", i)}, p.now.Add(time.Hour).UnixMilli(), 0)
		p.due.note(lane{Group: fmt.Sprint("held", i), Hold: "breaker"}, 0, 0)
	}
	p.hold("breaker").notBefore = p.now.Add(time.Minute)
	p.due.advance(p.now)
	var firstKeptOut string
	for l := range p.due.in(rank{failing: true}) {
		firstKeptOut = cmp.Or(firstKeptOut, l.Group)
	}
	for name, g := range p.groups { // The schedule makes an entry for each group that it looks at.
		if g.inFlight == 0 && name != firstKeptOut {
			delete(p.groups, name)
		}
	}
	shares, again := p.plan(p.queue, p.now, nil)
	require.Len(t, shares, 4)
	assert.Contains(t, shares[0].Group, "healthy")
	assert.Equal(t, time.Minute, again)
	assert.Less(t, len(p.groups), 30)
}

func TestALaneComesDueAtTheEarliestTimeThatWasNotedAndNotBeforeItsHint(t *testing.T) {
	d, now := newDueLanes(func(lane) rank { return rank{} }), time.Unix(1_800_000_000, 0)
	in := func(wait time.Duration) int64 { return now.Add(wait).UnixMilli() }
	for i := range 100 {
		d.note(lane{Group: fmt.Sprint(i)}, in(time.Hour+time.Duration(i)*time.Second), 0)
	}
	d.note(lane{Group: "hinted"}, 5, in(time.Minute))
	d.note(lane{Group: "70"}, in(0), 0)
	d.note(lane{Group: "70"}, in(time.Hour), 0)
	d.remove(lane{Group: "0"})
	assert.Equal(t, time.Minute, d.advance(now))
	assert.Equal(t, 59*time.Minute+time.Second, d.advance(now.Add(time.Minute)))
	var due []string
	for l := range d.in(rank{}) {
		due = append(due, fmt.Sprint(l.Group, " ", l.from))
	}
	assert.Equal(t, []string{fmt.Sprint("70 ", in(0)), "hinted 5"}, due, "a claim must look from a lane's first delivery on")
}
