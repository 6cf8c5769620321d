package upstream

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/table"
)

const (
	hedgesPerAttempt = 0.1
	hedgeBurst       = 20

	// Hedges that lose are load and no help. They raise a doubt, which stretches the delay.
	freeDoubt     = 2 // stretches nothing
	doubtPerTwice = 2 // So much more doubles the delay, and one win takes as much away.
	mostDoubt     = freeDoubt + 6*doubtPerTwice
	doubtFades    = 250 // attempts, after which it falls by one

	latencyWindow  = 512
	latencyMinimum = 20  // no percentile is taken of fewer, and it is taken again after this many more,
	latencyRefresh = 128 // or this many once the window is full, since that takes a sort
)

// Hedges is the quota of hedges at each upstream, and the delay after which one is due.
type Hedges struct {
	Delay      time.Duration
	Percentile float64 // in place of Delay

	meters table.Table[string, *hedgeMeter]
}

func (h *Hedges) meter(address string) *hedgeMeter {
	m, _ := h.meters.Ensure(address, func() *hedgeMeter {
		return &hedgeMeter{percentile: h.Percentile, delay: h.Delay, tokens: hedgeBurst, used: time.Now()}
	})
	return m
}

// hedgeMeter says when, and how often, one upstream may be hedged. A nil one never allows it.
type hedgeMeter struct {
	percentile float64

	mu       sync.Mutex
	delay    time.Duration // 0 until it is known
	tokens   float64
	doubt    float64
	used     time.Time
	recent   []time.Duration
	recorded int
}

// begin notes an attempt, and returns how long it may take before a hedge.
func (m *hedgeMeter) begin() time.Duration {
	if m == nil {
		return 0
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tokens, m.used = min(m.tokens+hedgesPerAttempt, hedgeBurst), time.Now()
	m.doubt = max(0, m.doubt-1.0/doubtFades)
	return time.Duration(float64(m.delay) * math.Exp2(max(0, m.doubt-freeDoubt)/doubtPerTwice))
}

func (m *hedgeMeter) settle(won bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if won {
		m.doubt = max(0, m.doubt-doubtPerTwice)
	} else {
		m.doubt = min(m.doubt+1, mostDoubt)
	}
}

// take claims a hedge. An attempt that is refused asks again when it has taken twice as long, and
// half of the tokens are kept for those, so that the slowest are still served when hedges run short.
func (m *hedgeMeter) take(ask int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	reserve := 0.0
	if ask == 1 {
		reserve = hedgeBurst / 2
	}
	if m.tokens < reserve+1 {
		return false
	}
	m.tokens--
	return true
}

func (m *hedgeMeter) record(toHeaders time.Duration) {
	if m == nil || m.percentile == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.recent) < latencyWindow {
		m.recent = append(m.recent, toHeaders)
	} else {
		m.recent[m.recorded%latencyWindow] = toHeaders
	}
	m.recorded++
	if m.recorded <= latencyWindow && m.recorded%latencyMinimum == 0 || m.recorded%latencyRefresh == 0 {
		sorted := slices.Clone(m.recent)
		slices.Sort(sorted)
		m.delay = max(sorted[int(m.percentile/100*float64(len(sorted)))], time.Millisecond)
	}
}

func (m *hedgeMeter) Idle() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.used) > time.Minute
}

// Hedge is the chance of one attempt to get a second beside it.
type Hedge struct {
	account *Account
	want    Want
	meter   *hedgeMeter
	asks    int
	sent    bool
}

// Hedge notes an attempt that may be hedged, and says after how long. That is 0 while it is not known.
func (a *Account) Hedge(w Want) (h Hedge, after time.Duration) {
	h = Hedge{account: a, want: w, meter: a.controls.hedges.meter(w.Address)}
	return h, h.meter.begin()
}

// Acquire never waits. If only the quota is short, it is worth asking again later.
func (h *Hedge) Acquire() (p Permit, ok, askAgain bool) {
	budget, c := h.account.controls.budget, h.account.claim(h.want)
	defer c.giveBack()
	if !budget.has(h.want.Address) || budget.stops(h.want.Address, timedOut) || budget.stops(h.want.Address, throttled) || !c.advance() || c.seesTrouble() {
		return p, false, false
	}
	h.asks++
	if !h.meter.take(h.asks) {
		return p, false, true
	}
	p = c.use()
	p.hedge, h.sent = true, true
	return p, true, false
}

// Took notes how long an attempt went without response headers.
func (h *Hedge) Took(d time.Duration) { h.meter.record(d) }

// Succeeded notes which attempt had the success, if there were two.
func (h *Hedge) Succeeded(byHedge bool) {
	if h.sent {
		h.meter.settle(byHedge)
	}
}
