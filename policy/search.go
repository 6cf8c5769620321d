package policy

import "fmt"

// search is where a walk over matchers ended: at a match, at a rule without an answer, or nowhere.
type search struct {
	found   *matcher
	finding finding
	err     error
}

func find(matchers []*matcher, f *facts) search {
	for _, m := range matchers {
		if finding, err := m.match(f); finding == matched || finding == ruleFailed || finding == needsBody {
			return search{m, finding, err}
		}
	}
	return search{}
}

// findAny differs from find in that order does not matter: any match settles it, without the body.
func findAny(matchers []*matcher, f *facts) (open search) {
	for _, m := range matchers {
		switch finding, err := m.match(f); {
		case finding == matched:
			return search{found: m}
		case finding == needsBody, finding == ruleFailed && open.found == nil:
			open = search{m, finding, err}
		}
	}
	return open
}

func (s search) matched() bool   { return s.found != nil && s.finding == matched }
func (s search) undecided() bool { return s.found != nil && s.finding != matched }

// decision is the stop that a matching deny or an undecided rule causes.
func (s search) decision() Decision {
	if s.finding == needsBody {
		return Decision{NeedsBody: true}
	}
	if s.err != nil {
		return Decision{Reason: RuleError, Policy: s.found.name, Err: fmt.Errorf("rule of %s: %w", s.found.name, s.err)}
	}
	return Decision{Reason: Denied, Policy: s.found.name}
}
