package operate

import (
	"fmt"
	"io"
	"strconv"
	"time"
)

func printQueue(table io.Writer, q Queue) { printQueues(table, []Queue{q}) }

func printQueues(table io.Writer, queues []Queue) {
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

func printStatus(table io.Writer, s Status) { printPage(table, Page{Deliveries: []Status{s}}) }

func printPage(table io.Writer, page Page) {
	fmt.Fprintln(table, "ID\tSTATE\tACCEPTED\tATTEMPTS\tLAST STATUS\tREASON\tNEXT ATTEMPT")
	for _, d := range page.Deliveries {
		next := "-"
		if d.NextAttemptAt != nil {
			next = d.NextAttemptAt.Format(time.RFC3339)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\t%s\t%s\n",
			d.ID, d.State, d.AcceptedAt.Format(time.RFC3339), d.Attempts, orDash(d.LastStatus), orDash(d.Reason), next)
	}
	printNext(table, page.Next)
}

func printNext(table io.Writer, next string) {
	if next != "" {
		fmt.Fprintf(table, "\nThere are more: add --after %s\n", next)
	}
}

func orDash[T any](value *T) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprint(*value)
}

func printDetail(table io.Writer, d Detail) {
	printStatus(table, d.Status)
	fmt.Fprintln(table, "\nATTEMPT\tAT\tTOOK\tOUTCOME")
	for _, a := range d.History {
		outcome := strconv.Itoa(a.Status)
		if a.Error != "" {
			outcome = strconv.Quote(a.Error) // a client may have chosen the name of the upstream
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\n", a.Number, a.At.Format(time.RFC3339), time.Duration(a.DurationMS)*time.Millisecond, outcome)
	}
}

func printRedelivered(out io.Writer, r Redelivered) { fmt.Fprintf(out, "Redelivered: %d\n", r.Count) }
