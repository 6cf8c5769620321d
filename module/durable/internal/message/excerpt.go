package message

import (
	"bytes"
	"io"

	"github.com/caddy-retry/caddy-retry/internal/media"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/internal/store"
)

// excerptSize is how much of an answer's body operators see.
const excerptSize = 4 << 10

// Excerpt is a response's status and the start of its body, decoded if that can be done. It has none of its headers.
func Excerpt(response *store.Response) *store.Response {
	var body io.Reader = replay.Open(response.Content)
	if decoded, err := media.Decode(replay.Open(response.Content), media.Encoding(response.Header), excerptSize+1); err == nil {
		defer decoded.Close()
		body = decoded
	}
	start, err := io.ReadAll(io.LimitReader(body, excerptSize+1))
	return &store.Response{
		Status: response.Status, Content: bytes.NewReader(start[:min(len(start), excerptSize)]),
		Truncated: response.Truncated || err != nil || len(start) > excerptSize,
	}
}
