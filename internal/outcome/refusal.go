package outcome

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"math"
	"net/http"
	"strconv"
	"time"
)

// Refusal is an answer that comes from the proxy and not from an upstream. Its body is
// {"error":{"type":Type,"message":Message}}, which the SDKs of most APIs show to their users.
type Refusal struct {
	Status  int
	Type    string
	Message string // a sentence that quotes nothing from the request
	// RetryAfter, if above zero, is sent in whole seconds, rounded up.
	RetryAfter time.Duration
	// By names the handler that refuses, where there may be several of its kind. The client is not told.
	By string
}

func (r Refusal) encode() (http.Header, []byte) {
	type detail struct {
		Type    string `json:"type"`
		Message string `json:"message"`
	}
	body, _ := json.Marshal(map[string]detail{"error": {r.Type, r.Message}}) // strings always encode
	body = append(body, '\n')
	header := http.Header{"Content-Type": {"application/json"}, "Content-Length": {strconv.Itoa(len(body))}}
	if r.RetryAfter > 0 {
		header.Set("Retry-After", strconv.FormatFloat(math.Ceil(r.RetryAfter.Seconds()), 'f', 0, 64))
	}
	return header, body
}

// Response is the refusal as a transport returns it.
func (r Refusal) Response() *http.Response {
	header, body := r.encode()
	return &http.Response{
		StatusCode: r.Status, Status: strconv.Itoa(r.Status) + " " + http.StatusText(r.Status),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: header, Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}
}

// Ending is the refusal as handlers see it.
func (r Refusal) Ending() Ending {
	heldBack := r.Status == http.StatusTooManyRequests || r.Status == http.StatusServiceUnavailable
	return Ending{HeldBack: heldBack, Hold: Hold{ID: r.Type + " " + r.By}, Hint: r.RetryAfter}
}

// Write answers req with the refusal, and tells the handlers around that the answer is the proxy's own.
func (r Refusal) Write(w http.ResponseWriter, req *http.Request) error {
	From(req.Context()).End(r.Ending())
	header, body := r.encode()
	maps.Copy(w.Header(), header)
	w.WriteHeader(r.Status)
	_, err := w.Write(body)
	return err
}

// ForbidRetries sets the headers by which the SDKs of OpenAI, Anthropic and Stripe are told not to send a request again.
func ForbidRetries(header http.Header) {
	header.Set("X-Should-Retry", "false")
	header.Set("Stripe-Should-Retry", "false")
}
