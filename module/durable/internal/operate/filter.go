package operate

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

const filterNames = "state, group, label, since and until"

// Filter selects deliveries.
type Filter struct {
	queue.Filter
	// Text is the filter as it was written.
	Text url.Values
}

// UpTo leaves out what has been accepted, or has ended, after a time. That does not count as having a filter.
func (f Filter) UpTo(latest time.Time) Filter {
	if f.Until.IsZero() || f.Until.After(latest) {
		f.Until = latest
	}
	return f
}

// Query is the parameters of a request. Those that are not of the filter are taken out of it first.
type Query url.Values

// ParseQuery refuses a query of which net/http would drop a part, since a filter with a part missing selects too much.
func ParseQuery(raw string) (Query, error) {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return nil, Mistake("the query cannot be read: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if len(values[name]) > 1 && name != "label" {
			return nil, Mistake("the parameter %q is given twice; only label may be", name)
		}
	}
	return Query(values), nil
}

// Take removes a parameter, and returns its value.
func (q Query) Take(name string) (value string, given bool) {
	values, given := q[name]
	delete(q, name)
	return cmp.Or(values...), given
}

// TakeCursor is Take for the `after` of a page of deliveries or groups. The first page's is empty.
func (q Query) TakeCursor() (int64, error) {
	text, _ := q.Take("after")
	after, err := strconv.ParseInt(cmp.Or(text, "0"), 10, 64)
	if err != nil {
		return 0, notAccepted("after", text, "the next of the last page")
	}
	return max(0, after), nil
}

// Filter reads all that is left of a query. A duration in it counts back from now.
func (q Query) Filter(now time.Time) (f Filter, err error) {
	f.Text = url.Values(q)
	for _, name := range slices.Sorted(maps.Keys(q)) {
		switch value := q[name][0]; name {
		case "state":
			f.State, err = parseWord(name, value, queue.States)
		case "group":
			f.Group = &value
		case "label":
			f.Labels, err = parseLabels(q[name])
		case "since":
			f.Since, err = parseTime(name, value, now)
		case "until":
			f.Until, err = parseTime(name, value, now)
		default:
			err = Mistake("the parameter %q is not known; a filter has %s", name, filterNames)
		}
		if err != nil {
			return f, err
		}
	}
	if !f.Until.IsZero() && f.Since.After(f.Until) {
		return f, Mistake("since is later than until, so nothing can be found; a duration counts back from now")
	}
	return f, nil
}

func notAccepted(name, value, want string) error {
	return Mistake("%s: %q is not accepted; want %s", name, value, want)
}

func parseWord[W ~string](name, value string, words []W) (W, error) {
	if word := W(strings.ToLower(value)); slices.Contains(words, word) {
		return word, nil
	}
	var want []string
	for _, word := range words {
		want = append(want, string(word))
	}
	return "", notAccepted(name, value, strings.Join(want[:len(want)-1], ", ")+" or "+want[len(want)-1])
}

func parseLabels(texts []string) (labels []store.Label, err error) {
	if most := settings.MaxLabels + 1; len(texts) > most { // One more may come from verify.
		return nil, Mistake("label: there are %d, and nothing has more than %d", len(texts), most)
	}
	for _, text := range texts {
		name, value, _ := strings.Cut(text, ":")
		if name == "" || value == "" {
			return nil, notAccepted("label", text, "a name, a colon and a value, such as customer:42")
		}
		labels = append(labels, store.Label{Name: name, Value: value})
	}
	return labels, nil
}

func parseTime(name, value string, now time.Time) (time.Time, error) {
	// In a query that was typed by hand, the + before a time's zone has become a space.
	if at, err := time.Parse(time.RFC3339, strings.ReplaceAll(strings.ToUpper(value), " ", "+")); err == nil && !at.IsZero() {
		return at, nil
	}
	if ago, err := option.ParseDuration(value); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	return time.Time{}, notAccepted(name, value, "a time with its zone, such as 2026-03-01T09:00:00Z, or a duration before now, such as 90m or 2d")
}
