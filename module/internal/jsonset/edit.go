// Package jsonset gives members of a JSON document new values, and leaves every other byte as it was.
package jsonset

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Edit is one path and its value.
type Edit struct {
	path  []string
	value string // JSON
}

var (
	// The characters that are left out mean something in the paths that rules use.
	pathSyntax    = regexp.MustCompile(`^` + stepPattern + `(\.` + stepPattern + `)*$`)
	stepSyntax    = regexp.MustCompile(stepPattern)
	escaped       = regexp.MustCompile(`\\(.)`)
	stringLiteral = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
)

const stepPattern = `(?:[^.\\*?#|@$\[\]{}()\s]|\\.)+`

// Compile reads a path of keys and array positions, and a value that is JSON or else text.
func Compile(path, value string) (Edit, error) {
	if !pathSyntax.MatchString(path) {
		return Edit{}, fmt.Errorf(`%q is not a JSON path; want keys and array positions joined by dots, `+
			`such as messages.0.role, with \ before a space or any of . * ? # | @ $ [ ] { } ( ) in a key`, path)
	}
	e := Edit{path: stepSyntax.FindAllString(path, -1), value: strings.TrimSpace(value)}
	for i, step := range e.path {
		e.path[i] = escaped.ReplaceAllString(step, "$1")
	}
	if !json.Valid([]byte(value)) {
		e.value = quote(value)
	}
	return e, nil
}

func quote(text string) string {
	var literal strings.Builder
	encoder := json.NewEncoder(&literal)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return strings.TrimSuffix(literal.String(), "\n")
}

// expanded replaces placeholders only inside strings, so that no value of theirs can become syntax.
func (e Edit) expanded(expand func(string) string) string {
	return stringLiteral.ReplaceAllStringFunc(e.value, func(literal string) string {
		var text string
		if !strings.Contains(literal, "{") || json.Unmarshal([]byte(literal), &text) != nil {
			return literal
		}
		return quote(expand(text))
	})
}

// ErrNotJSON is for a document that is not JSON at all. No error quotes the document.
var ErrNotJSON = errors.New("the request body is not JSON")

// Apply returns the changes that the edits make to document, each to the result of those before it.
func Apply(document []byte, edits []Edit, expand func(string) string) ([]Splice, error) {
	if !json.Valid(document) { // this also bounds the depth
		return nil, ErrNotJSON
	}
	text, splices := string(document), make([]Splice, len(edits))
	for i, e := range edits {
		s, err := locate(text, e.path, e.expanded(expand))
		if err != nil {
			return nil, fmt.Errorf("%s cannot be set in the request body: %w", strings.Join(e.path, "."), err)
		}
		splices[i] = s
		if i+1 < len(edits) {
			text = text[:s.at] + s.insert + text[s.at+s.remove:]
		}
	}
	return splices, nil
}
