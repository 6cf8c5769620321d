package main

import (
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"
)

// upstream counts its hits, and behaves as it was last told to.
type upstream struct {
	address   string
	server    *http.Server
	secure    *httptest.Server // the same over TLS and HTTP/2
	hits      atomic.Int64
	behaviour atomic.Pointer[http.HandlerFunc]
}

func startUpstream() (*upstream, error) {
	u := &upstream{address: "127.0.0.1:0"}
	u.behave(healthy)
	u.secure = httptest.NewUnstartedServer(u)
	u.secure.EnableHTTP2, u.secure.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	u.secure.StartTLS()
	return u, u.listen()
}

func (u *upstream) listen() error {
	listener, err := net.Listen("tcp", u.address)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: u, ReadHeaderTimeout: time.Minute}
	u.address, u.server = listener.Addr().String(), server
	go func() { _ = server.Serve(listener) }()
	return nil
}

// restart closes the port and every connection for a while.
func (u *upstream) restart(away time.Duration) error {
	_ = u.server.Close()
	time.Sleep(away)
	return u.listen()
}

func (u *upstream) close() {
	_ = u.server.Close()
	u.secure.Close()
}

func (u *upstream) behave(as http.HandlerFunc) {
	u.behaviour.Store(&as)
	u.hits.Store(0)
}

func (u *upstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	u.hits.Add(1)
	_, _ = io.Copy(io.Discard, r.Body)
	(*u.behaviour.Load())(w, r)
}

var page = make([]byte, 1024)

func healthy(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = w.Write(page)
}

// resumable makes the transport watch the download.
func resumable(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("ETag", `"v1"`)
	healthy(w, r)
}

func down(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }

func throttled(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Retry-After", "1")
	w.WriteHeader(http.StatusTooManyRequests)
}

// between is odd for a stretch of time, counted from now, and otherwise healthy.
func between(from, to time.Duration, odd http.HandlerFunc) http.HandlerFunc {
	began := time.Now()
	return func(w http.ResponseWriter, r *http.Request) {
		if age := time.Since(began); from <= age && age < to {
			odd(w, r)
		} else {
			healthy(w, r)
		}
	}
}

func taking(d time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(d):
			healthy(w, r)
		case <-r.Context().Done():
		}
	}
}

// sometimes gives every proxy the same run of luck.
func sometimes(share float64, rare, usual http.HandlerFunc) http.HandlerFunc {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 1))
	return func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		unlucky := random.Float64() < share
		mu.Unlock()
		if unlucky {
			rare(w, r)
		} else {
			usual(w, r)
		}
	}
}

func limitedTo(perSecond int) http.HandlerFunc {
	var (
		mu     sync.Mutex
		used   int
		resets time.Time
	)
	return func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if now := time.Now(); now.After(resets) {
			used, resets = 0, now.Add(time.Second)
		}
		used++
		if used <= perSecond {
			healthy(w, r)
			return
		}
		throttled(w, r)
	}
}
