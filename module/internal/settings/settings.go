// Package settings is the configuration of retry_store, retry_queue, retry_dedupe, retry_console and retry_fallback, as JSON
// and the Caddyfile share it. It links no database, so that the lean build can still explain a queue.
package settings

import (
	"cmp"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"golang.org/x/net/http/httpguts"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/module/config"
)

// Limits bound what is stored of one request.
type Limits struct {
	// A larger request body gets 413. Default: 10MiB.
	MaxBody config.Number `json:"max_body,omitempty"`
	// The most that is stored of a response body. Default: 1MiB.
	MaxResponse config.Number `json:"max_response,omitempty"`
}

func (l Limits) compile(check *option.Checker) (body, response int64) {
	size := func(name string, text config.Number, otherwise int64) int64 {
		n := check.Size(name, string(text), option.OrZero)
		if n > 512<<20 { // both databases end at 1 GB
			check.Refuse(name, string(text), "at most 512MiB")
		}
		return max(0, cmp.Or(n, otherwise))
	}
	return size("max_body", l.MaxBody, 10<<20), size("max_response", l.MaxResponse, 1<<20)
}

// CheckName says whether a name can stand in an admin route, a label and a terminal.
func CheckName(name string) error {
	unfit := func(r rune) bool { return r == '/' || !unicode.IsPrint(r) }
	if strings.Trim(name, ".") == "" || len(name) > 100 || !utf8.ValidString(name) || strings.ContainsFunc(name, unfit) {
		return errors.New("want up to 100 bytes of printable text without a slash, such as orders")
	}
	return nil
}

func checkHeaderName(check *option.Checker, name, text, example string) {
	if !httpguts.ValidHeaderFieldName(text) {
		check.Refuse(name, text, "a header name, such as "+example)
	}
}

func count(check *option.Checker, name string, text config.Number, otherwise, most int64) int64 {
	if text == "" {
		return otherwise
	}
	n, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil || n < 1 || n > most {
		check.Refuse(name, string(text), "a whole number from 1 to "+strconv.FormatInt(most, 10))
	}
	return n
}

var placeholder = regexp.MustCompile(`\{[^{}\s]+\}`)

// Placeholders lists the names of those in a text.
func Placeholders(text string) (names []string) {
	for _, found := range placeholder.FindAllString(text, -1) {
		names = append(names, strings.Trim(found, "{}"))
	}
	return names
}

// template checks and spells out text that must have a placeholder.
func template(check *option.Checker, name, text string) string {
	if !placeholder.MatchString(text) {
		check.Refuse(name, text, "a placeholder, such as {header.X-Customer}")
	}
	return spellOut(text)
}

// spellOut replaces the Caddyfile's short placeholders, which in JSON would always be empty.
func spellOut(text string) string {
	segment := caddyfile.Segment{{Text: text}}
	httpcaddyfile.NewShorthandReplacer().ApplyToSegment(&segment)
	return segment[0].Text
}
