package policy

import (
	"fmt"
	"io"

	"github.com/caddy-retry/caddy-retry/policy/internal/excerpt"
	"github.com/caddy-retry/caddy-retry/policy/internal/rule"
)

// AwaitContent is [Failure.Inspect] for an event stream that is held back. It reads past comments,
// events without data and preludes, and shows rules the first other event. It reports whether there
// was one before a read error, the end of body, or limit bytes before or after decoding.
//
// Deprecated: It is for this module's own use.
func (s *Set) AwaitContent(f *Failure, body io.Reader, limit int64) (found bool) {
	fs := s.factsOf(f)
	f.inspected, f.excerpt = true, excerpt.Excerpt{}
	for event := range excerpt.Events(body, f.Response.Header, limit) {
		if event.Data == "" {
			continue
		}
		var prelude bool
		prelude, f.preludeErr = s.isPrelude(fs, event)
		if !prelude {
			f.excerpt, f.BeforeContent = event, true
			return true
		}
	}
	return false
}

func (s *Set) isPrelude(f *facts, event excerpt.Excerpt) (bool, error) {
	for _, m := range s.preludes {
		if !m.selects(f.event) {
			continue
		}
		in := *f.input()
		in.Output, in.JSON = event.Text, event.Data
		if result, err := m.prelude.Eval(&in, false); err != nil {
			return false, fmt.Errorf("prelude of %s: %w", m.name, err)
		} else if result == rule.True {
			return true, nil
		}
	}
	return false, nil
}
