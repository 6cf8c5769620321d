package message

import (
	"net/http"

	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// Labeller has the template of each label, by its name.
type Labeller map[string]*Template

// NewLabeller takes the placeholders of the option label.
func NewLabeller(labels map[string]string, logger *zap.Logger) Labeller {
	l := Labeller{}
	for name, text := range labels {
		l[name] = NewTemplate("label "+name, text, logger)
	}
	return l
}

// Fill adds the labels of a request to those that it has, which may be nil. One whose placeholders are empty is left out.
func (l Labeller) Fill(r *http.Request, labels store.Labels) store.Labels {
	for name, template := range l {
		value, _ := template.Fill(r)
		labels = labels.With(name, value)
	}
	return labels
}
