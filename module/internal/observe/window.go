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
	windowLength = 5 * time.Minute
	// StepLength is the time that one [Step] covers.
	StepLength  = 10 * time.Second
	windowSteps = int(windowLength / StepLength)
)

// Step is how the requests of one part of the five minutes have ended.
type Step struct {
	// FirstTry counts those that needed no retry, also if their answer was a 4xx that is the caller's own trouble.
	FirstTry, Saved, Failed int64
}

// window is the counts of the last five minutes.
type window struct {
	latest atomic.Pointer[stepCounts]

	mu    sync.Mutex
	steps []*stepCounts
}

type stepCounts struct {
	number                           int64 // since 1970
	requests, retried, saved, failed atomic.Int64
	broken, refused, serverErrors    atomic.Int64
	deniedCredentials                atomic.Int64
	reasons                          map[policy.Reason]int64 // the window's lock guards it
	failures                         map[string]int64        // by status or kind; the window's lock guards it
}

func stepNow() int64 { return time.Now().UnixNano() / int64(StepLength) }

func (w *window) current() *stepCounts {
	now := stepNow()
	if m := w.latest.Load(); m != nil && m.number == now {
		return m
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if m := w.latest.Load(); m == nil || m.number != now {
		w.latest.Store(&stepCounts{number: now, reasons: map[policy.Reason]int64{}, failures: map[string]int64{}})
		w.steps = append(w.steps[max(0, len(w.steps)+1-windowSteps):], w.latest.Load())
	}
	return w.latest.Load()
}

func (w *window) lastUsed() time.Time { return time.Unix(0, w.latest.Load().number*int64(StepLength)) }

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
	for _, m := range w.steps {
		if age := stepNow() - m.number; age >= 0 && age < int64(windowSteps) {
			saved, failed := m.saved.Load(), m.failed.Load()
			s.Steps[int64(windowSteps)-1-age] = Step{max(0, m.requests.Load()-saved-failed), saved, failed}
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
