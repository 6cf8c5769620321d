package subcommand

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
)

func queueVerbs(a *admin) []*cobra.Command {
	list := withFilter(a.verb("list [<name>]", "Lists the queues, or the deliveries of one", cobra.MaximumNArgs(1), listQueue))
	show := a.verb("show <name> <id>", "Shows a delivery and its attempts", cobra.ExactArgs(2), showDelivery)
	show.Flags().Bool("content", false, "Show its request and its latest answer instead, if the queue has show_content")
	redeliver := a.action("redeliver", " <name> <id>|--dead|<filter>", "Gives deliveries a fresh count and clock", "Redelivered")
	redeliver.Flags().Bool("dead", false, "All dead ones")
	groups := a.verb("groups <name>", "Lists the groups of a queue, the worst first", cobra.ExactArgs(1), func(c call) error {
		return ask(c, http.MethodGet, queueRoute(c.query("after"), c.args[0], "groups"), nil, printGroups)
	})
	purge := a.action("purge", " <name> <filter>", "Deletes deliveries, with their requests and answers", "Purged")
	purge.Args = cobra.ExactArgs(1)
	return []*cobra.Command{
		paged(list), show, redeliver, a.action("cancel", " <name> <id>|<filter>", "Ends deliveries", "Canceled"), purge, paged(groups),
		a.setPaused("pause", "Stops the attempts of a queue or a group; it still accepts"), a.setPaused("resume", "Undoes pause"),
	}
}

func queueRoute(query url.Values, segments ...string) string {
	return route(operate.QueuesPath, query, segments...)
}

var filterFlags = []string{"state", "group", "label", "since", "until"}

func withFilter(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().String("state", "", "Only those that are pending, delivering, delivered, dead or canceled")
	cmd.Flags().String("group", "", "Only those of this group, which may be the empty one")
	cmd.Flags().String("since", "", "Only those that ended, or else were accepted, from then on: an RFC 3339 time, or a duration before now")
	cmd.Flags().String("until", "", "The same, up to then")
	return withLabels(cmd)
}

func withLabels(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringArray("label", nil, "Only those with this <name>:<value>; it may be repeated")
	return cmd
}

func paged(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().String("after", "", "Where the last page ended")
	return cmd
}

func listQueue(c call) error {
	query := c.query(filterFlags...)
	if query.Get("state") == "" {
		query.Del("state")
	}
	if after := c.query("after").Get("after"); after != "" {
		query.Set("after", after)
	}
	switch {
	case len(c.args) == 1:
		return ask(c, http.MethodGet, queueRoute(query, c.args[0], "deliveries"), nil, printPage)
	case len(query) > 0:
		return errors.New("a filter and --after go with the name of a queue")
	}
	return ask(c, http.MethodGet, queueRoute(nil), nil, printQueues)
}

func showDelivery(c call) error {
	if content, _ := c.cmd.Flags().GetBool("content"); content {
		return ask(c, http.MethodGet, queueRoute(nil, c.args[0], "deliveries", c.args[1], "content"), nil, printContent)
	}
	return ask(c, http.MethodGet, queueRoute(nil, c.args[0], "deliveries", c.args[1]), nil, printDetail)
}

// action is a verb for one delivery, or for all that a filter selects. done is its word for what it has changed.
func (a *admin) action(name, usage, short, done string) *cobra.Command {
	cmd := withFilter(a.verb(name+usage, short, cobra.RangeArgs(1, 2), func(c call) error {
		query := c.query(filterFlags...)
		if dead, _ := c.cmd.Flags().GetBool("dead"); dead {
			if query.Has("state") {
				return errors.New("want either --dead or --state")
			}
			query.Set("state", "dead")
		}
		dryRun, _ := c.cmd.Flags().GetBool("dry-run")
		switch byID := len(c.args) == 2; {
		case byID == (len(query) > 0):
			return errors.New("want" + usage + "; a filter is one or more of --state, --group, --label, --since and --until")
		case byID && dryRun:
			return errors.New("--dry-run goes with a filter, not with the id of a delivery")
		case byID:
			return ask(c, http.MethodPost, queueRoute(nil, c.args[0], "deliveries", c.args[1], name), nil, printDelivery)
		case dryRun:
			query.Set("dry_run", "true")
			done = "Would " + name
		}
		return ask(c, http.MethodPost, queueRoute(query, c.args[0], name), nil, func(out io.Writer, changed operate.Changed) {
			fmt.Fprintf(out, "%s: %d\n", done, changed.Count)
		})
	}))
	cmd.Flags().Bool("dry-run", false, "Only count those that the filter selects")
	return cmd
}

func (a *admin) setPaused(action, short string) *cobra.Command {
	cmd := a.verb(action+" <name>", short, cobra.ExactArgs(1), func(c call) error {
		if query := c.query("group"); len(query) > 0 {
			return ask(c, http.MethodPost, queueRoute(query, c.args[0], action), nil, printGroup)
		}
		return ask(c, http.MethodPost, queueRoute(nil, c.args[0], action), nil, printQueue)
	})
	cmd.Flags().String("group", "", "Only this group, which may be the empty one")
	return cmd
}
