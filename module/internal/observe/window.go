package observe

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-retry/caddy-retry/policy"
)

const (
	windowMinutes = 5
	windowLength  = windowMinutes * time.Minute
)

// window is the counts of the present minute and the four before it.
type window struct {
	latest atomic.Pointer[minute]

	mu      sync.Mutex
	minutes []*minute
}

type minute struct {
	number                        int64 // since 1970
	requests, retried, saved      atomic.Int64
	broken, refused, serverErrors atomic.Int64
	deniedCredentials             atomic.Int64
	reasons                       map[policy.Reason]int64 // the window's lock guards it
	failures                      map[string]int64        // by status or kind; the window's lock guards it
}

func minuteNow() int64 { return time.Now().Unix() / 60 }

func (w *window) current() *minute {
	now := minuteNow()
	if m := w.latest.Load(); m != nil && m.number == now {
		return m
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if m := w.latest.Load(); m == nil || m.number != now {
		w.latest.Store(&minute{number: now, reasons: map[policy.Reason]int64{}, failures: map[string]int64{}})
		w.minutes = append(w.minutes[max(0, len(w.minutes)+1-windowMinutes):], w.latest.Load())
	}
	return w.latest.Load()
}

func (w *window) lastUsed() time.Time { return time.Unix(w.latest.Load().number*60, 0) }

func (w *window) failed(how string) {
	m := w.current()
	w.mu.Lock()
	defer w.mu.Unlock()
	m.failures[how]++
}

func (w *window) ended(reason policy.Reason, n int64) {
	m := w.current()
	w.mu.Lock()
	defer w.mu.Unlock()
	m.reasons[reason] += n
}

func (w *window) addTo(s *UpstreamStatus) {
	w.mu.Lock()
	defer w.mu.Unlock()
	failures := map[string]int64{}
	for _, m := range w.minutes {
		if minuteNow()-m.number < windowMinutes {
			s.Requests, s.Retried, s.Saved = s.Requests+m.requests.Load(), s.Retried+m.retried.Load(), s.Saved+m.saved.Load()
			s.Broken, s.Refused, s.ServerErrors = s.Broken+m.broken.Load(), s.Refused+m.refused.Load(), s.ServerErrors+m.serverErrors.Load()
			s.DeniedCredentials += m.deniedCredentials.Load()
			for reason, n := range m.reasons {
				s.Reasons[reason] += n
			}
			for how, n := range m.failures {
				failures[how] += n
			}
		}
	}
	if s.Requests > 0 {
		s.RetriedShare, s.SavedShare = float64(s.Retried)/float64(s.Requests), float64(s.Saved)/float64(s.Requests)
	}
	for how, n := range failures {
		s.Failures = append(s.Failures, FailureCount{how, n})
	}
	slices.SortFunc(s.Failures, func(a, b FailureCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Failure, b.Failure))
	})
	const leading = 5
	s.Failures = s.Failures[:min(len(s.Failures), leading)]
}
