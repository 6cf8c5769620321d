package outcome

import (
	"net/http"

	"github.com/caddy-retry/caddy-retry/internal/replay"
)

// Response is a recorded answer. The names of its fields are part of the stored format.
type Response struct {
	Status          int
	Header, Trailer http.Header
	Content         replay.Content
	Body            []byte // only in the stored form, in place of Content
	Truncated       bool   // the body is only the start of what was sent
	// Appended names the headers whose values were added to those that an outer handler had set.
	Appended []string
}

// Bodies is for the store.
func (r *Response) Bodies() (inline *[]byte, content *replay.Content) { return &r.Body, &r.Content }
