package credential

import (
	"cmp"
	"time"

	"github.com/caddy-retry/caddy-retry/policy"
)

// LongestWaitForOthers is how long a request waits out rests that other requests have caused.
// Providers count each model apart, so a key that rests for one may well serve another.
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
		o := k.outlook(now)
		if r := s.refusals.from(k); r != nil && r.isHinted() {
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
	advice := Advice{Hint: s.soonest(keys, now, s.isAlive).wait}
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

func (s *poolSession) isAlive(k *poolKey, o outlook) bool {
	r := s.refusals.from(k)
	return !o.out && (r == nil || r.fault != policy.CredentialInvalid)
}

func (s *poolSession) nextStep(keys []*poolKey, a Answer, now time.Time) (Next, chance) {
	move := s.soonest(keys, now, func(k *poolKey, o outlook) bool { return s.isUntried(k, o, now) && (!o.out || o.wait == 0) })
	var retry chance
	if a.MayRetry {
		retry = s.soonest(keys, now, func(k *poolKey, o outlook) bool {
			r := s.refusals.from(k)
			return r != nil && r.isHinted() && !o.out
		})
	}
	left := max(0, min(a.TimeLeft, s.pool.maxWait-a.Waited))
	if brief := min(left, LongestWaitForOthers); !move.within(brief) && !retry.within(brief) {
		if early := s.early(keys, now); early != nil {
			return Move, chance{key: early}
		}
	}
	switch {
	case move.within(left) && (retry.key == nil || move.wait <= retry.wait):
		return Move, move
	case retry.within(left):
		return Retry, retry
	}
	return GiveUp, chance{}
}

// early is a key to try although it rests or is out, or nil. A request that has had a 429 itself
// is likely to get another, so it tries only a rest that some other request's success has put in doubt.
func (s *poolSession) early(keys []*poolKey, now time.Time) *poolKey {
	resting := s.soonest(keys, now, func(k *poolKey, o outlook) bool {
		return s.isUntried(k, o, now) && !o.out && (!s.refusals.throttled || o.troubleAt < s.pool.disproved.Load())
	})
	return cmp.Or(resting.key, s.soonest(keys, now, func(k *poolKey, o outlook) bool { return s.isUntried(k, o, now) && o.out }).key)
}
