package lookahead

import (
	"net/http"

	"github.com/dunglas/httpsfv"

	"github.com/caddy-retry/caddy-retry/internal/media"
)

// IsStream reports a response whose parts are of use as they arrive.
func IsStream(header http.Header) bool {
	return media.IsEventStream(header) || media.HasType(header, "application/grpc") || IsIncremental(header)
}

// IsIncremental reports a message that asks intermediaries to hold none of it back.
func IsIncremental(header http.Header) bool {
	values := header["Incremental"]
	if len(values) == 0 {
		return false
	}
	item, err := httpsfv.UnmarshalItem(values)
	return err == nil && item.Value == true
}
