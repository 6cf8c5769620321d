package outcome

import "net/http"

// Response is a recorded answer. The names of its fields are part of the stored format.
type Response struct {
	Status          int
	Header, Trailer http.Header
	Body            []byte
	Truncated       bool // Body is only the start of what was sent
	// Appended names the headers whose values were added to those that an outer handler had set.
	Appended []string
}
