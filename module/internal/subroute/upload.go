package subroute

import (
	"io"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

const (
	// MaxDrain is how much of an unwanted upload Go's server reads, and so plain Caddy.
	MaxDrain = 256 << 10
	// DrainPatience is how long a client may pause before we take it to be waiting for its response.
	DrainPatience = time.Second
)

// CloseAfterResponse is for an HTTP/1 request whose body is still being read when its response is ready.
// To keep the connection, the server would read on in that body before it writes, which stalls the response
// and takes bytes out of the middle of the upload. It reports false for a server in full duplex, which does not.
func CloseAfterResponse(w http.ResponseWriter, r *http.Request) bool {
	if server, _ := r.Context().Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server); server != nil && server.EnableFullDuplex {
		return false
	}
	w.Header().Set("Connection", "close")
	return true
}

// Drain reads the rest of such a body, since a client that writes all of it before it reads would otherwise get
// a broken pipe. It reports whether the body ended, and gives up after MaxDrain or when the client pauses.
// A read may then still be under way.
func Drain(rest io.Reader) (ended bool) {
	done, pause := make(chan bool, 1), time.NewTimer(DrainPatience)
	go func() {
		buffer := make([]byte, 16<<10)
		for total := 0; total <= MaxDrain; {
			n, err := rest.Read(buffer)
			if err != nil {
				done <- true
				return
			}
			total += n
			pause.Reset(DrainPatience)
		}
		done <- false
	}()
	select {
	case ended = <-done:
	case <-pause.C:
	}
	return ended
}
