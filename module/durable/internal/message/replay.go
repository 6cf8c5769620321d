package message

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/encode"

	"github.com/caddy-retry/caddy-retry/internal/media"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/internal/store"
)

const truncatedHeader = "Retry-Response-Truncated"

// MarkBroken notes that the upstream broke a response off. Its replay then breaks off too, and cannot pass for a whole one.
func MarkBroken(response *store.Response) {
	response.Truncated = true
	response.Header.Set(truncatedHeader, "true")
}

// DropCookies fits a response for a client that may not be the one to which the upstream gave a session.
func DropCookies(response *store.Response) {
	response.Header.Del("Set-Cookie")
	response.Trailer.Del("Set-Cookie")
}

// TypeOfText is the Content-Type of a body that an operator has written.
func TypeOfText(body string) string {
	if json.Valid([]byte(body)) {
		return "application/json"
	}
	return "text/plain; charset=utf-8"
}

// Replay writes a stored response. If it is in an encoding that r does not accept, it is decoded on the way.
func Replay(w http.ResponseWriter, r *http.Request, stored *store.Response) error {
	header, broken := w.Header(), stored.Truncated && stored.Header[truncatedHeader] != nil
	for name, values := range stored.Header {
		if slices.Contains(stored.Appended, name) {
			values = slices.Concat(header[name], values)
		}
		header[name] = values
	}
	header.Del("Content-Length")
	header.Del("Trailer")
	content := replay.Open(stored.Content)
	var body io.Reader = content
	if decoded := decoderFor(r, stored); decoded != nil {
		defer decoded.Close()
		body = decoded
		for _, name := range []string{"Content-Encoding", "Etag", "Content-Digest", "Repr-Digest", "Content-Md5"} {
			header.Del(name) // they describe the encoded bytes
		}
	} else if len(stored.Trailer) == 0 && content.Size() > 0 && !broken {
		header.Set("Content-Length", strconv.FormatInt(content.Size(), 10))
	}
	for name := range stored.Trailer {
		header.Add("Trailer", name)
	}
	if stored.Truncated {
		header.Set(truncatedHeader, "true")
	}
	w.WriteHeader(stored.Status)
	if _, err := io.Copy(w, body); broken || err != nil && (!stored.Truncated || body == content) {
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler) // so that a client that is still there does not take it for whole
	}
	maps.Copy(header, stored.Trailer)
	return nil
}

// decoderFor is nil if the body should, or can only, go as it is.
func decoderFor(r *http.Request, stored *store.Response) io.ReadCloser {
	encoding := media.Encoding(stored.Header)
	content := replay.Open(stored.Content)
	if encoding == "" || content.Size() == 0 || slices.Contains(encode.AcceptedEncodings(r, nil), encoding) {
		return nil
	}
	decoder, err := media.Decode(content, encoding, media.Whole)
	if err != nil {
		return nil
	}
	return decoder
}
