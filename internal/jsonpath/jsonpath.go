// Package jsonpath finds a value in a body, in the same way for a rule's json() and for the placeholder retry.json.
package jsonpath

import (
	"strings"

	"github.com/tidwall/gjson"
)

// Get returns the value at a GJSON path as text. It is empty if there is none, or the document is no object or array.
func Get(document, path string) string {
	// gjson would search any text for its first brace.
	document = strings.TrimLeft(document, " \t\r\n\ufeff")
	if !strings.HasPrefix(document, "{") && !strings.HasPrefix(document, "[") {
		return ""
	}
	return gjson.Get(document, path).String()
}
