package policy

import (
	"net/http"
	"slices"
	"strings"
)

// isEcho reports a refusal that our own earlier attempt would have caused, had it gone through:
// a 412 to a conditional write, or a 409 to a write whose idempotency key is in use.
func (s *Set) isEcho(f *Failure) bool {
	if !f.AfterDoubt || f.Response == nil || slices.Contains([]string{"GET", "HEAD", "OPTIONS", "TRACE", "QUERY"}, methodOf(f.Request)) {
		return false
	}
	switch f.Response.StatusCode {
	case http.StatusPreconditionFailed:
		return hasAny(f.Request.Header, conditionHeaders)
	case http.StatusConflict:
		return hasAny(f.Request.Header, s.keyHeaders)
	}
	return false
}

var conditionHeaders = []string{
	"If-Match", "If-None-Match", "If-Unmodified-Since", "If", "X-Goog-If-Generation-Match", "X-Goog-If-Metageneration-Match",
}

// outwaits reports that the chosen policy goes on although it does not match: a key is in use only
// until the earlier attempt ends, and then the upstream gives that attempt's answer.
func (q *Sequence) outwaits(f *Failure, d Decision) bool {
	return d.Echo && f.Response.StatusCode == http.StatusConflict && q.chosen != nil && (d.Reason == PolicyMismatch || d.Reason == NoMatch)
}

func (s *Set) idempotentFor(f *Failure) bool {
	return slices.Contains(s.idempotent, methodOf(f.Request)) || !f.KeyIgnored && hasAny(f.Request.Header, s.keyHeaders)
}

func hasAny(header http.Header, names []string) bool { return firstValue(header, names) != "" }

func firstValue(header http.Header, names []string) string {
	for _, name := range names {
		if value := strings.TrimSpace(header.Get(name)); value != "" {
			return value
		}
	}
	return ""
}
