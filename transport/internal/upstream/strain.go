package upstream

import (
	"net/http"
	"sync/atomic"

	"github.com/caddy-retry/caddy-retry/internal/wire"
)

// strain is the signs that retries of some kind do one upstream more harm than good, whatever tokens are left.
type strain struct {
	answers  atomic.Uint64
	stall    stall
	throttle throttle
}

func (s *strain) Idle() bool { return s.stall.idle() && s.throttle.idle() }

// setback is a kind of failure whose retries a strain may stop.
type setback int

const (
	noSetback setback = iota
	timedOut
	throttled
)

func setbackOf(r AttemptResult) setback {
	switch {
	case r.TimedOut && r.Delivery != wire.Unreached:
		return timedOut
	case r.Rejected && r.Status == http.StatusTooManyRequests:
		return throttled
	}
	return noSetback
}

// strainWatch is one attempt's part in a strain. The zero value has none.
type strainWatch struct {
	strain  *strain
	answers uint64 // when it was sent
}

// report is given what became of the request's attempt before this one, too.
// A timeout counts only if nothing was answered meanwhile, and only a request's first in a row.
func (w strainWatch) report(r AttemptResult, before setback) {
	switch s, now := w.strain, setbackOf(r); {
	case s == nil:
	case r.Status != 0:
		s.stall.answer()
		answer := s.answers.Add(1)
		if now == throttled || before == throttled {
			s.throttle.note(answer, now == throttled, before == throttled)
		}
	case now == timedOut && before != timedOut && s.answers.Load() == w.answers:
		s.stall.timeOut()
	}
}
