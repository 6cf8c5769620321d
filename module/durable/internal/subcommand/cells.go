package subcommand

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/internal/command"
)

func orDash[T any](value *T) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprint(*value)
}

func timeCell(at *time.Time) string {
	if at == nil {
		return "-"
	}
	return at.Format(time.RFC3339)
}

func textCell(text string) string { return cmp.Or(command.Printable(text), "-") }

// labelsCell writes each as --label takes it.
func labelsCell(labels store.Labels) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, name+":"+labels[name])
	}
	return textCell(strings.Join(pairs, " "))
}

// printableLine is [command.Printable] without its escapes for quotes and backslashes, which would make JSON hard to read.
func printableLine(text string) string {
	var line strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			line.WriteRune(r)
		} else {
			line.WriteString(command.Printable(string(r)))
		}
	}
	return line.String()
}

func printNext(table io.Writer, next string) {
	if next != "" {
		fmt.Fprintf(table, "\nThere are more: add --after %s\n", next)
	}
}
