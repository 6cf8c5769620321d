package subcommand

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

var storeCommand = caddycmd.Command{
	Name: "retry-store", Usage: "copy --from <store> --to <store>", Short: "Moves a retry_store from SQLite to PostgreSQL",
	CobraFunc: func(cmd *cobra.Command) {
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(*cobra.Command, []string) error { return errors.New("want a verb: copy") }
		cmd.AddCommand(copyVerb())
	},
}

func copyVerb() *cobra.Command {
	var from, to string
	cmd := &cobra.Command{
		Use: "copy --from <store> --to <store>", Args: cobra.NoArgs,
		Short: "Copies a stopped instance's SQLite store into an empty PostgreSQL one",
		Long: `Copies a stopped instance's SQLite store into an empty PostgreSQL one, with its ids, order, keys and pauses.

A store is a path or a URL, or what follows retry_store in a Caddyfile, such as 'postgres {env.DATABASE_URL}'.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			source, sourceErr := resolveStore("--from", from)
			target, targetErr := resolveStore("--to", to)
			switch err := errors.Join(sourceErr, targetErr); {
			case err != nil:
				return err
			case source.SQLite == "":
				return errors.New("--from: want the path of an SQLite store; to copy a PostgreSQL one, use pg_dump")
			case target.Postgres == "":
				return errors.New("--to: want the URL of a PostgreSQL database, such as postgres://user:password@host/database")
			}
			rows, err := store.Copy(cmd.Context(), source.SQLite, target.Postgres)
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "Deliveries copied: %d\nKeys copied: %d\n"+
					"Start on PostgreSQL, with the same secret if there was one. Do not start on the file again: it would repeat the deliveries.\n",
					rows["retry_deliveries"], rows["retry_keys"])
			}
			return err
		},
	}
	cmd.Flags().StringVar(&from, "from", "", "The path of the SQLite file")
	cmd.Flags().StringVar(&to, "to", "", "The URL of the PostgreSQL database")
	_ = cmp.Or(cmd.MarkFlagRequired("from"), cmd.MarkFlagRequired("to")) // The flags exist.
	return cmd
}

// resolveStore takes a path or a URL, with or without the word sqlite or postgres before it. The word sqlite alone is the default store.
func resolveStore(flag, text string) (s settings.Store, err error) {
	text = strings.TrimSpace(text)
	kind, rest := text, ""
	if i := strings.IndexAny(text, " :"); i >= 0 && !strings.HasPrefix(text[i:], "://") {
		kind, rest = text[:i], strings.TrimSpace(text[i+1:])
	}
	switch {
	case text == "":
		return s, fmt.Errorf("%s is empty", flag)
	case strings.EqualFold(kind, "sqlite"):
		s.SQLite = rest
	case strings.EqualFold(kind, "postgres") && rest != "":
		s.Postgres = rest
	case strings.Contains(text, "://") || flag == "--to" && strings.HasPrefix(text, "{"):
		s.Postgres = text
	default:
		s.SQLite = text
	}
	if s, err = s.Resolve(); err != nil {
		return s, fmt.Errorf("%s: %w", flag, err)
	}
	return s, nil
}
