package durable

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"io"
	"math"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"

	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/internal/store"
)

// These bound the time and the memory that a form can take. One that is past them is compared by its bytes.
const (
	maxParts      = 10_000
	maxPartHeader = 64 << 10
)

// hashForm hashes all of a multipart body and of its type except the boundary. It is false for any other body.
//
// mime/multipart only says whether the body is well formed. What it returns is not hashed, because it drops things
// that another parser may act on: the text around the parts, and the order and spelling of their headers.
func hashForm(header http.Header, body replay.Content) (hash string, ok bool) {
	mediaType, boundary := splitMultipartType(header)
	if boundary == "" {
		return "", false
	}
	parts, ok := countParts(body, boundary)
	if !ok {
		return "", false
	}
	between, ok := hashBetween(body, []byte("--"+boundary), parts+1)
	if !ok {
		return "", false
	}
	return store.Hash(mediaType, between), true
}

// splitMultipartType gives the Content-Type without its boundary. The boundary is empty unless every parser would find the same.
func splitMultipartType(header http.Header) (mediaType, boundary string) {
	values := header["Content-Type"]
	if len(values) != 1 || strings.Contains(values[0], "*") { // A star marks a parameter of RFC 2231, which few parsers decode.
		return "", ""
	}
	mediaType, parameters, err := mime.ParseMediaType(values[0])
	if err != nil || !strings.HasPrefix(mediaType, "multipart/") {
		return "", ""
	}
	boundary = parameters["boundary"]
	delete(parameters, "boundary")
	return mime.FormatMediaType(mediaType, parameters), boundary
}

func countParts(body replay.Content, boundary string) (parts int, ok bool) {
	source := &io.LimitedReader{R: replay.Open(body)}
	form := multipart.NewReader(source, boundary)
	for ; parts <= maxParts; parts++ {
		source.N = maxPartHeader
		part, err := form.NextRawPart()
		if err != nil {
			return parts, err == io.EOF
		}
		source.N = math.MaxInt64
		if _, err := io.Copy(io.Discard, part); err != nil {
			return 0, false
		}
	}
	return 0, false
}

// hashBetween hashes each stretch of a body before, between and after its delimiters. It is false unless there are
// just as many of those as expected, and the last one closes the form. One more would stand where parsers disagree on it.
func hashBetween(body replay.Content, delimiter []byte, expected int) (hash string, ok bool) {
	pieces := bufio.NewScanner(replay.Open(body))
	pieces.Split(splitAround(delimiter))
	all, stretch := sha256.New(), sha256.New()
	var found int
	var offset, afterLast int64
	for found <= expected && pieces.Scan() {
		piece := pieces.Bytes()
		offset += int64(len(piece))
		if !bytes.Equal(piece, delimiter) {
			stretch.Write(piece)
			continue
		}
		all.Write(stretch.Sum(nil))
		stretch.Reset()
		found, afterLast = found+1, offset
	}
	closing := make([]byte, len("--"))
	_, _ = body.ReadAt(closing, afterLast)
	all.Write(stretch.Sum(nil))
	return string(all.Sum(nil)), pieces.Err() == nil && found == expected && string(closing) == "--"
}

// splitAround yields all of its input, in pieces that either are the delimiter or have no part of one.
func splitAround(delimiter []byte) bufio.SplitFunc {
	return func(data []byte, atEOF bool) (int, []byte, error) {
		n := bytes.Index(data, delimiter)
		switch {
		case n == 0:
			n = len(delimiter)
		case n < 0 && atEOF:
			n = len(data)
		case n < 0:
			n = len(data) - len(delimiter) + 1 // The rest may be the start of one.
		}
		if n <= 0 {
			return 0, nil, nil
		}
		return n, data[:n], nil
	}
}
