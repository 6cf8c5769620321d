package command

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/queue/decision"
	"github.com/caddy-retry/caddy-retry/module/config"
	"github.com/caddy-retry/caddy-retry/module/internal/failover"
	"github.com/caddy-retry/caddy-retry/policy"
	"github.com/caddy-retry/caddy-retry/transport"
)

// maxRows cuts off a timeline that nothing else would end.
const maxRows = 100

type explanation struct {
	Decision string        `json:"decision"` // on the first failure: retry or stop
	Policy   string        `json:"policy"`
	Verdicts []policyMatch `json:"verdicts"`
	Timeline []row         `json:"timeline"`
	Attempts int           `json:"attempts"`
	Reason   policy.Reason `json:"reason"` // empty if the timeline was cut off
	Hint     duration      `json:"hint,omitzero"`
	Flagged  bool          `json:"flagged,omitzero"` // on_exhausted flag tells the client not to retry

	// Credential is how the failure blames the key or token. The timeline then holds only for a request that cannot move.
	Credential policy.CredentialFault `json:"credential,omitempty"`
	// Pauses says that the status is in a queue's pause_on. The retry then waits for an operator, and there is no timeline.
	Pauses bool `json:"pauses,omitzero"`
}

type policyMatch struct {
	Name    string `json:"name"`
	Source  string `json:"source"`
	Deny    bool   `json:"deny"`
	Matched bool   `json:"matched"`
	Why     string `json:"why"`
}

// row is the wait after one attempt.
type row struct {
	Attempt int      `json:"attempt"`
	Wait    duration `json:"wait"`
	Min     duration `json:"min"`
	Max     duration `json:"max"`
	Total   duration `json:"total"`
	Hinted  bool     `json:"hinted"`
}

type duration struct{ time.Duration }

func (d duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

func explain(set *policy.Set, f *policy.Failure, of *subject) *explanation {
	if of.isQueue {
		f.Request.Header.Set("Idempotency-Key", cmp.Or(f.Request.Header.Get("Idempotency-Key"), "the delivery's id"))
	}
	e := &explanation{Decision: "stop", Timeline: []row{}}
	// The start moves back while now stands still, so that a hint with a date means the same at each attempt.
	f.Now, f.Attempt = time.Now(), 1
	f.Start = f.Now
	for _, v := range set.Explain(f) {
		e.Verdicts = append(e.Verdicts, policyMatch(v))
	}
	if f.Response != nil && policy.HasStatus(of.pauseOn, f.Response.StatusCode) {
		e.Decision, e.Attempts, e.Pauses = "retry", 1, true
		return e
	}
	sequence := set.Begin()
	for total := time.Duration(0); len(e.Timeline) < maxRows; f.Attempt++ {
		f.Start = f.Now.Add(-total)
		if of.TotalTimeout > 0 {
			f.Deadline = f.Start.Add(of.TotalTimeout)
		}
		var d policy.Decision
		if of.isQueue {
			d = decision.For(set, &sequence, f, func() {})
		} else {
			d = sequence.Decide(f)
		}
		e.Attempts, e.Policy, e.Reason, e.Hint = f.Attempt, d.Policy, d.Reason, duration{d.Hint}
		if d.Credential != "" {
			e.Decision, e.Credential = "retry", d.Credential
		}
		if d.Reason != "" {
			e.Flagged = of.OnExhausted == config.Flag &&
				failover.ForbidsClientRetries(&transport.Outcome{Reason: d.Reason, Retries: f.Attempt - 1, Waited: total, Hint: d.Hint})
			break
		}
		w := d.Wait
		total += min(w.Nominal, math.MaxInt64-total)
		e.Decision = "retry"
		e.Timeline = append(e.Timeline, row{
			f.Attempt, duration{w.Nominal}, duration{w.Min}, duration{w.Max}, duration{total}, d.Hint > 0 && d.Hint == w.Nominal,
		})
	}
	return e
}

func (e *explanation) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, v := range e.Verdicts {
		action, result := "policy", "no match"
		if v.Deny {
			action = "deny"
		}
		if v.Matched {
			result = "matches"
		}
		fmt.Fprintf(table, "%s %s\t%s\t%s (%s)\n", action, v.Name, result, v.Why, v.Source)
	}
	if e.Pauses {
		fmt.Fprintln(table, "\nThe status is in pause_on, so the group is paused. The delivery stays pending until an operator resumes it.")
		return table.Flush()
	}
	fmt.Fprintf(table, "\nChosen: %s\n", cmp.Or(e.Policy, "none"))
	if e.Credential != "" {
		fmt.Fprintf(table, "The credential is %s, so the request moves at once to another. What follows is for when there is none.\n", e.Credential)
	}
	if e.Hint.Duration > 0 {
		fmt.Fprintf(table, "The server's hint: wait %s\n", e.Hint.Round(time.Millisecond))
	}
	e.printTimeline(table)
	if e.Reason == "" {
		fmt.Fprintf(table, "\nAnd so on: no limit ends it within %d attempts.\n", maxRows)
	} else {
		fmt.Fprintf(table, "\nStops after attempt %d: %s\n", e.Attempts, e.Reason)
	}
	if e.Flagged {
		fmt.Fprintln(table, "X-Should-Retry and Stripe-Should-Retry tell the client not to retry.")
	}
	return table.Flush()
}

func (e *explanation) printTimeline(table io.Writer) {
	var longest time.Duration
	for _, r := range e.Timeline {
		longest = max(longest, r.Wait.Duration, 1)
	}
	for i, r := range e.Timeline {
		if i == 0 {
			fmt.Fprintln(table, "\nAFTER ATTEMPT\tWAIT\tWITH JITTER\tTOTAL")
		}
		const width = 32
		bar := strings.Repeat("█", int(math.Ceil(width*float64(r.Wait.Duration)/float64(longest))))
		if r.Hinted {
			bar += " (hint)"
		}
		fmt.Fprintf(table, "%d\t%s\t%s to %s\t%s\t%s\n", r.Attempt, short(r.Wait), short(r.Min), short(r.Max), short(r.Total), bar)
	}
}

func short(d duration) time.Duration {
	if d.Duration < time.Second {
		return d.Round(time.Microsecond)
	}
	return d.Round(time.Millisecond)
}
