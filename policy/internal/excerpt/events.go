package excerpt

import (
	"bufio"
	"io"
	"iter"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/media"
)

// Events yields each event of a stream as soon as it is whole, within limit bytes before and after decoding.
// One that an error or the limit cuts off is left out. A last one may lack its blank line.
func Events(body io.Reader, header http.Header, limit int64) iter.Seq[Excerpt] {
	return func(yield func(Excerpt) bool) {
		raw := &io.LimitedReader{R: body, N: limit}
		decoded, err := media.Decode(raw, media.Encoding(header), limit)
		if err != nil {
			return
		}
		defer decoded.Close()
		text := &io.LimitedReader{R: decoded, N: limit}
		for events := newEventReader(text); ; {
			event, err := events.next()
			whole := err == nil || err == io.EOF && raw.N > 0 && text.N > 0
			if !whole || !yield(event) || err != nil {
				return
			}
		}
	}
}

// eventReader ends a line as soon as its CR has come. The readers in libraries wait to learn whether
// an LF follows, which would hold back an event until the next one begins.
type eventReader struct {
	stream  *bufio.Reader
	afterCR bool
}

func newEventReader(stream io.Reader) *eventReader {
	return &eventReader{stream: bufio.NewReaderSize(stream, 1<<10)}
}

// next reads up to the blank line that ends an event, and at an error gives what it has.
// Comments, and blocks that only set an id or a retry time, are not events.
func (r *eventReader) next() (event Excerpt, err error) {
	var lines, data []string
	named := false
	for err == nil {
		var line string
		line, err = r.line()
		if line == "" && (named || data != nil || isBareError(lines)) {
			break
		}
		field, value, _ := strings.Cut(line, ":")
		switch {
		case line == "":
			lines = nil
			continue
		case field == "":
			continue
		case field == "data":
			data = append(data, strings.TrimPrefix(value, " "))
		case field == "event":
			named = true
		}
		lines = append(lines, line)
	}
	if data == nil && isBareError(lines) {
		data = lines
	}
	return Excerpt{strings.Join(lines, "\n"), strings.Join(data, "\n")}, err
}

// isBareError reports a JSON error that stands in a stream without "data:" before it, as Gemini's can.
func isBareError(lines []string) bool {
	if len(lines) == 0 || !strings.HasPrefix(lines[0], "{") {
		return false
	}
	return gjson.Get(strings.Join(lines, "\n"), "@valid.error").IsObject()
}

func (r *eventReader) line() (string, error) {
	var line strings.Builder
	for {
		b, err := r.stream.ReadByte()
		secondHalf := r.afterCR && b == '\n'
		r.afterCR = b == '\r'
		switch {
		case secondHalf:
		case err != nil || b == '\r' || b == '\n':
			return strings.TrimPrefix(line.String(), "\ufeff"), err
		default:
			line.WriteByte(b)
		}
	}
}
