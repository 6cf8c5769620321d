package policy

import (
	"slices"

	"github.com/caddy-retry/caddy-retry/internal/media"
	"github.com/caddy-retry/caddy-retry/policy/internal/rule"
)

// matcher is a compiled policy or deny, wherever it was written.
type matcher struct {
	name, source string
	origin       origin
	deny         bool

	events []event
	status []StatusRange
	kinds  []Kind
	rule   *rule.Rule

	retryAfter *rule.Rule // gives a hint
	prelude    *rule.Rule // true for an event that is not content yet

	blames           CredentialFault // what a response that it matches says of the request's credential
	credentialHeader []string

	// tags and labels are what a policy file's `match` demands of the transport.
	tags   []string
	labels map[string]string

	settings Settings      // as written
	schedule retrySchedule // after inheritance
}

type origin int

const (
	fromUser origin = iota
	fromPreset
	fromDefault
)

// finding is how far a failure got through a matcher.
type finding int

const (
	matched finding = iota
	otherEvent
	otherStatus
	otherKind
	unlistedSuccess
	ruleFalse
	ruleFailed
	needsBody
)

func (m *matcher) match(f *facts) (finding, error) {
	if !m.selects(f.event) {
		return otherEvent, nil
	}
	listed := HasStatus(m.status, f.status) || slices.Contains(m.kinds, f.Kind)
	switch narrowed := m.status != nil || m.kinds != nil; {
	case !listed && narrowed && f.Kind == KindStatus:
		return otherStatus, nil
	case !listed && narrowed:
		return otherKind, nil
	case !listed && !m.deny && f.belowFailure():
		return unlistedSuccess, nil
	case m.rule == nil:
		return matched, nil
	}

	switch result, err := m.rule.Eval(f.input(), m.awaitsBody(m.rule, f)); {
	case err != nil:
		return ruleFailed, err
	case result == rule.DependsOnBody:
		return needsBody, nil
	case result == rule.False:
		return ruleFalse, nil
	}
	return matched, nil
}

// awaitsBody reports whether one of m's expressions may ask for a body that has not been read.
// An event stream may stay silent for long, so only a policy that lists its status waits for it.
func (m *matcher) awaitsBody(r *rule.Rule, f *facts) bool {
	return r.ReadsBody() && f.bodyUnread() && (HasStatus(m.status, f.status) || !media.IsEventStream(f.Response.Header))
}

func (m *matcher) selects(e event) bool {
	return slices.ContainsFunc(m.events, func(selector event) bool { return selector.selects(e) })
}

// names reports whether m selects the event itself, and not through a wildcard.
func (m *matcher) names(e event) bool {
	return e.command != wildcard && slices.Contains(m.events, e)
}

func (m *matcher) appliesTo(tags []string, labels map[string]string) bool {
	for key, want := range m.labels {
		if got, ok := labels[key]; !ok || got != want {
			return false
		}
	}
	return !slices.ContainsFunc(m.tags, func(tag string) bool { return !slices.Contains(tags, tag) })
}
