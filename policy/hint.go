package policy

import (
	"errors"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dunglas/httpsfv"
)

const grpcPushback = "Grpc-Retry-Pushback-Ms"

// Hint returns how long the response's headers ask its client to wait, or 0.
// A value too large for a Duration gives the largest one.
func (f *Failure) Hint() time.Duration {
	if f.Response == nil {
		return 0
	}
	hint, _ := hints{f.Response.Header, f.Now}.read(refilling{})
	return hint
}

// refilling names the APIs whose limits are known to fill up all the time. Their reset headers say when
// a limit is full again, and a request can succeed long before that.
type refilling struct{ openAI, anthropic bool }

// hints reads each form of hint. Where one form names several spent quotas, the longest wait counts.
type hints struct {
	header http.Header
	now    time.Time
}

// read returns the first hint that it finds. The reset times of a refilling API are no hint, and give full.
func (h hints) read(apis refilling) (hint, full time.Duration) {
	found := false
	for _, form := range []struct {
		read    func() (time.Duration, bool)
		refills bool
	}{
		{read: h.milliseconds}, {read: h.retryAfter}, {read: h.rateLimit}, {read: h.reset},
		{h.openAIReset, apis.openAI}, {h.anthropicReset, apis.anthropic},
	} {
		if form.refills {
			wait, _ := form.read()
			full = max(full, wait)
		} else if !found {
			hint, found = form.read()
		}
	}
	if !found {
		return 0, full
	}
	return hint, full
}

func (h hints) get(name string) string { return strings.TrimSpace(h.header.Get(name)) }

func (h hints) spent(name string) bool {
	remaining, ok := parseNumber(h.get(name))
	return ok && remaining == 0
}

func (h hints) milliseconds() (time.Duration, bool) {
	for _, name := range []string{"Retry-After-Ms", "X-Ms-Retry-After-Ms", "X-Amz-Retry-After", grpcPushback} {
		if n, ok := parseNumber(h.get(name)); ok {
			return capped(n*float64(time.Millisecond), forever), true
		}
	}
	return 0, false
}

func (h hints) retryAfter() (time.Duration, bool) {
	text := h.get("Retry-After")
	if n, ok := parseNumber(text); ok {
		return seconds(n), true
	}
	at, err := http.ParseTime(text)
	return h.until(at), err == nil
}

func (h hints) rateLimit() (longest time.Duration, found bool) {
	// A structured integer has at most 15 digits; a longer one still means "too long".
	values := overlongInteger.ReplaceAllString(strings.Join(h.header.Values("RateLimit"), ","), "=999999999999999")
	consider := func(remaining, reset any) {
		if t, ok := reset.(int64); ok && t >= 0 && remaining == int64(0) {
			longest, found = max(longest, seconds(float64(t))), true
		}
	}
	// The drafts began with a dictionary. Later ones have a list, whose parameters were renamed once.
	if dictionary, err := httpsfv.UnmarshalDictionary([]string{values}); err == nil {
		value := func(key string) any {
			member, _ := dictionary.Get(key)
			item, _ := member.(httpsfv.Item)
			return item.Value
		}
		consider(value("remaining"), value("reset"))
	}
	list, _ := httpsfv.UnmarshalList([]string{values})
	for _, member := range list {
		if item, ok := member.(httpsfv.Item); ok {
			value := func(key string) any { v, _ := item.Params.Get(key); return v }
			consider(value("r"), value("t"))
			consider(value("a"), value("w"))
		}
	}
	return longest, found
}

func (h hints) reset() (time.Duration, bool) {
	// As a wait, the smallest epoch would be 31 years. As epoch seconds, the smallest in milliseconds would be in the year 33658.
	const smallestEpoch, smallestInMilliseconds = 1e9, 1e12
	for _, names := range [][2]string{
		{"X-RateLimit-Reset-After", "X-RateLimit-Remaining"}, {"X-RateLimit-Reset", "X-RateLimit-Remaining"},
		{"X-Rate-Limit-Reset", "X-Rate-Limit-Remaining"}, {"RateLimit-Reset", "RateLimit-Remaining"},
	} {
		switch n, ok := parseNumber(h.get(names[0])); {
		case !ok || !h.spent(names[1]):
		case n < smallestEpoch:
			return seconds(n), true
		case n < smallestInMilliseconds:
			return h.until(time.Unix(0, int64(seconds(n)))), true
		default:
			return h.until(time.UnixMilli(int64(min(n, 1e15)))), true
		}
	}
	return 0, false
}

// openAIReset is how long OpenAI's spent limits take to fill up completely.
func (h hints) openAIReset() (longest time.Duration, found bool) {
	for _, resource := range []string{"Requests", "Tokens", "Project-Tokens"} {
		if !h.spent("X-RateLimit-Remaining-" + resource) {
			continue
		}
		if d, ok := parseWait(h.get("X-RateLimit-Reset-" + resource)); ok {
			longest, found = max(longest, d), true
		}
	}
	return longest, found
}

// anthropicReset is how long Anthropic's empty buckets take to fill up completely.
func (h hints) anthropicReset() (longest time.Duration, found bool) {
	for name := range h.header {
		bucket, ok := strings.CutSuffix(name, "-Reset")
		if !ok || !strings.HasPrefix(bucket, "Anthropic-Ratelimit-") || !h.spent(bucket+"-Remaining") {
			continue
		}
		if at, err := time.Parse(time.RFC3339, h.get(name)); err == nil {
			longest, found = max(longest, h.until(at)), true
		}
	}
	return longest, found
}

// until measures from the server's clock if Date shows that ours differs. Date drops the fraction
// of its second and takes a moment to arrive, so one that is slightly behind shows nothing.
func (h hints) until(at time.Time) time.Duration {
	const slack = 1500 * time.Millisecond
	from := h.now
	if date, err := http.ParseTime(h.get("Date")); err == nil && (date.After(from) || from.Sub(date) > slack) {
		from = date
	}
	return max(0, at.Sub(from))
}

var (
	numberSyntax    = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$`)
	durationSyntax  = regexp.MustCompile(`^(\d+(\.\d+)?(h|m|s|ms|us|µs|ns))+$`)
	overlongInteger = regexp.MustCompile(`=[1-9]\d{15,}`)
)

// parseNumber reads a decimal without a sign. One too large for a float reads as infinity.
func parseNumber(text string) (float64, bool) {
	if !numberSyntax.MatchString(text) {
		return 0, false
	}
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil || errors.Is(err, strconv.ErrRange)
}

// parseWait reads seconds, or a duration such as 6m0s.
func parseWait(text string) (time.Duration, bool) {
	if n, ok := parseNumber(text); ok {
		return seconds(n), true
	}
	if !durationSyntax.MatchString(text) {
		return 0, false
	}
	d, err := time.ParseDuration(text)
	if err != nil { // the syntax is right, so it overflowed
		return forever, true
	}
	return d, true
}

func seconds(n float64) time.Duration { return capped(n*float64(time.Second), forever) }
