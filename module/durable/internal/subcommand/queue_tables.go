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

	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
	"github.com/caddy-retry/caddy-retry/module/internal/command"
)

func printQueue(table io.Writer, q operate.Queue) { printQueues(table, []operate.Queue{q}) }

func printQueues(table io.Writer, queues []operate.Queue) {
	fmt.Fprintln(table, "NAME\tSTATE\tPENDING\tDELIVERING\tDELIVERED\tDEAD\tCANCELED\tOLDEST")
	for _, q := range queues {
		state, oldest := "running", "-"
		switch {
		case q.Paused:
			state = "paused"
		case !q.Configured:
			state = "not configured"
		}
		if q.Pending+q.Delivering > 0 {
			oldest = (time.Duration(q.OldestPendingSeconds) * time.Second).String()
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%d\t%d\t%d\t%s\n", q.Name, state, q.Pending, q.Delivering, q.Delivered, q.Dead, q.Canceled, oldest)
	}
}

func printQueueStatus(out io.Writer, rows []operate.Queue) error {
	return command.Table(out, "QUEUE\tPENDING\tDELIVERING\tDELIVERED\tDEAD\tTROUBLE", rows, operate.Queue.Trouble, func(q operate.Queue, troubles []string) string {
		return fmt.Sprintf("%s\t%d\t%d\t%d\t%d\t%s", command.Printable(q.Name), q.Pending, q.Delivering, q.Delivered, q.Dead, command.Words(troubles))
	})
}

func printDelivery(table io.Writer, d operate.Delivery) {
	printPage(table, operate.Page{Deliveries: []operate.Delivery{d}})
}

func printPage(table io.Writer, page operate.Page) {
	fmt.Fprintln(table, "ID\tSTATE\tACCEPTED\tATTEMPTS\tLAST STATUS\tREASON\tNEXT ATTEMPT\tENDED\tGROUP\tLABELS")
	for _, d := range page.Deliveries {
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\t%s\t%s\t%s\t%s\t%s\n", d.ID, d.State, d.AcceptedAt.Format(time.RFC3339), d.Attempts,
			orDash(d.LastStatus), orDash(d.Reason), timeCell(d.NextAttemptAt), timeCell(d.EndedAt), textCell(d.Group), labelsCell(d.Labels))
	}
	printNext(table, page.Next)
}

func printDetail(table io.Writer, d operate.Detail) {
	printDelivery(table, d.Delivery)
	fmt.Fprintln(table, "\nATTEMPT\tAT\tTOOK\tOUTCOME")
	for _, a := range d.History {
		outcome := strconv.Itoa(a.Status)
		if a.Error != "" {
			outcome = strconv.Quote(a.Error) // a client may have chosen the name of the upstream
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\n", a.Number, a.At.Format(time.RFC3339), time.Duration(a.DurationMS)*time.Millisecond, outcome)
	}
}

func printGroup(table io.Writer, g operate.Group) {
	printGroups(table, operate.GroupPage{Groups: []operate.Group{g}})
}

func printGroups(table io.Writer, page operate.GroupPage) {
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

func printContent(out io.Writer, c operate.Content) {
	fmt.Fprintln(out, printableLine(c.Method+" "+c.Path))
	for _, name := range slices.Sorted(maps.Keys(c.Headers)) {
		for _, value := range c.Headers[name] {
			fmt.Fprintln(out, printableLine(name+": "+value))
		}
	}
	printBody(out, c.Body)
	if c.Answer == nil {
		fmt.Fprintln(out, "\nNo answer has come.")
		return
	}
	fmt.Fprintf(out, "\nThe latest answer: %d\n", c.Answer.Status)
	printBody(out, c.Answer.Body)
}

func printBody(out io.Writer, b operate.Body) {
	switch {
	case b.Binary != nil:
		fmt.Fprintf(out, "\n(%d bytes that are not text; --json has them in base64)\n", len(b.Binary))
	case b.Text == nil:
		fmt.Fprintln(out, "\n(its body was not kept)")
	case *b.Text != "":
		fmt.Fprintln(out)
		for line := range strings.Lines(*b.Text) {
			fmt.Fprintln(out, printableLine(strings.TrimRight(line, "\r\n")))
		}
	}
	if b.Truncated {
		fmt.Fprintln(out, "(the rest is not shown)")
	}
}
