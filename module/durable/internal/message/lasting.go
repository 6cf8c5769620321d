package message

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

// Lasting is an option that each attempt fills in, with the values that its placeholders had when the request was accepted.
// Only {env.*} and {file.*} are those of the attempt's own time, since they belong to the configuration.
type Lasting struct {
	text string
	// ofRequest has a template for each of the other placeholders, by its name.
	ofRequest map[string]*Template
}

// NewLasting takes the option's name and value.
func NewLasting(option, text string, logger *zap.Logger) *Lasting {
	l := &Lasting{text: text, ofRequest: map[string]*Template{}}
	for _, name := range slices.DeleteFunc(settings.Placeholders(text), isOfConfiguration) {
		l.ofRequest[name] = NewTemplate(option, "{"+name+"}", logger)
	}
	return l
}

func isOfConfiguration(name string) bool {
	return strings.HasPrefix(name, "env.") || strings.HasPrefix(name, "file.")
}

// Fixed returns its value if no request has a say in that.
func (l *Lasting) Fixed() (text string, fixed bool) {
	if len(l.ofRequest) > 0 {
		return "", false
	}
	return l.Fill(nil, nil), true
}

// Capture adds the values of its placeholders to those that are stored with r.
func (l *Lasting) Capture(r *http.Request, into map[string]string) {
	for name, template := range l.ofRequest {
		into[name], _ = template.Fill(r)
	}
}

// Fill asks r, unless that is nil, for a value that was not captured.
func (l *Lasting) Fill(r *http.Request, captured map[string]string) string {
	text, _ := caddy.NewReplacer().ReplaceFunc(l.text, func(name string, ofConfiguration any) (any, error) {
		template := l.ofRequest[name]
		if template == nil {
			return ofConfiguration, nil
		}
		value, known := captured[name]
		if !known && r != nil {
			value, _ = template.Fill(r)
		}
		return value, nil
	})
	return trimAsSaved(text)
}

// trimAsSaved takes off what an editor or a shell may have put around a value.
func trimAsSaved(text string) string { return strings.Trim(text, " \t\r\n\ufeff") }

// FixedSecret is for a secret that a request must have no say in. Its error does not quote it.
func FixedSecret(text string) (string, error) {
	secret, fixed := NewLasting("", text, zap.NewNop()).Fixed()
	if !fixed {
		return "", errors.New("only {env.*} and {file.*} can stand in it; put one that has braces of its own in either")
	}
	return secret, nil
}
