// Package excerpt reads the start of a response body for rules to look at, in bounded memory.
package excerpt

import (
	"encoding/json"
	"io"
	"net/http"
	"reflect"
	"strings"

	"github.com/fxamacker/cbor/v2"

	"github.com/caddy-retry/caddy-retry/internal/media"
)

// Excerpt is the decoded start of a body, or one event.
type Excerpt struct {
	Text string
	Data string // the payload of an event, CBOR written as JSON, or else Text
}

// Read takes at most limit bytes from body, and keeps at most limit after decoding. Of an event stream
// it gives the first event. It keeps what it has at an error, and nothing if it does not know the encoding.
func Read(body io.Reader, header http.Header, limit int64) Excerpt {
	decoded, err := media.Decode(io.LimitReader(body, limit), media.Encoding(header), limit)
	if err != nil {
		return Excerpt{}
	}
	defer decoded.Close()
	if media.IsEventStream(header) {
		event, _ := newEventReader(io.LimitReader(decoded, limit)).next()
		return event
	}
	text, _ := io.ReadAll(io.LimitReader(decoded, limit))
	whole := string(text)
	if strings.Contains(mediaType(header), "cbor") {
		return Excerpt{whole, cborAsJSON(text)}
	}
	return Excerpt{whole, whole}
}

func mediaType(header http.Header) string {
	name, _, _ := strings.Cut(header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(name))
}

// cborAsJSON gives nothing for a document that is cut off, or that JSON cannot express.
func cborAsJSON(data []byte) string {
	var document any
	if cborDecoder.Unmarshal(data, &document) != nil {
		return ""
	}
	text, _ := json.Marshal(document)
	return string(text)
}

var cborDecoder, _ = cbor.DecOptions{DefaultMapType: reflect.TypeFor[map[string]any]()}.DecMode() // the options are valid
