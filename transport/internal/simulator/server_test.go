package simulator_test

import (
	"net"
	"net/http"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/credential/credentialtest"
)

// server is a model as a base transport.
type server struct {
	began time.Time
	turns *turns

	mu     sync.Mutex
	model  model
	served []served
}

// served is a hit that reached the upstream.
type served struct {
	at     time.Duration
	status int
}

func (s *server) RoundTrip(req *http.Request) (*http.Response, error) {
	h := hit{now: time.Since(s.began), key: req.Header.Get(credentialtest.Header)}
	h.trip, _ = req.Context().Value(tripKey{}).(*trip)
	s.mu.Lock()
	a := s.model(h)
	if a.status != 0 {
		s.served = append(s.served, served{h.now, a.status})
	}
	s.mu.Unlock()
	if err := s.turns.await(req.Context(), h.number, a.after); err != nil {
		return nil, err
	}
	if a.status == 0 {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	res := &http.Response{StatusCode: a.status, Body: http.NoBody}
	if a.hint > 0 {
		res.Header = http.Header{"Retry-After": {strconv.FormatFloat(a.hint.Seconds(), 'f', 3, 64)}}
	}
	return res, nil
}

func (*server) ReturnsWhenCancelled() bool { return true }
