package operate

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/module/internal/command"
)

// Group is how one group of a queue stands. What does not apply is null.
type Group struct {
	Group        string     `json:"group"`
	Pending      int64      `json:"pending"`
	Dead         int64      `json:"dead"`
	Paused       bool       `json:"paused"`
	FailingSince *time.Time `json:"failing_since"`
	HeldUntil    *time.Time `json:"held_until"`
}

func groupOf(g queue.GroupSummary) Group {
	return Group{g.Name, g.Pending, g.Dead, g.Paused, orNull(g.FailingSince), orNull(g.HeldUntil)}
}

// GroupPage is some of a queue's groups, the worst first. Next, unless it is empty, is the `after` of the next page.
type GroupPage struct {
	Groups []Group `json:"groups"`
	Next   string  `json:"next"`
}

// ignoresGroups is false for a queue that this instance does not know, since another may have it with group_by.
func ignoresGroups(e *queue.Engine, name string) bool {
	q := e.Served(name)
	return q != nil && q.Groups == nil
}

func listGroups(e *queue.Engine, r *http.Request) (any, error) {
	page := GroupPage{Groups: []Group{}}
	after, err := cursorIn(r)
	if err != nil || ignoresGroups(e, r.PathValue("name")) {
		return page, err
	}
	found, next, err := e.ListGroups(r.PathValue("name"), after)
	for _, g := range found {
		page.Groups = append(page.Groups, groupOf(g))
	}
	page.Next = next
	return page, err
}

func setGroupPaused(e *queue.Engine, name, group string, paused bool) (any, error) {
	if ignoresGroups(e, name) {
		return nil, badRequest("group: the queue %q has no group_by", name)
	}
	if err := e.SetGroupPaused(name, group, paused); err != nil {
		return nil, err
	}
	g, err := e.Group(name, group)
	return groupOf(g), err
}

func printGroup(table io.Writer, g Group) { printGroups(table, GroupPage{Groups: []Group{g}}) }

func printGroups(table io.Writer, page GroupPage) {
	fmt.Fprintln(table, "GROUP\tSTATE\tPENDING\tDEAD\tFAILING SINCE")
	for _, g := range page.Groups {
		state, since := "running", "-"
		if g.FailingSince != nil {
			state, since = "failing", g.FailingSince.Format(time.RFC3339)
		}
		if g.Paused {
			state = "paused"
		} else if g.HeldUntil != nil {
			state = "held until " + g.HeldUntil.Format(time.RFC3339)
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%s\n", cmp.Or(command.Printable(g.Group), `""`), state, g.Pending, g.Dead, since)
	}
	printNext(table, page.Next)
}
