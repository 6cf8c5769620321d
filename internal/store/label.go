package store

import "strings"

// Label is something that operators know a request by, such as its customer. The letter case of its name does not count.
type Label struct{ Name, Value string }

// Labels are those of one request, by their names. None has an empty value.
type Labels map[string]string

// With returns the labels with one more, in the form in which it is stored. The receiver may be nil.
func (l Labels) With(name, value string) Labels {
	if value == "" {
		return l
	}
	if l == nil {
		l = Labels{}
	}
	l[name] = Text(value)
	return l
}

// Has reports whether one of them is the label that an operator has asked for.
func (l Labels) Has(wanted Label) bool {
	for name, value := range l {
		if strings.EqualFold(name, wanted.Name) && value == Text(wanted.Value) {
			return true
		}
	}
	return false
}

// Text is a group or a label as it is stored: up to 256 bytes of text that both databases take.
func Text(value string) string {
	const longest, unknown = 256, "\uFFFD"
	text := strings.ReplaceAll(strings.ToValidUTF8(value[:min(len(value), 2*longest)], unknown), "\x00", unknown)
	return strings.ToValidUTF8(text[:min(len(text), longest)], "")
}
