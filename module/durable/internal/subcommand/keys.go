package subcommand

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
	"github.com/caddy-retry/caddy-retry/module/internal/command"
)

func keyVerbs(a *admin) []*cobra.Command {
	list := paged(withLabels(a.verb("list [<name>]", "Lists the names, or the unknown outcomes of one", cobra.MaximumNArgs(1), listKeys)))
	list.Flags().String("state", "unknown", "The keys that are unknown, running, answered or too_large, or all")
	free := a.verb("free <name> <id>", "Says that a request was not carried out, so that its next repeat runs", cobra.ExactArgs(2), func(c call) error {
		return ask(c, http.MethodDelete, route(operate.KeysPath, nil, c.args...), nil, func(out io.Writer, f operate.Freed) {
			fmt.Fprintf(out, "Freed %s, which was %s. Its next repeat runs.\n", f.ID, f.Was)
		})
	})
	return []*cobra.Command{list, free, a.settle()}
}

func listKeys(c call) error {
	query := c.query("state", "label", "after")
	switch {
	case len(c.args) == 1:
		return ask(c, http.MethodGet, route(operate.KeysPath, query, c.args...), nil, printKeys)
	case len(query) > 0:
		return errors.New("--state, --label and --after go with the name of a retry_dedupe")
	}
	return ask(c, http.MethodGet, operate.KeysPath, nil, func(table io.Writer, all []operate.KeyCounts) {
		fmt.Fprintln(table, "NAME\tUNKNOWN")
		for _, k := range all {
			fmt.Fprintf(table, "%s\t%d\n", command.Printable(k.Name), k.Unknown)
		}
	})
}

func (a *admin) settle() *cobra.Command {
	var s operate.Settlement
	var headers []string
	var file string
	const short = "Says that a request with an unknown outcome was carried out, and what its repeats get"
	cmd := a.verb("settle <name> <id> --status <code>", short, cobra.ExactArgs(2), func(c call) error {
		if c.cmd.Flags().Changed("body-file") {
			text, err := os.ReadFile(file)
			if err != nil {
				return err
			}
			s.Body = strings.TrimPrefix(string(text), "\ufeff") // An editor may have put it there, and no JSON reader expects it.
		}
		if !utf8.ValidString(s.Body) {
			return errors.New("the body is not text in UTF-8")
		}
		if err := s.AddHeaders(strings.Join(headers, "\n")); err != nil {
			return err
		}
		body, _ := json.Marshal(s) // Strings and numbers always encode.
		return ask(c, http.MethodPut, route(operate.KeysPath, nil, c.args...), bytes.NewReader(body), func(out io.Writer, done operate.Settled) {
			fmt.Fprintf(out, "Settled %s. Its repeats get %d.\n", done.ID, done.Status)
		})
	})
	cmd.Flags().IntVar(&s.Status, "status", 0, "The status of the answer")
	cmd.Flags().StringArrayVar(&headers, "header", nil, "A header of the answer, as 'Name: value'; it may be repeated")
	cmd.Flags().StringVar(&s.Body, "body", "", "The body of the answer")
	cmd.Flags().StringVar(&file, "body-file", "", "A file that has the body")
	cmd.MarkFlagsMutuallyExclusive("body", "body-file")
	_ = cmd.MarkFlagRequired("status") // The flag exists.
	return cmd
}

func printKeys(table io.Writer, page operate.KeyPage) {
	fmt.Fprintln(table, "ID\tSTATE\tAT\tEXPIRES\tCAUSE\tLABELS")
	for _, k := range page.Keys {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", k.ID, k.State, k.At.Format(time.RFC3339), timeCell(k.ExpiresAt), textCell(k.Cause), labelsCell(k.Labels))
	}
	printNext(table, page.Next)
}

func printKeyStatus(out io.Writer, rows []operate.KeyCounts) error {
	return command.Table(out, "KEYS\tFIRST RUNS\tREPLAYS\tTROUBLE", rows, operate.KeyCounts.Trouble, func(k operate.KeyCounts, troubles []string) string {
		return fmt.Sprintf("%s\t%d\t%d\t%s", command.Printable(k.Name), k.FirstRuns, k.Replays, command.Words(troubles))
	})
}
