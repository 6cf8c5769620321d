package fallback

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

// StatusPath is where the admin API lists a [Status] for each name of a handler.
const StatusPath = "/retry/fallbacks"

// Status sums up the handlers of one name, since their targets were loaded.
type Status struct {
	Name    string         `json:"name"`
	Waiting int64          `json:"waiting"` // requests, now
	Refused int64          `json:"refused"` // for want of a free target
	Targets []TargetStatus `json:"targets"` // by name

	Switch observe.SwitchPosition `json:"switch"`

	inMemory, onDisk int64
}

// TargetStatus is one target.
type TargetStatus struct {
	Name string `json:"name"`
	// State is ready, benched, or probing from the end of a bench until a probe has succeeded.
	State        string  `json:"state"`
	BenchSeconds float64 `json:"bench_seconds,omitempty"` // what is left
	BenchReason  string  `json:"bench_reason,omitempty"`

	Answered  int64            `json:"answered"`
	SentEarly int64            `json:"sent_early"` // requests that went there in spite of a bench
	Benches   int64            `json:"benches"`
	Moves     map[string]int64 `json:"moves"` // requests that left it, by reason
}

// handlerCounts are what one handler counts beside its targets. They outlive a reload.
type handlerCounts struct {
	name                               string
	waiting, refused, inMemory, onDisk atomic.Int64
}

func (c *handlerCounts) buffered(memory, disk int64) {
	c.inMemory.Add(memory)
	c.onDisk.Add(disk)
}

const ready = "ready"

// Statuses lists them by name.
func Statuses() []Status {
	all := []Status{}
	named := func(name string) *Status {
		return entry(&all, func(s Status) bool { return s.Name == name }, Status{Name: name, Switch: observe.PositionOf(name)})
	}
	for _, kept := range lifecycle.All[handlerCounts]() {
		s := named(kept.name)
		s.Waiting, s.Refused = s.Waiting+kept.waiting.Load(), s.Refused+kept.refused.Load()
		s.inMemory, s.onDisk = s.inMemory+kept.inMemory.Load(), s.onDisk+kept.onDisk.Load()
	}
	for _, kept := range lifecycle.All[targetHealth]() {
		kept.addTo(entry(&named(kept.handler).Targets, func(t TargetStatus) bool { return t.Name == kept.name },
			TargetStatus{Name: kept.name, State: ready, Moves: map[string]int64{}}))
	}
	slices.SortFunc(all, func(a, b Status) int { return cmp.Compare(a.Name, b.Name) })
	for _, s := range all {
		slices.SortFunc(s.Targets, func(a, b TargetStatus) int { return cmp.Compare(a.Name, b.Name) })
	}
	return all
}

// entry finds an item of a list, or adds one.
func entry[T any](list *[]T, is func(T) bool, fresh T) *T {
	i := slices.IndexFunc(*list, is)
	if i < 0 {
		i, *list = len(*list), append(*list, fresh)
	}
	return &(*list)[i]
}

func (s *targetHealth) addTo(t *TargetStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t.Answered, t.Benches = t.Answered+s.answered.Load(), t.Benches+s.benches
	t.SentEarly += s.sentEarly.Load()
	for why, n := range s.moves {
		t.Moves[string(why)] += n
	}
	if left := time.Until(s.until).Seconds(); left > t.BenchSeconds {
		t.State, t.BenchSeconds, t.BenchReason = "benched", left, string(s.cause)
	} else if !s.until.IsZero() && t.State == ready {
		t.State, t.BenchReason = "probing", string(s.cause)
	}
}

// collect reads the same state as the admin route, so its counters survive a reload.
func collect(scrape observe.Scrape) {
	for _, s := range Statuses() {
		named := scrape.With("name", s.Name)
		named.Gauge("fallback_waiting", "Requests that wait for a target to come free.", float64(s.Waiting))
		named.Counter("fallback_refusals_total", "Requests that were refused because no target came free in time.", s.Refused)
		named.Flag("fallback_switched_off", "1 while an operator has switched the repeats of what may have run off.", s.Switch.Off)
		named.ByMedium("fallback_replay_bytes", "What recorded request bodies take up.", s.inMemory, s.onDisk)
		for _, t := range s.Targets {
			target := named.With("target", t.Name)
			target.Flag("fallback_benched", "1 from when a target is benched until a request there succeeds.", t.State != ready)
			target.Counter("fallback_answers_total", "Requests whose client got this target's outcome.", t.Answered)
			target.Counter("fallback_sent_early_total", "Requests that went to a benched target in place of a long wait.", t.SentEarly)
			target.Counter("fallback_benches_total", "Times that a target was benched.", t.Benches)
			for _, why := range reasons {
				target.With("reason", string(why)).Counter("fallback_moves_total", "Requests that left a target, by why.", t.Moves[string(why)])
			}
		}
	}
}
