package operate

import (
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

// MaxSettledBody is the size of the largest answer that an operator can give a key.
const MaxSettledBody = 1 << 20

// Settlement is the answer that an operator gives a key.
type Settlement struct {
	Status  int                     `json:"status"`
	Headers map[string]HeaderValues `json:"headers,omitempty"`
	Body    string                  `json:"body,omitempty"`
}

// HeaderValues are those of one header.
type HeaderValues []string

// UnmarshalJSON lets one value stand for a list.
func (v *HeaderValues) UnmarshalJSON(data []byte) error {
	var one string
	if json.Unmarshal(data, &one) == nil {
		*v = HeaderValues{one}
	} else if json.Unmarshal(data, (*[]string)(v)) != nil {
		return errors.New("headers: want a text, or a list of texts, for each name")
	}
	return nil
}

// AddHeaders reads lines of the form "Name: value", and passes over empty ones.
func (s *Settlement) AddHeaders(lines string) error {
	s.Headers = map[string]HeaderValues{}
	for line := range strings.Lines(lines) {
		name, value, found := strings.Cut(strings.TrimSpace(line), ":")
		if found {
			s.Headers[name] = append(s.Headers[name], strings.TrimSpace(value))
		} else if name != "" {
			return Mistake("headers: a line has no colon; want one such as Location: /charges/7")
		}
	}
	return nil
}

// response quotes no header's value in an error, since that may be a credential.
func (s Settlement) response() (*store.Response, error) {
	switch {
	case s.Status < http.StatusOK || s.Status > 599:
		return nil, notAccepted("status", strconv.Itoa(s.Status), "the status of the answer, from 200 to 599")
	case len(s.Body) > MaxSettledBody:
		return nil, refuse(http.StatusRequestEntityTooLarge, "body: it is larger than 1 MiB")
	case s.Body != "" && (s.Status == http.StatusNoContent || s.Status == http.StatusNotModified):
		return nil, Mistake("body: an answer with the status %d has none", s.Status)
	}
	header := http.Header{}
	for _, name := range slices.Sorted(maps.Keys(s.Headers)) {
		canonical := http.CanonicalHeaderKey(name)
		switch {
		case !httpguts.ValidHeaderFieldName(name):
			return nil, notAccepted("headers", name, "a header name, such as Content-Type")
		case settings.IsOfOneConnection(canonical), canonical == "Content-Encoding", canonical == "Set-Cookie":
			return nil, Mistake("headers: %s cannot be part of a stored answer; leave it out", canonical)
		case slices.ContainsFunc(s.Headers[name], func(value string) bool { return !httpguts.ValidHeaderFieldValue(value) }):
			return nil, Mistake("headers: the value of %s has a line end or another control character", canonical)
		}
		header[canonical] = append(header[canonical], s.Headers[name]...)
	}
	if header["Content-Type"] == nil && s.Body != "" { // Left to itself, net/http might take the body for a page.
		header.Set("Content-Type", message.TypeOfText(s.Body))
	}
	return &store.Response{Status: s.Status, Header: header, Content: strings.NewReader(s.Body)}, nil
}
