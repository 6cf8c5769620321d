package resume

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-retry/caddy-retry/transport/internal/lookahead"
)

// version identifies the representation that a download delivers, and which bytes of it.
// It copies what it needs, since the caller may change the response's header.
type version struct {
	etag, modified, date, encoding string

	first, end int64 // end is the offset after the last byte, or -1 if unknown
	total      int64 // or -1
}

// read reports whether res is of a kind that can be resumed. Dates are not parsed until it breaks.
func (v *version) read(res *http.Response) bool {
	v.etag, v.modified = single(res.Header, "Etag"), single(res.Header, "Last-Modified")
	if v.etag == "" && (v.modified == "" || len(res.Header["Etag"]) > 0) ||
		res.Body == http.NoBody || res.Uncompressed || len(res.Trailer) > 0 || lookahead.IsStream(res.Header) {
		return false
	}
	v.date, v.encoding = single(res.Header, "Date"), encodingOf(res)
	switch res.StatusCode {
	case http.StatusOK:
		v.total = lengthOf(res)
		v.end = v.total
		return true
	case http.StatusPartialContent:
		var ok bool
		v.first, v.end, v.total, ok = contentRange(res)
		return ok
	}
	return false
}

// validator returns the value for If-Range, if it is strong (RFC 9110, sections 8.8.2.2 and 13.1.5).
func (v *version) validator() (value string, strong bool) {
	if v.etag != "" {
		return v.etag, len(v.etag) >= 2 && strings.HasPrefix(v.etag, `"`) && strings.HasSuffix(v.etag, `"`)
	}
	modified, err1 := http.ParseTime(v.modified)
	date, err2 := http.ParseTime(v.date)
	return v.modified, err1 == nil && err2 == nil && date.Sub(modified) >= time.Second
}

var conditions = []string{"If-None-Match", "If-Modified-Since", "If-Match", "If-Unmodified-Since"}

// rangeHeader returns a copy of header that asks for the rest, from the offset next.
func (v *version) rangeHeader(header http.Header, next int64, validator string) http.Header {
	header = header.Clone()
	if header == nil {
		header = http.Header{}
	}
	for _, answered := range conditions {
		delete(header, answered)
	}
	bytes := "bytes=" + strconv.FormatInt(next, 10) + "-"
	if v.end != v.total {
		bytes += strconv.FormatInt(v.end-1, 10)
	}
	header.Set("Range", bytes)
	header.Set("If-Range", validator)
	return header
}

// continuedBy reports whether res has more of this very version from the offset next, once skip bytes are dropped.
// Unless it answers a rangeHeader, it answers the first request over again.
func (v *version) continuedBy(res *http.Response, next int64, ranged bool) (skip int64, ok bool) {
	if res.Uncompressed || len(res.Trailer) > 0 || !v.describes(res, ranged) {
		return 0, false
	}
	var total int64
	switch res.StatusCode {
	case http.StatusOK:
		skip, total = next, lengthOf(res)
		ok = (!v.unproven(res, ranged) || v.first == 0) && // then the bytes themselves are compared
			(v.encoding == "" || min(total, v.total) >= 0) // compressing anew may give other bytes
	case http.StatusPartialContent:
		var first, end int64
		first, end, total, ok = contentRange(res)
		skip = next - first
		// If nobody has stated the length, a part could end anywhere and look complete.
		ok = ok && (ranged && first == next || !ranged && first == v.first) && (total >= 0 || v.end >= 0 && end <= v.end)
	}
	if !ok || total >= 0 && (v.total >= 0 && total != v.total || total < max(next, v.end)) {
		return 0, false
	}
	if v.end < 0 {
		v.end, v.total = total, total
	}
	return skip, true
}

// describes reports whether res has the validator and the encoding of this version. A 206 to If-Range
// need repeat neither Last-Modified nor Content-Encoding (RFC 9110, section 15.3.7).
func (v *version) describes(res *http.Response, ranged bool) bool {
	abridged := ranged && res.StatusCode == http.StatusPartialContent
	if encoding := encodingOf(res); encoding != v.encoding {
		// Only the length tells such a part from one that a server which compresses on the fly left plain.
		if _, _, total, _ := contentRange(res); !abridged || encoding != "" || v.total < 0 || total != v.total {
			return false
		}
	}
	return single(res.Header, "Etag") == v.etag &&
		(v.etag != "" || single(res.Header, "Last-Modified") == v.modified || ranged && len(res.Header["Last-Modified"]) == 0)
}

// unproven reports a 200 to If-Range with a date, which may mean "changed" as well as "no ranges here".
func (v *version) unproven(res *http.Response, ranged bool) bool {
	return v.etag == "" && ranged && res.StatusCode == http.StatusOK
}

// contentRange reads "bytes first-last/total", where total may be "*". An encoded part must state a length
// that fits: a server that compresses on the fly does so after it has cut out the range.
func contentRange(res *http.Response) (first, end, total int64, ok bool) {
	text, inBytes := strings.CutPrefix(strings.ToLower(single(res.Header, "Content-Range")), "bytes ")
	span, totalText, _ := strings.Cut(text, "/")
	firstText, lastText, _ := strings.Cut(span, "-")
	first, end, total = offset(firstText), offset(lastText)+1, offset(totalText)
	length := lengthOf(res)
	return first, end, total, inBytes && 0 <= first && first < end &&
		(totalText == "*" || end <= total) && (length < 0 && encodingOf(res) == "" || length == end-first)
}

// offset reads a decimal, and anything else as -1.
func offset(text string) int64 {
	n, err := strconv.ParseUint(text, 10, 62)
	if err != nil {
		return -1
	}
	return int64(n)
}

// lengthOf is -1 if unknown, which FastCGI reports as 0.
func lengthOf(res *http.Response) int64 {
	if res.ContentLength == 0 && res.Body != http.NoBody {
		return offset(single(res.Header, "Content-Length"))
	}
	return res.ContentLength
}

func encodingOf(res *http.Response) string { return strings.Join(res.Header["Content-Encoding"], ",") }

// single returns the value of a header, in canonical spelling, that stands exactly once.
func single(header http.Header, name string) string {
	if values := header[name]; len(values) == 1 {
		return values[0]
	}
	return ""
}
