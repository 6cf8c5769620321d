package message

import (
	"net/http"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/module/internal/replacers"
)

// Fill replaces the placeholders in a template. The result is empty if all of them are.
func Fill(r *http.Request, template string) string {
	text, _ := fill(r, template)
	return text
}

// fill also names a placeholder that Caddy does not know, if there is one.
func fill(r *http.Request, template string) (text, unknown string) {
	empty := true
	replacer := replacers.From(r.Context())
	text, _ = replacer.ReplaceFunc(template, func(name string, value any) (any, error) {
		if value == nil && name != userID { // which exists only for a request that has a user
			if _, known := replacer.Get(name); !known {
				unknown = name
			}
		}
		empty = empty && caddy.ToString(value) == ""
		return value, nil
	})
	if empty {
		return "", unknown
	}
	return text, unknown
}

// Template is an option with placeholders. Handlers define those as they run, so only a request can show a mistyped one.
type Template struct {
	option, text string
	logger       *zap.Logger
	complaint    sync.Once
}

// NewTemplate takes the option's name and value.
func NewTemplate(option, text string, logger *zap.Logger) *Template {
	return &Template{option: option, text: text, logger: logger}
}

// NewTemplates is NewTemplate for an option with several values.
func NewTemplates(option string, texts []string, logger *zap.Logger) (all []*Template) {
	for _, text := range texts {
		all = append(all, NewTemplate(option, text, logger))
	}
	return all
}

// Fill is [Fill], and says whether Caddy knew every placeholder. The first time that it does not, that is logged.
func (t *Template) Fill(r *http.Request) (text string, known bool) {
	text, unknown := fill(r, t.text)
	if unknown != "" {
		t.complaint.Do(func() {
			t.logger.Error("unknown placeholder, taken as empty", zap.String("option", t.option), zap.String("placeholder", "{"+unknown+"}"))
		})
	}
	return text, unknown == ""
}
