package transport_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/caddy-retry/caddy-retry/internal/fleet"
	"github.com/caddy-retry/caddy-retry/transport"
)

// testFleet is instances with one limit, their ledger in memory, and their upstream.
type testFleet struct {
	t         *testing.T
	instances []*member
	began     time.Time
	roundTrip time.Duration // of an exchange
	takes     time.Duration // an attempt

	mu              sync.Mutex
	holdings        map[fleet.Scope]map[string]fleet.Holding
	exchanges       int
	mostClaims      int // in one exchange
	repeatedClaims  int // of one holder in one exchange
	hits            []hitFrom
	open, mostOpen  int
	isAway, isStuck bool
	breaks          int // so many exchanges will fail
}

type hitFrom struct {
	at       time.Duration
	instance int
}

type member struct {
	*transport.Transport
	diary
	of      *testFleet
	limit   *transport.Limit
	holders map[string]bool
	dead    bool
}

func newFleet(t *testing.T, size int, c transport.LimitConfig) *testFleet {
	f := &testFleet{t: t, began: time.Now(), roundTrip: 2 * ms, takes: 20 * ms, holdings: map[fleet.Scope]map[string]fleet.Holding{}}
	for i := range size {
		m := &member{of: f, holders: map[string]bool{}}
		c.Ledger = m
		m.limit = limits(t, c)[0]
		m.Transport = build(t, transport.Config{Base: f.upstream(i), Limits: []*transport.Limit{m.limit}, Hooks: transport.Hooks{Controls: m}})
		f.instances = append(f.instances, m)
	}
	t.Cleanup(func() {
		f.change(func() { f.isAway, f.isStuck = false, false })
		time.Sleep(time.Minute)
		exchanges := f.exchanged()
		time.Sleep(time.Minute)
		assert.Equal(t, exchanges, f.exchanged(), "an idle fleet leaves its store alone")
	})
	return f
}

func (f *testFleet) change(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *testFleet) exchanged() (n int) {
	f.change(func() { n = f.exchanges })
	return n
}

func (f *testFleet) upstream(instance int) answer {
	return func(req *http.Request) (*http.Response, error) {
		f.change(func() {
			f.hits, f.open = append(f.hits, hitFrom{time.Since(f.began), instance}), f.open+1
			f.mostOpen = max(f.mostOpen, f.open)
		})
		defer f.change(func() { f.open-- })
		return after(f.takes, ok)(req)
	}
}

func (m *member) Instances() int { return len(m.of.instances) }

func (m *member) Exchange(ctx context.Context, size fleet.Capacity, claims []fleet.Claim) (grants []fleet.LimitGrant, err error) {
	f, stuck := m.of, false
	time.Sleep(f.roundTrip / 2)
	f.change(func() {
		stuck = f.isStuck
		switch {
		case m.dead:
			err = fleet.ErrClosed
		case f.breaks > 0:
			f.breaks--
			err = errors.New("a broken connection")
		case f.isAway || stuck:
			err = errors.New("away")
		default:
			f.exchanges++
			f.mostClaims = max(f.mostClaims, len(claims))
			for i, c := range claims {
				if slices.ContainsFunc(claims[:i], func(earlier fleet.Claim) bool { return earlier.Holder == c.Holder }) {
					f.repeatedClaims++
				}
				if f.holdings[c.Scope] == nil {
					f.holdings[c.Scope] = map[string]fleet.Holding{}
				}
				grants, m.holders[c.Holder] = append(grants, fleet.Decide(time.Now(), size, len(f.instances), f.holdings[c.Scope], c)), true
			}
		}
	})
	if stuck {
		<-ctx.Done()
	}
	time.Sleep(f.roundTrip / 2)
	return grants, err
}

func (m *member) Uses(_ context.Context, size fleet.Capacity) (all []fleet.Usage, _ error) {
	m.of.change(func() {
		for _, ofQuota := range m.of.holdings {
			for holder, h := range ofQuota {
				all = append(all, h.UseAt(time.Now(), size, holder))
			}
		}
	})
	return all, nil
}

func (f *testFleet) get(instance int) got { return call(f.t, f.instances[instance].Transport, "GET") }

// work has so many clients at each instance send one request after another, for a time.
func (f *testFleet) work(lasting time.Duration, clients ...int) {
	ctx, cancel := context.WithTimeout(f.t.Context(), lasting)
	defer cancel()
	var all sync.WaitGroup
	for i, n := range clients {
		for range n {
			all.Go(func() {
				for ctx.Err() == nil {
					if send(f.instances[i].Transport, request(ctx, "GET", "http://"+host, nil)).status != 200 {
						time.Sleep(20 * ms)
					}
				}
			})
		}
	}
	all.Wait()
}

// between counts the hits of each instance, and of all.
func (f *testFleet) between(from, to time.Duration) (each []int, all int) {
	each = make([]int, len(f.instances))
	for _, h := range f.hits {
		if from <= h.at && h.at < to {
			each[h.instance]++
			all++
		}
	}
	return each, all
}

// mostIn is the largest number of hits in any period that starts at a time or later.
func (f *testFleet) mostIn(period, from time.Duration) (most int) {
	first := slices.IndexFunc(f.hits, func(h hitFrom) bool { return h.at >= from })
	for last := first; last >= 0 && last < len(f.hits); last++ {
		for f.hits[last].at-f.hits[first].at >= period {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}

func TestAFleetNeverPassesItsLimitAndLeavesNobodyWaiting(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		c := transport.LimitConfig{
			Rate: rapid.IntRange(1, 40).Draw(rt, "rate"), Period: time.Duration(rapid.IntRange(50, 6000).Draw(rt, "period")) * ms,
			Concurrency: rapid.IntRange(0, 12).Draw(rt, "concurrency"), MaxWait: time.Hour,
		}
		size, roundTrip, takes := rapid.IntRange(1, 4).Draw(rt, "instances"), rapid.IntRange(1, 400).Draw(rt, "round trip"), rapid.IntRange(1, 700).Draw(rt, "takes")
		gaps := rapid.SliceOfN(rapid.SampledFrom([]time.Duration{0, 0, ms, 30 * ms, 400 * ms, 4 * time.Second}), 40, 40).Draw(rt, "gaps")
		to := rapid.SliceOfN(rapid.IntRange(0, size-1), 40, 40).Draw(rt, "to")
		var f *testFleet
		synctest.Test(t, func(t *testing.T) {
			f = newFleet(t, size, c)
			f.roundTrip, f.takes = time.Duration(roundTrip)*ms, time.Duration(takes)*ms
			var all sync.WaitGroup
			for i, gap := range gaps {
				time.Sleep(gap)
				all.Go(func() { f.get(to[i]) })
			}
			all.Wait()
		})
		require.Len(rt, f.hits, len(gaps))
		require.LessOrEqual(rt, f.mostIn(c.Period, 0), c.Rate)
		if c.Concurrency > 0 {
			require.LessOrEqual(rt, f.mostOpen, c.Concurrency)
		}
	})
}

func TestBusyInstancesUseALimitAndShareItEvenly(t *testing.T) {
	for name, c := range map[string]struct {
		transport.LimitConfig
		perSecond float64
	}{
		"60/s": {perSecond(60), 60}, "50/s": {perSecond(50), 50}, "2/s": {perSecond(2), 2}, "5/s": {perSecond(5), 5},
		"120 in 6 s":         {transport.LimitConfig{Rate: 120, Period: 6 * time.Second}, 20},
		"no waiting":         {transport.LimitConfig{Rate: 60, Period: time.Second, MaxWait: transport.None}, 60},
		"6 at once":          {transport.LimitConfig{Concurrency: 6}, 300},
		"4 at once":          {transport.LimitConfig{Concurrency: 4}, 200},
		"1 at once":          {oneAtOnce, 50},
		"60/s and 6 at once": {transport.LimitConfig{Rate: 60, Period: time.Second, Concurrency: 6}, 60},
		"1/s and 1 at once":  {transport.LimitConfig{Rate: 1, Period: time.Second, Concurrency: 1}, 1},
	} {
		for _, clients := range [][]int{{20, 0, 0}, {20, 20, 20}, {60, 4, 0}} {
			bubble(t, fmt.Sprint(name, clients), func(t *testing.T) {
				f, lasting := newFleet(t, 3, c.LimitConfig), 12600*ms // That is a whole number of windows.
				if c.perSecond < 10 {
					lasting *= 5
				}
				f.work(7*time.Second+lasting, clients...)
				each, all := f.between(7*time.Second, 7*time.Second+lasting)
				assert.Greater(t, float64(all), 0.85*c.perSecond*lasting.Seconds(), each)
				busy := slices.DeleteFunc(slices.Clone(clients), func(n int) bool { return n == 0 })
				for i := range busy {
					assert.InEpsilon(t, float64(all)/float64(len(busy)), each[i], 0.2, each)
				}
			})
		}
	}
}

func TestAFewSlowClientsGetAllThatTheyCanUseBesideAGreedyInstance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, perSecond(60))
		f.takes = 200 * ms
		f.work(25*time.Second, 500, 4)
		each, all := f.between(5*time.Second, 25*time.Second)
		assert.Greater(t, each[1], 20*17, "they can send 20 a second")
		assert.Greater(t, all, 20*51)
	})
}

func TestAGreedyInstanceLeavesAModestOneWhatItNeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, perSecond(60))
		var greedy sync.WaitGroup
		greedy.Go(func() { f.work(25*time.Second, 500) })
		time.Sleep(3 * time.Second)
		for _, g := range spaced(200, 100*ms, func(int) got { return f.get(1) }) {
			assert.Less(t, g.took, 2*time.Second)
		}
		greedy.Wait()
		_, all := f.between(3*time.Second, 23*time.Second)
		assert.Greater(t, all, 20*51)
	})
}

func TestALimitThatIsNotReachedCostsFewRoundTrips(t *testing.T) {
	for _, gap := range []time.Duration{ms, 50 * ms, 2 * time.Second} {
		bubble(t, gap.String(), func(t *testing.T) {
			f := newFleet(t, 3, transport.LimitConfig{Rate: 10_000, Period: time.Second, Concurrency: 200, MaxWait: transport.None})
			all := spaced(500, gap, func(int) got { return f.get(0) })
			for _, g := range all[30:] {
				require.Equal(t, 200, g.status)
			}
			waited := slices.DeleteFunc(all, func(g got) bool { return g.took == f.takes })
			assert.Less(t, len(waited), 25)
			assert.Less(t, f.exchanged(), 20+int(2*500*gap.Seconds()))
		})
	}
}

func TestARequestThatMayNotWaitGetsAnyPlaceThatIsLeftAndThenTheRightHint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 3, transport.LimitConfig{Rate: 5, Period: time.Minute, MaxWait: transport.None})
		for i := range 5 {
			assert.Equal(t, 200, f.get(i%2).status)
			time.Sleep(2 * time.Second)
		}
		refused := f.get(2)
		assert.Equal(t, 429, refused.status)
		assert.Equal(t, "52", refused.header.Get("Retry-After"))
		assert.Equal(t, f.roundTrip, refused.took)
		time.Sleep(52 * time.Second)
		assert.Equal(t, 200, f.get(2).status)
	})
}

func TestAnUpstreamThatHasNotBeenAskedAboutIsNotBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, transport.LimitConfig{Rate: 1, Period: time.Minute})
		busy := func() bool {
			return f.instances[0].Busy(request(t.Context(), "GET", "http://"+host, nil), transport.Route{})(host)
		}
		assert.False(t, busy())
		f.get(1)
		time.Sleep(time.Second)
		assert.Equal(t, 429, f.get(0).status)
		time.Sleep(10 * time.Second)
		assert.True(t, busy())
		time.Sleep(time.Minute)
		assert.False(t, busy())
	})
}

func TestAFloodOfKeysDoesNotHoldUpAnotherKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, transport.LimitConfig{Rate: 100, Period: time.Second, Keyed: true})
		with := func(key string) got {
			return sendVia(f.instances[0].Transport, request(t.Context(), "GET", "http://"+host, nil), withKey(key))
		}
		var flood sync.WaitGroup
		flood.Go(func() { spaced(3000, ms/2, func(i int) got { return with(fmt.Sprint(i)) }) })
		for _, g := range spaced(15, 100*ms, func(int) got { return with("regular") }) {
			assert.LessOrEqual(t, g.took, f.takes+2*f.roundTrip)
		}
		flood.Wait()
	})
}

// slowFleetAfter returns one instance with a slow store, after it has sent a request for each of the keys.
func slowFleetAfter(t *testing.T, gap time.Duration, keys []int) *testFleet {
	f := newFleet(t, 1, transport.LimitConfig{Rate: 100, Period: time.Second, Keyed: true})
	f.roundTrip = 100 * ms
	spaced(len(keys), gap, func(i int) got {
		return sendVia(f.instances[0].Transport, request(t.Context(), "GET", "http://"+host, nil), withKey(fmt.Sprint(keys[i])))
	})
	return f
}

func TestAFloodOfKeysMakesNoExchangeLargerThanItsBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys := make([]int, 3000)
		for i := range keys {
			keys[i] = i % 500
		}
		f := slowFleetAfter(t, ms, keys)
		f.change(func() { assert.Equal(t, 128, f.mostClaims, "64 urgent and 64 routine") })
	})
}

func TestAClaimThatBecomesUrgentWhileItWaitsIsMadeOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random, keys := rand.New(rand.NewPCG(1, 1)), make([]int, 3000)
		for i := range keys {
			keys[i] = random.IntN(20)
		}
		f := slowFleetAfter(t, 25*ms, keys)
		f.change(func() { assert.Zero(t, f.repeatedClaims) })
	})
}

func TestWithoutItsStoreEachInstanceKeepsToItsPartAndSaysSoOnce(t *testing.T) {
	for name, fail := range map[string]func(*testFleet, bool){
		"refusing": func(f *testFleet, on bool) { f.isAway = on }, "hanging": func(f *testFleet, on bool) { f.isStuck = on },
	} {
		bubble(t, name, func(t *testing.T) {
			f := newFleet(t, 3, perSecond(60))
			time.AfterFunc(3*time.Second, func() { f.change(func() { fail(f, true) }) })
			f.work(17*time.Second, 20)
			each, _ := f.between(7*time.Second, 17*time.Second)
			assert.InDelta(t, 195, each[0], 10)
			assert.Equal(t, 3, f.instances[0].limit.Status()[0].Part)

			time.AfterFunc(5*time.Second, func() { f.change(func() { fail(f, false) }) })
			f.work(10*time.Second, 20, 20, 20)
			f.work(10*time.Second, 20)
			assert.Equal(t, 60, f.mostIn(time.Second, 7*time.Second))
			each, _ = f.between(29*time.Second, 37*time.Second)
			assert.Greater(t, each[0], 8*51)
			for _, m := range f.instances {
				assert.Equal(t, []string{"3 away", "3 <nil>"}, slices.DeleteFunc(m.said(), func(entry string) bool { return entry[0] != '3' }))
			}
		})
	}
}

func (d *diary) said() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.entries)
}

func TestTheFirstToFindTheStoreBackLeavesTheOthersTheirParts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, perSecond(60))
		f.isStuck = true
		time.AfterFunc(6600*ms, func() { f.change(func() { f.isStuck = false }) })
		var late sync.WaitGroup
		late.Go(func() {
			time.Sleep(1500 * ms)
			f.work(10*time.Second, 0, 40)
		})
		f.work(11*time.Second, 40)
		late.Wait()
		assert.Equal(t, 60, f.mostIn(time.Second, 0))
	})
}

func TestAPartMayBeLessThanOneAndIsNoMoreThanWasKnownToBeLeft(t *testing.T) {
	bubble(t, "two a second for four", func(t *testing.T) {
		f := newFleet(t, 4, perSecond(2))
		f.isAway = true
		f.work(19*time.Second, 1, 1, 1, 1)
		assert.Len(t, f.hits, 40)
	})
	bubble(t, "a day's quota", func(t *testing.T) {
		f := newFleet(t, 2, transport.LimitConfig{Rate: 100, Period: 24 * time.Hour})
		spaced(95, time.Second, func(int) got { return f.get(0) })
		time.Sleep(time.Minute)
		f.get(1)
		f.change(func() { f.isAway = true })
		f.work(10*time.Second, 0, 1)
		assert.Len(t, f.hits, 100)
	})
}

func TestWhatADeadInstanceHeldComesFree(t *testing.T) {
	kill := func(f *testFleet, m *member) {
		m.dead = true
		for _, ofQuota := range f.holdings {
			for holder, h := range ofQuota {
				h.Alive = h.Alive && !m.holders[holder]
				ofQuota[holder] = h
			}
		}
	}
	bubble(t, "its slots with its heartbeat", func(t *testing.T) {
		f := newFleet(t, 2, oneAtOnce)
		f.takes = 20 * time.Second
		var stuck sync.WaitGroup
		stuck.Go(func() { f.get(0) })
		time.AfterFunc(10*time.Second, func() { f.change(func() { kill(f, f.instances[0]) }) })
		time.Sleep(time.Second)
		f.get(1)
		stuck.Wait()
		assert.InDelta(t, 10.05, f.hits[1].at.Seconds(), 0.05)
	})
	bubble(t, "its places when its attempts leave the window", func(t *testing.T) {
		f := newFleet(t, 2, transport.LimitConfig{Rate: 100, Period: time.Hour, MaxWait: transport.None})
		spaced(50, 0, func(int) got { return f.get(0) })
		time.Sleep(50 * time.Minute)
		spaced(20, time.Second, func(int) got { return f.get(0) })
		f.change(func() { kill(f, f.instances[0]) })
		time.Sleep(11 * time.Minute)
		var admitted atomic.Int32
		spaced(100, ms, func(int) (g got) {
			g = f.get(1)
			if g.status == 200 {
				admitted.Add(1)
			}
			return g
		})
		assert.InDelta(t, 78, admitted.Load(), 2)
	})
	bubble(t, "its spare places one window later, for which nobody waits in vain", func(t *testing.T) {
		f := newFleet(t, 2, transport.LimitConfig{Rate: 100, Period: time.Hour})
		spaced(20, 10*ms, func(int) got { return f.get(0) })
		time.Sleep(time.Second)
		f.change(func() { kill(f, f.instances[0]) })
		time.Sleep(10 * time.Second)
		sent, refused := 0, f.get(1)
		for ; refused.status == 200; refused = f.get(1) {
			sent++
		}
		assert.Less(t, sent, 80, "it had some to spare")
		assert.Less(t, refused.took, time.Second)
		assert.Regexp(t, `^359\d$`, refused.header.Get("Retry-After"))
	})
}

func TestEveryInstanceKnowsTheFleetsUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 3, transport.LimitConfig{Rate: 10, Period: time.Minute})
		spaced(5, ms, func(i int) got { return f.get(i % 2) })
		time.Sleep(time.Second)
		for i, own := range []int{3, 2, 0} {
			status := f.instances[i].limit.Status()
			require.Len(t, status, 1)
			assert.Equal(t, []int{own, 5}, []int{status[0].InWindow, status[0].Fleet.InWindow})
			assert.InDelta(t, 0.5, status[0].Fleet.Used, 0)
		}
	})
}

func TestOneBrokenConnectionIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, transport.LimitConfig{Rate: 2, Period: time.Hour})
		spaced(2, time.Second, func(int) got { return f.get(0) })
		f.change(func() { f.breaks = 1 })
		assert.Equal(t, 429, f.get(1).status)
	})
}

func TestARequestKeepsItsSharedSlotWhileItWaitsAtAnotherLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, oneAtOnce)
		shared := limits(t, transport.LimitConfig{Concurrency: 2, Keyed: true, Ledger: f.instances[0]}, oneAtOnce)
		tr := build(t, transport.Config{Base: after(time.Second, ok), Limits: shared})
		for i, g := range spaced(2, 10*ms, func(int) got { return sendVia(tr, request(t.Context(), "GET", "http://"+host, nil), withKey("k")) }) {
			assert.InDelta(t, float64(i+1)-0.01*float64(i), g.took.Seconds(), 0.0021, i)
		}
	})
}
