package command

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddy-retry/caddy-retry/module/internal/observe"
	"github.com/caddy-retry/caddy-retry/module/internal/trouble"
)

var switchCommand = caddycmd.Command{
	Name:  "retry-switch",
	Usage: "off|on [--name <name>] [--for <duration>] " + AdminUsage,
	Short: "Switches the retries of a running Caddy off, or on again",
	Long: `While its retries are off, a transport makes one attempt for each request, with no hedge
and no resume. Its limits still hold. A fallback moves only requests that were not carried out.
The switch outlasts a reload, but not a restart.`,
	CobraFunc: func(cmd *cobra.Command) {
		var c observe.SwitchCommand
		admin := AdminFlags(cmd)
		cmd.Flags().StringVar(&c.Name, "name", "", "Only the transports and fallbacks of this name")
		cmd.Flags().StringVar(&c.For, "for", "", "Switch on again after this long, such as 30m")
		cmd.Args = cobra.ExactArgs(1)
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			c.State = args[0]
			body, _ := json.Marshal(c) // strings always encode
			positions, err := Ask[map[string]observe.SwitchPosition](admin, http.MethodPost, observe.SwitchPath, bytes.NewReader(body))
			for _, name := range slices.Sorted(maps.Keys(positions)) {
				fmt.Fprintf(cmd.OutOrStdout(), "%s: %s\n", Printable(name), trouble.OfSwitch(positions[name]))
			}
			return err
		}
	},
}
