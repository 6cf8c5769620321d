package queue

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/internal/webhook"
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

	// Proof is nil unless its signature was verified.
	Proof *webhook.Proof
	// Placeholders has the values that say where it goes and how it is signed, and NoticePlaceholders the same for its notices.
	Placeholders, NoticePlaceholders map[string]string
}

// TLS is what is kept of the client's connection, if it had TLS.
type TLS struct {
	ServerName, Protocol string
	Version, CipherSuite uint16
	Certificate          []byte // the client's, in DER
}

// Bodies is for the store.
func (r *Request) Bodies() (inline *[]byte, content *replay.Content) { return &r.Body, &r.Content }

// IDHeader has the delivery's id in each attempt.
const IDHeader = "Retry-Delivery-Id"

// StampHeaders lists the headers that only the queue sets.
var StampHeaders = []string{IDHeader, "Retry-Attempt", "Retry-Accepted-At"}

// Stamp adds the headers by which a receiver knows an attempt.
func (r *Request) Stamp(d *Delivery) {
	if r.Header == nil {
		r.Header = http.Header{}
	}
	r.Header.Set(IDHeader, d.ID)
	r.Header.Set("Retry-Attempt", strconv.Itoa(d.Attempts))
	r.Header.Set("Retry-Accepted-At", strconv.FormatInt(d.AcceptedAt.Unix(), 10))
	if strings.TrimSpace(r.Header.Get("Idempotency-Key")) == "" {
		r.Header.Set("Idempotency-Key", d.ID)
	}
}
