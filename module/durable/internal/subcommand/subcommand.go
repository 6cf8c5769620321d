// Package subcommand is retry-queue, retry-keys and retry-store, and the tables that retry-status has for queues and keys.
// All but retry-store ask the admin routes of a running Caddy.
package subcommand

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"text/tabwriter"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
	"github.com/caddy-retry/caddy-retry/module/internal/command"
)

// Register adds them.
func Register() {
	caddycmd.RegisterCommand(withVerbs("retry-queue", "the queues of retry_queue", "list|show|redeliver|cancel|purge|groups|pause|resume", queueVerbs))
	caddycmd.RegisterCommand(withVerbs("retry-keys", "the idempotency keys of retry_dedupe", "list|free|settle", keyVerbs))
	caddycmd.RegisterCommand(storeCommand)
	command.AddToStatus(operate.QueuesPath, printQueueStatus)
	command.AddToStatus(operate.KeysPath, printKeyStatus)
}

// admin is the flags of all verbs.
type admin struct {
	*command.Admin
	asJSON bool
}

func withVerbs(name, what, usage string, verbs func(*admin) []*cobra.Command) caddycmd.Command {
	return caddycmd.Command{
		Name: name, Usage: usage, Short: "Shows and changes " + what,
		Long: "Shows and changes " + what + `, through the admin API of a running Caddy.

That is at --address, or else where --config says, or else at its default address.`,
		CobraFunc: func(cmd *cobra.Command) {
			a := &admin{Admin: command.AdminFlags(cmd)}
			cmd.PersistentFlags().BoolVar(&a.asJSON, "json", false, "Print JSON")
			cmd.Args = cobra.NoArgs
			cmd.RunE = func(*cobra.Command, []string) error {
				return errors.New("want a verb: " + strings.ReplaceAll(usage, "|", ", "))
			}
			cmd.AddCommand(verbs(a)...)
		},
	}
}

// call is one use of a verb.
type call struct {
	*admin
	cmd  *cobra.Command
	args []string
}

func (a *admin) verb(use, short string, args cobra.PositionalArgs, run func(call) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, args []string) error {
		return run(call{a, cmd, args})
	}}
}

// query has a parameter for each of these flags that was given. One that was given empty stays, for the route to refuse.
func (c call) query(flags ...string) url.Values {
	query := url.Values{}
	for _, name := range flags {
		if !c.cmd.Flags().Changed(name) {
			continue
		}
		query.Set(name, c.cmd.Flag(name).Value.String())
		if list, ok := c.cmd.Flag(name).Value.(interface{ GetSlice() []string }); ok {
			query[name] = list.GetSlice()
		}
	}
	return query
}

func route(root string, query url.Values, segments ...string) string {
	for _, segment := range segments {
		root += "/" + url.PathEscape(segment)
	}
	if len(query) == 0 {
		return root
	}
	return root + "?" + query.Encode()
}

// ask prints the answer of a route, as it came or as a table.
func ask[T any](c call, method, path string, body io.Reader, show func(io.Writer, T)) error {
	text, err := command.Ask[json.RawMessage](c.Admin, method, path, body)
	if err != nil {
		return err
	}
	if c.asJSON {
		_, err = fmt.Fprintf(c.cmd.OutOrStdout(), "%s\n", text)
		return err
	}
	var answer T
	if err := json.Unmarshal(text, &answer); err != nil {
		return err
	}
	table := tabwriter.NewWriter(c.cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	show(table, answer)
	return table.Flush()
}
