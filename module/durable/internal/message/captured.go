package message

import (
	"errors"
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

// CapturedTemplate is an option that each attempt fills in, with the values that its placeholders had when the request was accepted.
// {env.*} and {file.*} belong to the configuration. They are read when that is loaded, so a file that is being replaced fails no attempt.
type CapturedTemplate struct {
	text string
	// Each placeholder is in one of these, by its name.
	ofConfiguration map[string]string
	ofRequest       map[string]*Template
}

// NewCapturedTemplate takes the option's name and value.
func NewCapturedTemplate(option, text string, logger *zap.Logger) *CapturedTemplate {
	c := &CapturedTemplate{text, map[string]string{}, map[string]*Template{}}
	for _, name := range settings.Placeholders(text) {
		if strings.HasPrefix(name, "env.") || strings.HasPrefix(name, "file.") {
			c.ofConfiguration[name], _ = settings.ValueOf(name)
		} else {
			c.ofRequest[name] = NewTemplate(option, "{"+name+"}", logger)
		}
	}
	return c
}

// Fixed returns its value if no request has a say in that.
func (c *CapturedTemplate) Fixed() (text string, fixed bool) {
	if len(c.ofRequest) > 0 {
		return "", false
	}
	return c.Fill(nil, nil), true
}

// Capture adds the values of its placeholders to those that are stored with r.
func (c *CapturedTemplate) Capture(r *http.Request, into map[string]string) {
	for name, template := range c.ofRequest {
		into[name], _ = template.Fill(r)
	}
}

// Fill asks r, unless that is nil, for a value that was not captured.
func (c *CapturedTemplate) Fill(r *http.Request, captured map[string]string) string {
	text, _ := caddy.NewEmptyReplacer().ReplaceFunc(c.text, func(name string, _ any) (any, error) {
		template := c.ofRequest[name]
		if template == nil {
			return c.ofConfiguration[name], nil
		}
		value, known := captured[name]
		if !known && r != nil {
			value, _ = template.Fill(r)
		}
		return value, nil
	})
	return text
}

// FixedSecret is for a secret that a request must have no say in. Its error does not quote it.
func FixedSecret(text string) (string, error) {
	secret, fixed := NewCapturedTemplate("", text, zap.NewNop()).Fixed()
	if !fixed {
		return "", errors.New("only {env.*} and {file.*} can stand in it; put one that has braces of its own in either")
	}
	return secret, nil
}
