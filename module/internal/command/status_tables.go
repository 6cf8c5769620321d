package command

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/caddy-retry/caddy-retry/module/internal/fallback"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
	"github.com/caddy-retry/caddy-retry/module/internal/trouble"
)

// Table prints the worst row first, and nothing if there is none. Its cells are separated by tabs.
func Table[T any](out io.Writer, heading string, rows []T, judge func(T) trouble.Report, cells func(row T, troubles []string) string) error {
	if len(rows) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\n", heading)
	for _, row := range trouble.WorstFirst(rows, judge) {
		fmt.Fprintln(table, cells(row.Of, row.Words))
	}
	return table.Flush()
}

// Words joins phrases for one cell.
func Words(phrases []string) string { return cmp.Or(strings.Join(phrases, "; "), "-") }

func printUpstreams(out io.Writer, all []observe.UpstreamStatus) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tUPSTREAM\tREQUESTS\tRETRIED\tSAVED\tFAILURES\tBUDGET\tCOOL-DOWN\tBREAKER\tLIMIT\tIN FLIGHT\tTROUBLE")
	for _, row := range trouble.WorstFirst(all, trouble.OfUpstream) {
		s, troubles := row.Of, row.Words
		var failures []string
		for _, f := range s.Failures {
			failures = append(failures, fmt.Sprintf("%s x%d", f.Failure, f.Count))
		}
		budget, cooldown, breaker, limit := "off", "-", "off", "-"
		if b := s.Budget; b != nil {
			budget = fmt.Sprintf("%d/%d", int(b.Tokens), int(b.Burst))
		}
		if c := s.Cooldown; c != nil {
			cooldown = string(c.State)
		}
		if b := s.Breaker; b != nil {
			breaker = string(b.State)
		}
		if _, used := s.LimitTotals(); len(s.Limits) > 0 {
			limit = fmt.Sprintf("%.0f%%", 100*used)
		}
		if used, known, _ := s.FleetTotals(); known {
			limit += fmt.Sprintf(", fleet %.0f%%", 100*used)
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%.1f%%\t%.1f%%\t%s\t%s\t%s\t%s\t%s\t%d\t%s\n", Printable(s.Name), Printable(s.Upstream),
			s.Requests, 100*s.RetriedShare, 100*s.SavedShare, cmp.Or(strings.Join(failures, ", "), "-"), budget, cooldown,
			breaker, limit, s.InFlight, Words(troubles[:min(len(troubles), 3)]))
	}
	return table.Flush()
}

func printCredentials(out io.Writer, rows []observe.CredentialStatus) error {
	return Table(out, "TRANSPORT\tCREDENTIAL\tREQUESTS\tREFUSALS\tSTATE", rows, trouble.OfCredential, func(s observe.CredentialStatus, troubles []string) string {
		state := cmp.Or(strings.Join(troubles, "; "), string(s.State))
		return fmt.Sprintf("%s\t%s\t%d\t%d\t%s", Printable(s.Transport), Printable(s.Name), s.Requests, s.Refusals, state)
	})
}

func printFallbacks(out io.Writer, all []fallback.Status) error {
	return Table(out, "FALLBACK\tTARGET\tANSWERED\tMOVED ON\tTROUBLE", trouble.Targets(all), trouble.OfTarget, func(t trouble.Target, troubles []string) string {
		var moves []string
		for _, reason := range slices.Sorted(maps.Keys(t.Moves)) {
			moves = append(moves, fmt.Sprintf("%s x%d", reason, t.Moves[reason]))
		}
		return fmt.Sprintf("%s\t%s\t%d\t%s\t%s", Printable(t.Fallback.Name), Printable(t.Name), t.Answered, Words(moves), Words(troubles))
	})
}
