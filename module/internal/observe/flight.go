package observe

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// Flight is a request at one upstream, from when it enters the transport until its response ends.
// It stands in for the body of that response.
type Flight struct {
	meter    *meter
	upstream *upstreamCounts
	client   context.Context
	began    time.Time
	answered atomic.Bool
	body     io.ReadCloser
	broken   bool

	older, newer *Flight // the list's lock guards these
	removed      bool
}

// Begin puts a request in flight. Answer must follow, even after a panic.
func (o *Observer) Begin(req *http.Request, address string) *Flight {
	f := &Flight{meter: o.meter, upstream: o.upstream(address), client: req.Context(), began: time.Now()}
	f.upstream.flights.add(f)
	return f
}

// Answer ends the flight now if res is nil, and otherwise when its body is closed.
func (f *Flight) Answer(res *http.Response) {
	if res == nil || res.StatusCode == http.StatusSwitchingProtocols { // The body of a 101 is the connection.
		f.end()
		return
	}
	f.answered.Store(true)
	f.body, res.Body = res.Body, f
}

// Read counts a response that breaks off, unless it is the client that has left.
func (f *Flight) Read(p []byte) (int, error) {
	n, err := f.body.Read(p)
	if err != nil && err != io.EOF && !f.broken && f.client.Err() == nil {
		f.broken = true
		f.meter.broken.WithLabelValues(f.upstream.label).Inc()
		f.upstream.recent.current().broken.Add(1)
	}
	return n, err
}

// Close ends the flight.
func (f *Flight) Close() error {
	f.end()
	return f.body.Close()
}

func (f *Flight) end() {
	l := &f.upstream.flights
	l.mu.Lock()
	defer l.mu.Unlock()
	l.remove(f)
}

// flights is a list in order of age. Its nodes are the requests' own, so a request allocates nothing for it.
type flights struct {
	mu             sync.Mutex
	oldest, newest *Flight
}

func (l *flights) add(f *Flight) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f.older, l.newest = l.newest, f
	if f.older == nil {
		l.oldest = f
	} else {
		f.older.newer = f
	}
}

// sweep ends the flights of requests that are over. Caddy leaves a body unclosed if a response route panics.
func (l *flights) sweep() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for f := l.oldest; f != nil; {
		next := f.newer
		if f.client.Err() != nil {
			l.remove(f)
		}
		f = next
	}
}

func (l *flights) remove(f *Flight) {
	if f.removed {
		return
	}
	f.removed = true
	if f.older == nil {
		l.oldest = f.newer
	} else {
		f.older.newer = f.newer
	}
	if f.newer == nil {
		l.newest = f.older
	} else {
		f.newer.older = f.older
	}
	f.older, f.newer = nil, nil
}

func (l *flights) addTo(s *UpstreamStatus) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for f := l.oldest; f != nil; f = f.newer {
		age := time.Since(f.began).Seconds()
		s.InFlight, s.OldestSeconds = s.InFlight+1, max(s.OldestSeconds, age)
		if !f.answered.Load() {
			s.UnansweredSeconds = max(s.UnansweredSeconds, age)
		}
	}
}

func (l *flights) empty() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.oldest == nil
}
