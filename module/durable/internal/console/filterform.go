package console

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
)

// emptyGroup is how the form writes the group whose name is empty, since an empty field means any group.
const emptyGroup = `""`

// filterForm is a filter as its fields show it.
type filterForm struct {
	State, Group, Since, Until string
	Labels                     []labelField
}

type labelField struct{ Name, Value string }

// formOf has a field for each label that is configured, and for any other that the filter has.
func formOf(filter url.Values, configured []string) filterForm {
	form := filterForm{State: strings.ToLower(filter.Get("state")), Since: filter.Get("since"), Until: filter.Get("until")}
	if filter.Has("group") {
		form.Group = cmp.Or(filter.Get("group"), emptyGroup)
	}
	for _, name := range configured {
		form.Labels = append(form.Labels, labelField{Name: name})
	}
	for _, label := range filter["label"] {
		name, value, _ := strings.Cut(label, ":")
		if i := slices.IndexFunc(form.Labels, func(f labelField) bool { return strings.EqualFold(f.Name, name) }); i >= 0 {
			form.Labels[i].Value = value
		} else {
			form.Labels = append(form.Labels, labelField{name, value})
		}
	}
	return form
}

// filterIn makes a submitted form the query that the admin API takes too: without its empty fields, and with label=<name>:<value>.
func filterIn(form operate.Query) url.Values {
	filter := url.Values{}
	for field, values := range form {
		value := strings.TrimSpace(values[0])
		name, isLabel := strings.CutPrefix(field, "label:")
		switch {
		case value == "":
		case isLabel:
			filter.Add("label", name+":"+value)
		case field == "group" && value == emptyGroup:
			filter.Set(field, "")
		case field == "since" || field == "until":
			filter.Set(field, asRFC3339(value))
		default:
			filter.Set(field, value)
		}
	}
	slices.Sort(filter["label"])
	return filter
}

// asRFC3339 lets a user copy a time from a page, or type a date. Those are in UTC. Any other text stays as it is.
func asRFC3339(text string) string {
	bare := strings.Join(strings.Fields(strings.TrimSuffix(strings.ToUpper(text), "UTC")), " ")
	for _, layout := range []string{time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if at, err := time.Parse(layout, bare); err == nil {
			return at.Format(time.RFC3339)
		}
	}
	return text
}
