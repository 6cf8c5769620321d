// Package trouble says in words what is wrong, and how badly, for retry-status and the console.
package trouble

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/module/internal/fallback"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

// Report is what is wrong with one thing.
type Report struct {
	// Words has a phrase for each trouble, and none if all is well.
	Words []string
	// Harm puts things of one kind in order.
	Harm float64
}

// Add notes one more trouble.
func (r *Report) Add(harm float64, format string, values ...any) {
	r.Words, r.Harm = append(r.Words, fmt.Sprintf(format, values...)), r.Harm+harm
}

// Judged is a thing with its report.
type Judged[T any] struct {
	Of T
	Report
}

// WorstFirst judges each, and keeps the order of those that are equal.
func WorstFirst[T any](all []T, judge func(T) Report) (judged []Judged[T]) {
	for _, each := range all {
		judged = append(judged, Judged[T]{each, judge(each)})
	}
	slices.SortStableFunc(judged, func(a, b Judged[T]) int { return cmp.Compare(b.Harm, a.Harm) })
	return judged
}

// Seconds writes a time for people.
func Seconds(n float64) string {
	return time.Duration(n * float64(time.Second)).Round(100 * time.Millisecond).String()
}

// OfSwitch describes its position.
func OfSwitch(p observe.SwitchPosition) string {
	switch {
	case !p.Off:
		return "retries are on"
	case p.Until.IsZero():
		return "retries are off"
	}
	return "retries are off for " + time.Until(p.Until).Round(time.Second).String()
}

// OfCredential has no words for one that is ready.
func OfCredential(s observe.CredentialStatus) Report {
	r := Report{Harm: float64(s.Refusals) / float64(1+s.Requests)}
	switch severity := float64(s.Severity()); {
	case s.State == credential.Ready:
	case s.State == credential.Resting:
		r.Add(severity, "%s for %s", s.State, Seconds(s.LeftSeconds))
	case s.LeftSeconds > 0:
		r.Add(severity, "%s, tried again in %s", s.State, Seconds(s.LeftSeconds))
	default:
		r.Add(severity, "%s", s.State)
	}
	return r
}

// Target is one of a fallback, with that.
type Target struct {
	Fallback fallback.Status
	fallback.TargetStatus
}

// Targets lists those of all the fallbacks.
func Targets(all []fallback.Status) (targets []Target) {
	for _, handler := range all {
		for _, t := range handler.Targets {
			targets = append(targets, Target{handler, t})
		}
	}
	return targets
}

// OfTarget counts the share of requests that have moved on as harm, though it has no words for that.
func OfTarget(t Target) Report {
	var moves float64
	for _, n := range t.Moves {
		moves += float64(n)
	}
	r := Report{Harm: moves / (1 + moves + float64(t.Answered))}
	if t.BenchSeconds > 0 {
		r.Add(1+t.BenchSeconds, "benched for %s (%s)", Seconds(t.BenchSeconds), t.BenchReason)
	} else if t.BenchReason != "" {
		r.Add(1, "%s (%s)", t.State, t.BenchReason)
	}
	if t.Fallback.Switch.Off {
		r.Add(0, "%s", OfSwitch(t.Fallback.Switch))
	}
	if f := t.Fallback; f.Waiting+f.Refused > 0 {
		r.Add(0, "with no target free, %d waiting and %d refused", f.Waiting, f.Refused)
	}
	return r
}
