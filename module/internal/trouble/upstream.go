package trouble

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/caddy-retry/caddy-retry/internal/load"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
	"github.com/caddy-retry/caddy-retry/policy"
)

// symptom is one thing that is wrong. Its weight is about the share of requests that it harms.
type symptom struct {
	weight float64
	words  string
}

// OfUpstream judges its last five minutes.
func OfUpstream(s observe.UpstreamStatus) (r Report) {
	var found []symptom
	add := func(weight float64, format string, values ...any) {
		found = append(found, symptom{weight, fmt.Sprintf(format, values...)})
	}
	var ended int64
	for _, n := range s.Reasons {
		ended += n
	}
	share := func(n int64) float64 { return min(1, float64(n)/float64(max(ended, 1))) }
	for _, reason := range slices.Sorted(maps.Keys(s.Reasons)) {
		switch n := s.Reasons[reason]; reason {
		case policy.Success:
		case policy.NoMatch: // mostly the clients' own 4xx
			if s.ServerErrors > 0 {
				add(share(s.ServerErrors), "%d failed with no policy to match", s.ServerErrors)
			}
		case policy.Denied: // A wrong token is its caller's own trouble, unless there is a lockout.
			if others := n - s.DeniedCredentials; others > 0 {
				add(share(others), "%d ended as %s", others, reason)
			}
		case policy.Canceled:
			add(share(n)/2, "%d left before their answer", n)
		default:
			add(share(n), "%d ended as %s", n, reason)
		}
	}
	if s.Broken > 0 {
		add(share(s.Broken), "%d broke off midway", s.Broken)
	}
	if s.UnansweredSeconds >= 1 { // a slow API is not a hung one, so the weight grows with the wait
		add(min(1, s.UnansweredSeconds/30), "no answer for %s", Seconds(s.UnansweredSeconds))
	}
	if l := s.Lockout; l != nil {
		add(1, "only 401 or 403 for %s, %d in a row", Seconds(l.ForSeconds), l.Answers)
	}
	if d := s.Slowdown; d != nil { // Every request is late, but none is lost.
		add(0.4, "slow for %s, answers take %s, usually %s", Seconds(d.ForSeconds), latency(d.MedianSeconds), latency(d.UsualSeconds))
	}
	if s.RetriedShare >= 0.05 {
		add(s.RetriedShare/10, "%.0f%% need a retry", 100*s.RetriedShare)
	}
	if c := s.Cooldown; c != nil && c.PausedSeconds > 0 {
		add(0.5, "paused for %s, %d waiting", Seconds(c.PausedSeconds), c.Waiters)
	} else if c != nil {
		add(0.2, "paced at %.1f/s, %d waiting", c.Rate, c.Waiters)
	}
	if b := s.Breaker; b != nil && b.State == load.Open {
		add(1, "breaker open, %d waiting", b.Waiters)
	} else if b != nil && b.State == load.Recovering {
		add(0.3, "breaker recovering, %d waiting", b.Waiters)
	}
	for _, l := range s.Limits {
		if l.Waiters > 0 {
			add(0.3, "at its limit of %s, %d waiting", l.Limit, l.Waiters)
		}
		if l.Part > 0 {
			add(0.3, "the store is away, so keeping to 1/%d of %s", l.Part, l.Limit)
		}
	}
	slices.SortStableFunc(found, func(a, b symptom) int { return cmp.Compare(b.weight, a.weight) })
	if s.Switch.Off { // it explains the rest, so it stands first
		found = slices.Insert(found, 0, symptom{0.01, OfSwitch(s.Switch)})
	}
	for _, f := range found {
		r.Add(f.weight, "%s", f.words)
	}
	return r
}

// latency is [Seconds] for a time that may be only some milliseconds.
func latency(seconds float64) string {
	if seconds < 1 {
		return fmt.Sprintf("%.0fms", 1000*seconds)
	}
	return Seconds(seconds)
}
