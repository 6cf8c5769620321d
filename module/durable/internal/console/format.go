package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/policy"
)

func number(n int64) string { return humanize.Comma(n) }

func size(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// percent never rounds to nothing what is something.
func percent(share float64) string {
	if share > 0 && share < 0.001 {
		return "<0.1%"
	}
	return humanize.FtoaWithDigits(100*share+0.05, 1) + "%"
}

// span writes a duration in its largest one or two units.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	pair := func(large, small time.Duration, largeName, smallName string) string {
		text := fmt.Sprint(int64(d/large), "\u00a0", largeName)
		if rest := d % large / small; rest > 0 && d < 10*large {
			text += fmt.Sprint(" ", int64(rest), "\u00a0", smallName)
		}
		return text
	}
	switch {
	case d < time.Second:
		return fmt.Sprint(max(0, d.Milliseconds()), "\u00a0ms")
	case d < 10*time.Second:
		return humanize.FtoaWithDigits(d.Seconds(), 1) + "\u00a0s"
	case d < time.Minute:
		return fmt.Sprint(int64(d.Seconds()), "\u00a0s")
	case d < time.Hour:
		return pair(time.Minute, time.Second, "min", "s")
	case d < day:
		return pair(time.Hour, time.Minute, "h", "min")
	}
	return pair(day, time.Hour, "d", "h")
}

func seconds(n float64) string { return span(time.Duration(n * float64(time.Second))) }

func utc(at time.Time) string { return at.UTC().Format("2006-01-02 15:04:05") + "\u00a0UTC" }

func fromNow(at time.Time) string {
	switch left := time.Until(at).Round(time.Second); {
	case left > 0:
		return "in " + span(left)
	case left < 0:
		return span(-left) + " ago"
	}
	return "now"
}

// sentence makes one of an error's text. A first word before a colon is a parameter's name, and keeps its case.
func sentence(text string) string {
	if first, _, _ := strings.Cut(text, " "); text != "" && !strings.HasSuffix(first, ":") && 'a' <= text[0] && text[0] <= 'z' {
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	return text + "."
}

// reasonText says why a delivery has ended, for somebody who has not read the docs. It is empty for a reason that it does not know.
func reasonText(reason policy.Reason) string {
	return map[policy.Reason]string{
		policy.Success:           "The receiver has accepted it.",
		policy.NoMatch:           "The queue does not retry this kind of failure.",
		policy.Denied:            "A deny rule of the queue forbids retrying this failure.",
		policy.AttemptsExhausted: "It has used up its attempts.",
		policy.TimeExhausted:     "It has used up its time.",
		policy.Canceled:          "An operator has canceled it.",
		queue.Unreadable:         "The stored request is damaged.",
		queue.Interrupted:        "Its attempts kept being cut off by a crash.",
		queue.ForbiddenAddress:   "It has no address that the queue may send to.",
		queue.PausedTooLong:      "Its group was paused for longer than keep_dead.",
	}[reason]
}

// indented lays JSON out for reading. It is empty for other text, and for JSON so deep that the result could be huge.
func indented(text string) string {
	const deepest = 16
	tokens := json.NewDecoder(strings.NewReader(text))
	tokens.UseNumber()
	for depth := 0; ; {
		token, err := tokens.Token()
		if err != nil {
			break
		}
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
		if depth > deepest {
			return ""
		}
	}
	var laidOut bytes.Buffer
	if json.Indent(&laidOut, []byte(text), "", "  ") != nil || laidOut.String() == text {
		return ""
	}
	return laidOut.String()
}
