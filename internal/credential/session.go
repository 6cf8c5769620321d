package credential

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/policy"
)

// poolSession is one request's way through a pool.
type poolSession struct {
	pool   *Pool
	caller Caller

	affinity uint64 // the hash of what keeps the request to one key, or 0
	binding  binding
	refusals refusals
	probes   []*Grant // Each keeps other requests off its key until this one has its outcome.
	latest   *poolKey // of the latest attempt
	planned  *poolKey // for the next, if no key is free by then
}

// Begin implements [Source].
func (p *Pool) Begin(c Caller) Session {
	id := hashOf(c.IdempotencyKey)
	s := &poolSession{pool: p, caller: c, affinity: cmp.Or(hashOf(c.StickBy), id)}
	if c.SafeOnlyByKey {
		s.binding = binding{id: id, trail: c.Trail}
		s.binding.recall(s.keys(), s.likeliest)
	}
	return s
}

func (s *poolSession) keys() []*poolKey { return *s.pool.keys.Load() }

func (s *poolSession) weight(k *poolKey) uint64 { return k.weight(s.affinity) }

func (s *poolSession) likeliest() *poolKey {
	now := time.Now()
	return heaviest(s.keys(), s.weight, func(k *poolKey) bool { return !k.outlook(now).out })
}

func (s *poolSession) Take() *Grant {
	keys, now := s.keys(), time.Now()
	k := s.pick(keys, now)
	s.latest, s.planned = k, nil
	g := &Grant{Name: k.name, header: s.pool.header.Name, line: k.line, key: k}
	if !s.caller.HealthCheck {
		k.send(g, now)
	}
	if g.probe {
		s.probes = append(s.probes, g)
	}
	s.binding.sent(k, len(keys))
	return g
}

func (s *poolSession) pick(keys []*poolKey, now time.Time) *poolKey {
	if bound := s.binding.key(keys); bound != nil {
		return bound
	}
	if free := s.pickFree(keys, now); free != nil {
		return free
	}
	first := s.soonest(keys, now, func(k *poolKey, o outlook) bool { return !o.out && !s.refusals.closes(k) })
	if s.planned != nil && (first.key == nil || first.wait > 0 || s.refusals.from(first.key) != nil) {
		return s.planned
	}
	return cmp.Or(first.key, s.soonest(keys, now, func(*poolKey, outlook) bool { return true }).key)
}

// pickFree is nil if no key that the request has yet to try would take it now.
func (s *poolSession) pickFree(keys []*poolKey, now time.Time) *poolKey {
	isFree := func(k *poolKey) bool {
		o := s.pool.outlook(k, now)
		return o.wait == 0 && s.isUntried(k, o, now)
	}
	switch {
	case s.latest != nil && slices.Contains(keys, s.latest) && isFree(s.latest): // Its prompt cache is warm.
		return s.latest
	case s.refusals.byWorkingKeys == refusalsToGiveUp-1: // Many keys may have died at once, so the last try goes to the surest.
		return heaviest(keys, func(k *poolKey) uint64 { return k.outlook(now).lastGood }, isFree)
	case s.affinity != 0:
		return heaviest(keys, s.weight, isFree)
	case s.latest == nil && !s.caller.HealthCheck:
		return inTurn(keys, &s.pool.starts, isFree)
	}
	return inTurn(keys, &s.pool.moves, isFree)
}

// isUntried reports a key to which the request may move, once that is free.
// A request that has had a 429 leaves the keys that are out alone, since their answer would hide that one.
func (s *poolSession) isUntried(k *poolKey, o outlook, now time.Time) bool {
	if o.out && (s.refusals.throttled || s.caller.CannotMove) {
		return false
	}
	return s.refusals.allow(k, now)
}

func (s *poolSession) Report(g *Grant, a Answer) (advice Advice) {
	s.binding.ended(g.key, a)
	switch {
	case a.Fault != "":
		now := time.Now()
		s.refused(g, a, now)
		advice = s.advise(a, now)
	case a.Served:
		s.served(g)
	}
	if advice.Next != Move {
		s.refusals.endRound()
	}
	return advice
}

// refused blames the key at once only for a hint. Any other refusal may be the request's own fault, as with a wrong organization.
func (s *poolSession) refused(g *Grant, a Answer, now time.Time) {
	s.refusals.add(g, a, now)
	if s.caller.HealthCheck {
		return
	}
	g.key.counts.refusals.Add(1)
	if a.Hint > 0 && g.key.rest(g, now, a.Hint) {
		s.pool.listener.KeyBack(g.Name)
	}
	if a.Hint > 0 && a.Hint < g.found.wait/2 && g.found.isLongRest() {
		s.pool.doubtLongRests()
	}
}

// served clears the request of the blame for its earlier refusals, which then count against their keys.
func (s *poolSession) served(g *Grant) {
	if s.caller.HealthCheck {
		return
	}
	if g.key.succeed(g) {
		s.pool.listener.KeyBack(g.Name)
	}
	if g.found.isLongRest() {
		s.pool.doubtLongRests()
	}
	for _, r := range s.refusals.all {
		switch {
		case r.isHinted():
			r.key.bearOut(r.Grant)
		case r.denied && r.fault == policy.CredentialThrottled: // A key that is too small for one request still serves the others.
		default:
			if lasts := r.key.strike(r.Grant, r.fault, time.Now()); lasts > 0 {
				s.pool.listener.KeyOut(r.Name, r.fault, lasts)
			}
		}
	}
}

func (s *poolSession) Close() {
	for _, g := range s.probes {
		g.key.endProbe(g)
	}
	s.refusals, s.probes = refusals{}, nil
	s.binding.store(s.keys())
}

// Reopen binds the request, since two accounts may have different files under one address and ETag.
func (s *poolSession) Reopen() { s.binding.fixed = s.latest }
