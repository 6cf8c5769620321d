package observe

import (
	"cmp"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
)

// CollectTransports gives the metrics of all transports. Gauges are read only now, so requests pay nothing for them.
func CollectTransports(scrape Scrape) {
	for _, m := range lifecycle.All[meter]() {
		named := scrape.With("name", m.name)
		for _, s := range m.status() {
			s.collect(named.With("upstream", s.Upstream))
		}
		for _, s := range m.credentials() {
			s.collect(named.With("credential", s.Name))
		}
		for _, counter := range m.counters() {
			scrape.Add(counter)
		}
		scrape.Add(m.wait)
		named.Flag("switched_off", "1 while an operator has switched retries off.", switches.Position(m.name).Off)

		var memoryLimit, diskLimit int64
		for _, o := range m.observers() {
			memoryLimit, diskLimit = memoryLimit+o.replay.TotalMemory, diskLimit+o.replay.TotalDisk
		}
		named.ByMedium("replay_bytes", "Space that recorded and held bodies take up.", m.inMemory.Load(), m.onDisk.Load())
		named.ByMedium("replay_limit_bytes", "The total_memory and total_disk of the transports.", memoryLimit, diskLimit)
	}
}

func (s *UpstreamStatus) collect(scrape Scrape) {
	if s.Budget != nil {
		scrape.Gauge("budget_tokens", "Retries that the budget allows now.", s.Budget.Tokens)
	}
	scrape.Gauge("in_flight", "Requests whose response has not ended, waiting ones included.", float64(s.InFlight))
	scrape.Gauge("unanswered_seconds", "The age of the oldest request that has no response yet.", s.UnansweredSeconds)
	cooldown := cmp.Or(s.Cooldown, new(CooldownStatus))
	scrape.Gauge("cooldown_waiters", "Requests that a cool-down is holding.", float64(cooldown.Waiters))
	scrape.Gauge("cooldown_seconds", "What is left of the longest pause.", cooldown.PausedSeconds)
	scrape.Gauge("cooldown_rate", "Requests a second that a cool-down lets through while it paces them, or 0.", cooldown.Rate)
	breaker := cmp.Or(s.Breaker, new(BreakerStatus))
	scrape.Flag("breaker_open", "1 while the breaker is open.", breaker.State == load.Open)
	scrape.Gauge("breaker_waiters", "Requests that the breaker is holding.", float64(breaker.Waiters))
	waiters, used := s.LimitTotals()
	scrape.Gauge("limit_waiters", "Requests that the limits are holding.", float64(waiters))
	scrape.Gauge("limit_used_ratio", "The share of the fullest limit that is taken up.", used)
	fleetUsed, _, alone := s.FleetTotals()
	scrape.Gauge("limit_fleet_used_ratio", "The share of the fullest shared limit that all instances take up.", fleetUsed)
	scrape.Flag("limit_unshared", "1 while a shared limit that is in use cannot reach the store.", alone)
}
