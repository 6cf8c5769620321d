// Package media reads what a header says about its body, and undoes that body's compression.
package media

import (
	"net/http"
	"strings"
)

// HasType reports whether the Content-Type starts with a prefix, in any letter case.
func HasType(header http.Header, prefix string) bool {
	value := header.Get("Content-Type")
	return len(value) >= len(prefix) && strings.EqualFold(value[:len(prefix)], prefix)
}

// IsEventStream reports server-sent events.
func IsEventStream(header http.Header) bool { return HasType(header, "text/event-stream") }

// Encoding is the Content-Encoding in lower case, or empty for a body that is not compressed.
func Encoding(header http.Header) string {
	encoding := strings.ToLower(strings.TrimSpace(strings.Join(header["Content-Encoding"], ",")))
	if encoding == "identity" {
		return ""
	}
	return encoding
}
