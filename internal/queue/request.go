package queue

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/caddy-retry/caddy-retry/internal/replay"
)

// Request is a stored request. The names of its fields are part of the stored format.
type Request struct {
	Method, Host, Proto string
	// URI is as it reached the queue, and OriginalURI as the client sent it.
	URI, OriginalURI      string
	Header, Trailer       http.Header
	Content               replay.Content
	Body                  []byte // only in the stored form, in place of Content
	RemoteAddr, LocalAddr string
	TLS                   *TLS

	// What the server had made of the request by the time that it was accepted.
	TrustedProxy bool
	Vars         map[string]string
	JSONVars     map[string][]byte // those that are not text
	User         string
	UUID         string
	Traceparent  string
}

// TLS is what is kept of the client's connection, if it had TLS.
type TLS struct {
	ServerName, Protocol string
	Version, CipherSuite uint16
	Certificate          []byte // the client's, in DER
}

// Bodies is for the store.
func (r *Request) Bodies() (inline *[]byte, content *replay.Content) { return &r.Body, &r.Content }

// stamp adds the headers by which a receiver knows an attempt.
func (r *Request) stamp(d *Delivery) {
	if r.Header == nil {
		r.Header = http.Header{}
	}
	r.Header.Set("Retry-Delivery-Id", d.ID)
	r.Header.Set("Retry-Attempt", strconv.Itoa(d.Attempts))
	if strings.TrimSpace(r.Header.Get("Idempotency-Key")) == "" {
		r.Header.Set("Idempotency-Key", d.ID)
	}
}
