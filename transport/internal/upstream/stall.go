package upstream

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	stallRun   = 5 // requests
	stallLapse = 10 * time.Second
)

// stall follows the timeouts at one upstream. One that answers nothing in time has more work than it
// can do, and goes on with what was given up, so retries would keep it down however few tokens they took.
type stall struct {
	run atomic.Int32

	mu     sync.Mutex
	latest time.Time // when the latest timeout came
}

func (s *stall) stalled() bool { return s.run.Load() >= stallRun && !s.idle() }

func (s *stall) idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.latest) >= stallLapse
}

func (s *stall) timeOut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.latest) >= stallLapse {
		s.run.Store(0)
	}
	s.latest = time.Now()
	s.run.Store(min(s.run.Load()+1, 4*stallRun))
}

// answer ends a stall only by degrees: the first answers come while the queue is still nearly too long.
func (s *stall) answer() {
	if s.run.Load() == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.run.Add(-1) < stallRun {
		s.run.Store(0)
	}
}
