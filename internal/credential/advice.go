package credential

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/policy"
)

// LongestWaitForOthers is how long a request waits out the rests of keys, or the benches of targets, that other requests have caused.
// Providers count each model apart, so what is limited for one may well serve another.
const LongestWaitForOthers = 2 * time.Second

// chance is a key, and how long a request would wait for it. The zero value is none.
type chance struct {
	key  *poolKey
	wait time.Duration
}

func (c chance) within(limit time.Duration) bool { return c.key != nil && c.wait <= limit }

// soonest finds the accepted key that comes free first, for this request.
func (s *poolSession) soonest(keys []*poolKey, now time.Time, accept func(*poolKey, outlook) bool) (first chance) {
	for _, k := range keys {
		o := s.pool.outlook(k, now)
		if r := s.refusals.from(k); r.isHinted() {
			o.wait = max(o.wait, r.notBefore.Sub(now))
		}
		if (first.key == nil || o.wait < first.wait) && accept(k, o) {
			first = chance{k, o.wait}
		}
	}
	return first
}

// advise says what follows a refusal.
func (s *poolSession) advise(a Answer, now time.Time) Advice {
	keys := s.keys()
	advice := Advice{Hint: s.poolsWait(keys, now)}
	if bound := s.binding.key(keys); bound != nil {
		keys = []*poolKey{bound}
	}
	switch {
	case !a.MayMove, len(keys) == 1 && a.Hint == 0 && s.refusals.closes(keys[0]):
		return advice
	case s.refusals.byWorkingKeys >= refusalsToGiveUp:
		return Advice{Next: GiveUp}
	}
	next, c := s.nextStep(keys, a, now)
	s.planned = c.key
	advice.Next, advice.Wait, advice.Throttled = next, c.wait, s.refusals.arePassing()
	return advice
}

// poolsWait is how long another request would wait for a key that is alive.
func (s *poolSession) poolsWait(keys []*poolKey, now time.Time) time.Duration {
	var waits []time.Duration
	for _, k := range keys {
		if o, r := s.pool.outlook(k, now), s.refusals.from(k); !o.out && (r == nil || r.fault != policy.CredentialInvalid) {
			waits = append(waits, o.wait)
		}
	}
	if waits == nil {
		return 0
	}
	return slices.Min(waits)
}

func (s *poolSession) nextStep(keys []*poolKey, a Answer, now time.Time) (Next, chance) {
	untried := s.soonest(keys, now, func(k *poolKey, o outlook) bool { return s.isUntried(k, o, now) && (!o.out || o.wait == 0) })
	if untried.within(0) {
		return Move, untried
	}
	var retry chance
	if a.MayRetry {
		retry = s.soonest(keys, now, func(k *poolKey, o outlook) bool {
			return !o.out && (s.refusals.from(k).isHinted() || s.isUntried(k, o, now))
		})
	}
	left := min(a.TimeLeft, s.pool.maxWait-a.Waited)
	// A request that has had a 429 itself is likely to get another at a key that rests.
	if !s.refusals.throttled && !retry.within(min(left, LongestWaitForOthers)) {
		out := s.soonest(keys, now, func(k *poolKey, o outlook) bool { return s.isUntried(k, o, now) })
		if early := cmp.Or(untried.key, out.key); early != nil {
			return Move, chance{key: early}
		}
	}
	if retry.within(max(0, left)) {
		return Retry, retry
	}
	return GiveUp, chance{}
}
