package fallback

import "time"

// blame tells all requests what one has shown about its targets.
//
// A refusal without a hint may be the request's own fault, as with a wrong organization or a prompt that is too large.
// So may a failure that only a policy knows. These count against a target only when another then serves the request.
type blame struct {
	h        *Handler
	suspects []suspect
}

// suspect is a target whose failure has not been counted yet. If that was a probe, the probe is still under way.
type suspect struct {
	admission
	why       reason
	successes int64 // the target's, when it failed
}

// failed is for a target that has failed the request.
func (b *blame) failed(a admission, f failure) {
	switch {
	case f.why == heldBack: // The transport remembers that itself, and asking it again costs the upstream nothing.
		a.abandon()
	case f.hint == 0 && (f.why == refused || f.why == byPolicy):
		b.suspects = append(b.suspects, suspect{a, f.why, a.health.successes.Load()})
	default:
		b.count(a, f.why, f.hint)
	}
}

// answered is for a target that has not failed the request. If the answer is no success either, such as a 404,
// it proves nothing against the suspects, nor against a bench.
func (b *blame) answered(a admission, success bool) {
	if a.early && !success {
		return
	}
	if a.succeed() {
		b.h.log.restored(a.health.name)
	}
	for _, s := range b.suspects {
		if success && s.successes == s.health.successes.Load() {
			b.count(s.admission, s.why, 0)
		}
	}
}

// endProbes lets other requests probe the suspects, when this one has ended or has to wait.
func (b *blame) endProbes() {
	for _, s := range b.suspects {
		s.abandon()
	}
}

func (b *blame) count(a admission, why reason, hint time.Duration) {
	if benched := a.fail(why, hint, b.h.values.Bench); benched > 0 {
		b.h.log.benched(a.health.name, why, hint > 0, benched)
	}
}
