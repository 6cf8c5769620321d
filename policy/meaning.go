package policy

import (
	"net/http"
	"strings"
	"time"
)

// advice is what a response's headers say about a retry, whatever its status.
type advice int

const (
	noAdvice advice = iota
	doRetry
	dontRetry
)

func adviceIn(header http.Header) (a advice) {
	if pushback, given := header[grpcPushback]; given {
		if _, ok := parseNumber(strings.TrimSpace(strings.Join(pushback, ","))); !ok {
			return dontRetry
		}
	}
	for _, name := range []string{"X-Should-Retry", "Stripe-Should-Retry"} {
		for _, value := range header[name] {
			switch strings.ToLower(strings.TrimSpace(value)) {
			case "false":
				return dontRetry
			case "true":
				a = doRetry
			}
		}
	}
	return a
}

// meaning is what a failed response says, beyond which policy it matches.
type meaning struct {
	hint    time.Duration // the least wait
	ceiling time.Duration // a wait that is sure to be enough, or 0
	vouched bool          // a preset knows that the request was not carried out
	refused bool          // vouched, or a 429 that no preset knows better

	credential CredentialFault
}

// interpret reads a response. by is the policy that matched it, if one did.
func (s *Set) interpret(f *facts, by *matcher) (says meaning, unread bool) {
	if f.Response == nil {
		return meaning{}, false
	}
	says.hint, unread = by.ownHint(f)
	if unread {
		return says, true
	}
	if says.hint == 0 {
		says.hint, says.ceiling = s.headerWaits(f.Failure)
	}
	switch futile := findAny(s.hintless, f); {
	case futile.finding == needsBody:
		return says, true
	case futile.matched():
		says.hint, says.ceiling = 0, 0
	}
	if f.status == http.StatusTooManyRequests {
		if doubt := findAny(s.doubters, f); doubt.found != nil {
			return says, doubt.finding == needsBody
		}
	}
	says.credential, unread = s.credentials.faultOf(f)
	switch {
	case says.credential == CredentialInvalid:
		says.hint = 0 // No wait mends that.
	case says.credential == CredentialThrottled && says.hint == 0: // A pool waits only for a hint, and a ceiling shows that a wait helps.
		says.hint = min(says.ceiling, time.Second)
	}
	if unread || f.BeforeContent { // A stream had begun, so the provider may bill it.
		return says, unread
	}
	voucher := findAny(s.vouchers, f)
	says.vouched = voucher.matched() || says.credential != ""
	says.refused = says.vouched || f.status == http.StatusTooManyRequests
	return says, voucher.finding == needsBody
}

// interpretHeaders reads a response whose client has left, so that its body cannot be read.
func (s *Set) interpretHeaders(f *Failure) (says meaning) {
	if f.Response == nil {
		return meaning{}
	}
	says.refused = f.Response.StatusCode == http.StatusTooManyRequests
	if !says.refused || len(s.hintless) == 0 { // Otherwise only the body could tell whether the hint counts.
		says.hint, _ = s.headerWaits(f)
	}
	return says
}

// headerWaits reads the least wait from a response's headers, and for a 429 one that is sure to be enough.
func (s *Set) headerWaits(f *Failure) (hint, ceiling time.Duration) {
	hint, full := hints{f.Response.Header, f.Now}.read(s.refilling)
	if f.Response.StatusCode != http.StatusTooManyRequests {
		return hint, 0
	}
	return hint, full
}

// ownHint runs retry_after. m may be nil.
func (m *matcher) ownHint(f *facts) (hint time.Duration, unread bool) {
	if m == nil || m.retryAfter == nil {
		return 0, false
	}
	text, unread := m.retryAfter.Wait(f.input(), m.awaitsBody(m.retryAfter, f))
	hint, _ = parseWait(strings.ToLower(strings.TrimSpace(text)))
	return hint, unread
}
