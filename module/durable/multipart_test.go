package durable

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// In these texts @ stands for the boundary.
const (
	formType   = "multipart/form-data; boundary=@"
	amountPart = "--@\r\nContent-Disposition: form-data; name=amount\r\n\r\n10\r\n"
	filePart   = "--@\r\nContent-Disposition: form-data; name=f; filename=a\r\nContent-Type: text/plain\r\n\r\na=3D\r\n"
	formEnd    = "--@--\r\n"
	wholeForm  = amountPart + filePart + formEnd
)

func hashWith(boundary, body string, contentType ...string) (string, bool) {
	header := http.Header{}
	for _, value := range contentType {
		header.Add("Content-Type", strings.ReplaceAll(value, "@", boundary))
	}
	return hashForm(header, strings.NewReader(strings.ReplaceAll(body, "@", boundary)))
}

func TestOnlyItsBoundaryIsNoPartOfAForm(t *testing.T) {
	changed := func(from, to string) string { return strings.Replace(wholeForm, from, to, 1) }
	seen := map[string]string{}
	check := func(contentType, body string) {
		name := fmt.Sprintf("%s %.300q", contentType, body)
		hash, ok := hashWith("first", body, contentType)
		again, _ := hashWith("the-second", body, strings.Replace(contentType, "@", `"@"`, 1))
		assert.True(t, ok, name)
		assert.Equal(t, hash, again, name)
		assert.NotContains(t, seen, hash, name)
		seen[hash] = name
	}
	for _, body := range []string{
		wholeForm, formEnd, amountPart + formEnd, filePart + amountPart + formEnd, amountPart + wholeForm,
		"preamble\r\n" + wholeForm, wholeForm + "epilogue", strings.ReplaceAll(wholeForm, "\r\n", "\n"),
		changed("10", "11"), changed("amount", "refund"), changed("filename=a", "filename=b/a"), changed("text/plain", "text/html"),
		changed("Content-Type", "content-type"), changed("10\r\n--@", "10\r\n"),
		changed("plain\r\n\r\na=3D", "plain\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\na=3D"),
		changed("plain\r\n\r\na=3D", "plain\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\na=3d"),
		changed("10", strings.Repeat("1", 1<<20)), changed("10", strings.Repeat("1", 1<<20)+"0"),
		strings.Repeat(amountPart, maxParts) + formEnd,
	} {
		check(formType, body)
	}
	for size := 4000; size < 4100; size++ { // A delimiter comes to lie across two reads.
		check(formType, changed("10", strings.Repeat("1", size)))
	}
	check("multipart/mixed; boundary=@", wholeForm)
	check(formType+"; charset=latin1", wholeForm)
}

func TestWhatIsNotClearlyAFormHasNoHashAsOne(t *testing.T) {
	for name, body := range map[string]string{
		"empty": "", "no parts": "amount=10", "no end": amountPart, "cut after a delimiter": amountPart + "--@\r\n",
		"a bad header":              "--@\r\nno colon\r\n\r\n10\r\n" + formEnd,
		"a delimiter in a line":     strings.Replace(wholeForm, "10", "1--@0", 1),
		"a part after the end":      wholeForm + wholeForm,
		"too many parts":            strings.Repeat(amountPart, maxParts+1) + formEnd,
		"a header that is too long": strings.Replace(wholeForm, "amount", strings.Repeat("a", 2*maxPartHeader), 1),
	} {
		_, ok := hashWith("first", body, formType)
		assert.False(t, ok, name)
	}
	for _, types := range [][]string{
		nil, {"text/plain; boundary=@"}, {"multipart/form-data"}, {formType, "text/plain"}, {formType + "; boundary=other"},
		{"multipart/form-data; boundary=other; boundary*=utf-8''@"},
	} {
		_, ok := hashWith("first", wholeForm, types...)
		assert.False(t, ok, types)
	}
}

func TestALargeFormIsNotLoaded(t *testing.T) {
	body := strings.NewReader("--b\r\n\r\n" + strings.Repeat("x", 32<<20) + "\r\n--b--")
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, ok := hashForm(http.Header{"Content-Type": {"multipart/form-data; boundary=b"}}, body)
	runtime.ReadMemStats(&after)
	assert.True(t, ok)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}
