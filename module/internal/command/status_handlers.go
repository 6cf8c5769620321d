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
)

// Table prints rows with the most harm first. Its cells are separated by tabs.
func Table[T any](out io.Writer, heading string, rows []T, harm func(T) float64, cells func(T) string) error {
	if len(rows) == 0 {
		return nil
	}
	slices.SortStableFunc(rows, func(a, b T) int { return cmp.Compare(harm(b), harm(a)) })
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\n", heading)
	for _, row := range rows {
		fmt.Fprintln(table, cells(row))
	}
	return table.Flush()
}

// Words joins phrases for one cell.
func Words(phrases []string) string { return cmp.Or(strings.Join(phrases, "; "), "-") }

// target is a row of the fallbacks' table.
type target struct {
	handler fallback.Status
	fallback.TargetStatus
}

func (t target) harm() float64 {
	var moves float64
	for _, n := range t.Moves {
		moves += float64(n)
	}
	if t.BenchReason != "" {
		return 1 + t.BenchSeconds
	}
	return moves / (1 + moves + float64(t.Answered))
}

func (t target) cells() string {
	var moves, troubles []string
	for _, reason := range slices.Sorted(maps.Keys(t.Moves)) {
		moves = append(moves, fmt.Sprintf("%s x%d", reason, t.Moves[reason]))
	}
	if t.BenchSeconds > 0 {
		troubles = append(troubles, fmt.Sprintf("benched for %s (%s)", Seconds(t.BenchSeconds), t.BenchReason))
	} else if t.BenchReason != "" {
		troubles = append(troubles, fmt.Sprintf("%s (%s)", t.State, t.BenchReason))
	}
	if t.handler.Switch.Off {
		troubles = append(troubles, describePosition(t.handler.Switch))
	}
	if h := t.handler; h.Waiting+h.Refused > 0 {
		troubles = append(troubles, fmt.Sprintf("with no target free, %d waiting and %d refused", h.Waiting, h.Refused))
	}
	return fmt.Sprintf("%s\t%s\t%d\t%s\t%s", Printable(t.handler.Name), Printable(t.Name), t.Answered, Words(moves), Words(troubles))
}

func printFallbacks(out io.Writer, all []fallback.Status) error {
	var rows []target
	for _, handler := range all {
		for _, t := range handler.Targets {
			rows = append(rows, target{handler, t})
		}
	}
	return Table(out, "FALLBACK\tTARGET\tANSWERED\tMOVED ON\tTROUBLE", rows, target.harm, target.cells)
}
