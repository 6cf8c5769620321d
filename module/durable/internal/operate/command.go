package operate

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"text/tabwriter"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddy-retry/caddy-retry/module/internal/command"
)

// Command is retry-queue.
var Command = caddycmd.Command{
	Name:  "retry-queue",
	Usage: "list|show|redeliver|cancel|groups|pause|resume",
	Short: "Shows and changes the queues of a running Caddy",
	Long: `Shows and changes the queues of retry_queue, through the admin API.

That is at --address, or else where --config says, or else at its default address.`,
	CobraFunc: func(cmd *cobra.Command) {
		a := &admin{Admin: command.AdminFlags(cmd)}
		cmd.PersistentFlags().BoolVar(&a.asJSON, "json", false, "Print JSON")
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(*cobra.Command, []string) error {
			return errors.New("want a verb: list, show, redeliver, cancel, groups, pause or resume")
		}
		cmd.AddCommand(a.list(), a.redeliver(),
			verb("show <name> <id>", "Shows a delivery and its attempts", cobra.ExactArgs(2), func(out io.Writer, args []string) error {
				return ask(a, out, http.MethodGet, route(args[0], "deliveries", args[1]), printDetail)
			}),
			verb("cancel <name> <id>", "Ends a delivery", cobra.ExactArgs(2), func(out io.Writer, args []string) error {
				return ask(a, out, http.MethodPost, route(args[0], "deliveries", args[1], "cancel"), printStatus)
			}),
			a.groups(), a.setPaused("pause", "Stops the attempts of a queue or a group; it still accepts"), a.setPaused("resume", "Undoes pause"))
	},
}

// admin is the flags of all verbs.
type admin struct {
	*command.Admin
	asJSON bool
}

func verb(use, short string, args cobra.PositionalArgs, run func(io.Writer, []string) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, args []string) error {
		return run(cmd.OutOrStdout(), args)
	}}
}

func (a *admin) list() *cobra.Command {
	var state, after string
	cmd := verb("list [<name>]", "Lists the queues, or the deliveries of one", cobra.MaximumNArgs(1), func(out io.Writer, args []string) error {
		switch {
		case len(args) == 1:
			return ask(a, out, http.MethodGet, route(args[0], "deliveries")+"?"+url.Values{"state": {state}, "after": {after}}.Encode(), printPage)
		case state != "" || after != "":
			return errors.New("--state and --after go with the name of a queue")
		}
		return ask(a, out, http.MethodGet, route(), printQueues)
	})
	cmd.Flags().StringVar(&state, "state", "", "Only those that are pending, delivering, delivered, dead or canceled")
	cmd.Flags().StringVar(&after, "after", "", "Where the last page ended")
	return cmd
}

func (a *admin) redeliver() *cobra.Command {
	var dead bool
	cmd := verb("redeliver <name> <id>|--dead", "Gives deliveries a fresh count and clock", cobra.RangeArgs(1, 2), func(out io.Writer, args []string) error {
		switch {
		case dead == (len(args) == 2):
			return errors.New("want either the id of a delivery or --dead")
		case dead:
			return ask(a, out, http.MethodPost, route(args[0], "redeliver"), printRedelivered)
		}
		return ask(a, out, http.MethodPost, route(args[0], "deliveries", args[1], "redeliver"), printStatus)
	})
	cmd.Flags().BoolVar(&dead, "dead", false, "All dead ones")
	return cmd
}

func (a *admin) groups() *cobra.Command {
	var after string
	cmd := verb("groups <name>", "Lists the groups of a queue, the worst first", cobra.ExactArgs(1), func(out io.Writer, args []string) error {
		return ask(a, out, http.MethodGet, route(args[0], "groups")+"?"+url.Values{"after": {after}}.Encode(), printGroups)
	})
	cmd.Flags().StringVar(&after, "after", "", "Where the last page ended")
	return cmd
}

func (a *admin) setPaused(action, short string) (cmd *cobra.Command) {
	var group string
	cmd = verb(action+" <name>", short, cobra.ExactArgs(1), func(out io.Writer, args []string) error {
		if cmd.Flags().Changed("group") {
			return ask(a, out, http.MethodPost, route(args[0], action)+"?"+url.Values{"group": {group}}.Encode(), printGroup)
		}
		return ask(a, out, http.MethodPost, route(args[0], action), printQueue)
	})
	cmd.Flags().StringVar(&group, "group", "", "Only this group, which may be the empty one")
	return cmd
}

func route(segments ...string) string {
	escaped := []string{QueuesPath}
	for _, segment := range segments {
		escaped = append(escaped, url.PathEscape(segment))
	}
	return strings.Join(escaped, "/")
}

// ask prints the answer of a route, as it came or as a table.
func ask[T any](a *admin, out io.Writer, method, path string, show func(io.Writer, T)) error {
	text, err := command.Ask[json.RawMessage](a.Admin, method, path, nil)
	if err != nil {
		return err
	}
	if a.asJSON {
		_, err = fmt.Fprintf(out, "%s\n", text)
		return err
	}
	var answer T
	if err := json.Unmarshal(text, &answer); err != nil {
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	show(table, answer)
	return table.Flush()
}
