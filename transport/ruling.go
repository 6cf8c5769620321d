package transport

import (
	"math"
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/internal/progress"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport/internal/attempt"
	"github.com/caddy-retry/caddy-retry/transport/internal/upstream"
)

// movePolicy stands for the policy in the signals of a move to another credential.
const movePolicy = "credentials"

// callerOf is a request as a pool of keys sees it.
func callerOf(req *http.Request, route *Route, j *judge, mayMove bool) credential.Caller {
	if j.config.Credentials == nil {
		return credential.Caller{}
	}
	return credential.Caller{
		StickBy: route.Proxied.StickBy, IdempotencyKey: j.config.Policies.IdempotencyKey(req), Trail: j.tracker.Terms().KeyTrail,
		SafeOnlyByKey: j.idempotent(req) && !j.config.Policies.Idempotent(&http.Request{Method: req.Method}),
		CannotMove:    !mayMove, HealthCheck: route.Proxied.HealthCheck,
	}
}

// hearing puts one judged attempt to the controls.
type hearing struct {
	judge   *judge
	req     *http.Request
	route   *Route
	attempt *attempt.Attempt
}

// result adds, if the answer blames a credential, what the request would be free to do about that.
func (h hearing) result(d policy.Decision) upstream.AttemptResult {
	j, r := h.judge, resultOf(h.attempt, d)
	if d.Credential == "" {
		return r
	}
	terms, latest := j.tracker.Terms(), j.latestStart(h.req)
	r.Credential.MayMove = h.route.forbidsRetry(terms, true) == "" && !j.upload.Lost() && (latest.IsZero() || time.Now().Before(latest))
	if terms.OneAttempt {
		return r
	}
	r.Credential.MayRetry, r.Credential.TimeLeft = onlyTimeIsLeft(h.asThrottled(d, new(j.progress))), math.MaxInt64
	if end := j.latestWaitEnd(h.req); !end.IsZero() {
		r.Credential.TimeLeft = time.Until(end) - time.Nanosecond
	}
	return r
}

// asThrottled is the decision on a wait for a key that rests. If the latest answer was a dead key's,
// the policies are asked about a plain 429.
func (h hearing) asThrottled(d policy.Decision, p *progress.Progress) policy.Decision {
	if d.Credential == policy.CredentialThrottled {
		return d
	}
	return h.judge.ask(h.req, h.route.Upstream, &attempt.Attempt{Kind: policy.KindStatus, Response: new(*throttled)}, p)
}

// obey returns d as the controls' ruling changes it.
func (h hearing) obey(d policy.Decision, r upstream.Ruling) policy.Decision {
	j := h.judge
	j.misleading = r.Throttled && d.Credential == policy.CredentialInvalid
	if d.Credential != "" {
		j.hint = r.Hint
	}
	if r.Spared {
		j.progress.Attempts--
	}
	switch {
	case r.Next == credential.Move:
		j.progress.Policy = j.earlierPolicy
		return policy.Decision{Policy: movePolicy}
	case r.Next == credential.Retry:
		return h.asThrottled(d, &j.progress).WithHint(r.Wait)
	case r.Next == credential.GiveUp && onlyTimeIsLeft(d):
		return policy.Decision{Reason: policy.NoCredential, Policy: d.Policy}
	case r.Spared:
		return j.ask(h.req, h.route.Upstream, h.attempt, &j.progress)
	}
	return d
}
