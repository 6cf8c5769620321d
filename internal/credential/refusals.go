package credential

import (
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/policy"
)

const (
	refusalsToGiveUp = 3  // without a hint, from keys that were working
	mostKeysTried    = 64 // by one request, however large the pool
)

// refusals is what the keys have answered one request.
type refusals struct {
	all           []refusal // the latest of each key
	byWorkingKeys int       // those without a hint
	throttled     bool      // one of them was a rate limit
}

type refusal struct {
	*Grant
	fault     policy.CredentialFault
	denied    bool
	notBefore time.Time // from its hint, or zero
	// earlier says that an attempt has been counted since. Then a key whose hint has passed is as good as untried.
	earlier bool
}

func (r *refusal) isHinted() bool { return r != nil && !r.notBefore.IsZero() }

func (rs *refusals) add(g *Grant, a Answer, now time.Time) {
	r := refusal{Grant: g, fault: a.Fault, denied: a.Denied}
	if a.Hint > 0 {
		r.notBefore = now.Add(a.Hint)
	}
	rs.throttled = rs.throttled || a.Fault == policy.CredentialThrottled
	old := rs.from(g.key)
	if a.Hint == 0 && g.found.working && (old == nil || old.isHinted()) {
		rs.byWorkingKeys++
	}
	if old == nil {
		rs.all = append(rs.all, r)
	} else {
		*old = r
	}
}

// from is nil if the key has not refused the request.
func (rs *refusals) from(k *poolKey) *refusal {
	if i := slices.IndexFunc(rs.all, func(r refusal) bool { return r.key.Health == k.Health }); i >= 0 {
		return &rs.all[i]
	}
	return nil
}

// allow reports that the request could go to the key as a move.
func (rs *refusals) allow(k *poolKey, now time.Time) bool {
	if r := rs.from(k); r != nil {
		return r.earlier && r.isHinted() && !now.Before(r.notBefore)
	}
	return len(rs.all) < mostKeysTried
}

// closes reports that the key has refused the request, and given it no reason to come back.
func (rs *refusals) closes(k *poolKey) bool {
	r := rs.from(k)
	return r != nil && !r.isHinted()
}

// arePassing reports that some key has only asked the request to slow down.
func (rs *refusals) arePassing() bool {
	return slices.ContainsFunc(rs.all, func(r refusal) bool { return r.fault == policy.CredentialThrottled && !r.denied })
}

func (rs *refusals) endRound() {
	for i := range rs.all {
		rs.all[i].earlier = true
	}
}
