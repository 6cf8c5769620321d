package command

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"time"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddy-retry/caddy-retry/module/internal/fallback"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

const watchEvery = 2 * time.Second

var statusCommand = caddycmd.Command{
	Name:  "retry-status",
	Usage: "[--watch] [--json] " + AdminUsage,
	Short: "Shows what is wrong at the upstreams of a running Caddy",
	Long: `Prints the last five minutes of each upstream of each transport retry, and then how
any credentials, fallbacks, queues and idempotency keys stand. Each table has the worst first.

The admin API is at --address, or else where --config says, or else at its default address.`,
	CobraFunc: func(cmd *cobra.Command) {
		admin := AdminFlags(cmd)
		watch := cmd.Flags().Bool("watch", false, "Print it again every two seconds")
		asJSON := cmd.Flags().Bool("json", false, "Print one line of JSON")
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(cmd *cobra.Command, _ []string) error {
			out := cmd.OutOrStdout()
			if !*watch {
				return showStatus(out, admin, *asJSON)
			}
			for ; ; time.Sleep(watchEvery) {
				if !*asJSON {
					fmt.Fprintf(out, "\n%s\n", time.Now().Format(time.TimeOnly))
				}
				if err := showStatus(out, admin, *asJSON); err != nil { // in an incident, Caddy may be restarting
					fmt.Fprintln(cmd.ErrOrStderr(), err)
				}
			}
		}
	},
}

// section is a part of retry-status: the rows of one admin route, and their table.
type section struct {
	path string
	show func(out io.Writer, answer json.RawMessage) error
}

var sections = []section{
	sectionOf(observe.UpstreamsPath, printUpstreams), sectionOf(observe.CredentialsPath, printCredentials), sectionOf(fallback.StatusPath, printFallbacks),
}

func sectionOf[T any](route string, show func(io.Writer, []T) error) section {
	return section{route, func(out io.Writer, answer json.RawMessage) error {
		var rows []T
		if err := json.Unmarshal(answer, &rows); err != nil {
			return err
		}
		return show(out, rows)
	}}
}

// AddToStatus adds the rows of an admin route, for modules that the lean build lacks. Call it from init.
func AddToStatus[T any](route string, show func(io.Writer, []T) error) {
	sections = append(sections, sectionOf(route, show))
}

// showStatus shows what it can. A store that is away must not hide the upstreams.
func showStatus(out io.Writer, admin *Admin, asJSON bool) error {
	var faults []error
	all := map[string]json.RawMessage{}
	for i, s := range sections {
		answer, err := Ask[json.RawMessage](admin, http.MethodGet, s.path, nil)
		if err != nil && i == 0 {
			return err
		}
		all[path.Base(s.path)] = answer
		if err == nil && !asJSON {
			err = s.show(out, answer)
		}
		if err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", s.path, err))
		}
	}
	if asJSON {
		faults = append(faults, json.NewEncoder(out).Encode(all))
	}
	return errors.Join(faults...)
}
