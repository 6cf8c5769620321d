package durable

import (
	"fmt"
	"io"

	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
	"github.com/caddy-retry/caddy-retry/module/internal/command"
)

func init() {
	command.AddToStatus(operate.QueuesPath, printQueues)
	command.AddToStatus(keysPath, printKeys)
}

// lateAfter is the age, in seconds, from which a waiting delivery is worth a word.
const lateAfter = 60

func printQueues(out io.Writer, rows []operate.Queue) error {
	harm := func(q operate.Queue) float64 {
		return float64(q.Dead+q.PausedGroups)*lateAfter + q.OldestPendingSeconds
	}
	return command.Table(out, "QUEUE\tPENDING\tDELIVERING\tDELIVERED\tDEAD\tTROUBLE", rows, harm, func(q operate.Queue) string {
		var troubles []string
		if q.Dead > 0 {
			troubles = append(troubles, fmt.Sprintf("%d dead", q.Dead))
		}
		if q.Paused {
			troubles = append(troubles, "paused")
		}
		if q.PausedGroups > 0 {
			troubles = append(troubles, fmt.Sprintf("groups paused: %d", q.PausedGroups))
		}
		if q.FailingGroups > 0 {
			troubles = append(troubles, fmt.Sprintf("groups failing: %d", q.FailingGroups))
		}
		if !q.Configured {
			troubles = append(troubles, "not configured here")
		}
		if q.OldestPendingSeconds >= lateAfter {
			troubles = append(troubles, "the oldest has waited "+command.Seconds(q.OldestPendingSeconds))
		}
		return fmt.Sprintf("%s\t%d\t%d\t%d\t%d\t%s", command.Printable(q.Name), q.Pending, q.Delivering, q.Delivered, q.Dead, command.Words(troubles))
	})
}

func printKeys(out io.Writer, rows []keyCounts) error {
	harm := func(k keyCounts) float64 { return float64(k.Unknown) + float64(k.Mismatches)/float64(k.Mismatches+1) }
	return command.Table(out, "KEYS\tFIRST RUNS\tREPLAYS\tTROUBLE", rows, harm, func(k keyCounts) string {
		var troubles []string
		if k.Unknown > 0 {
			troubles = append(troubles, fmt.Sprintf("%d with an unknown outcome", k.Unknown))
		}
		if k.Mismatches > 0 {
			troubles = append(troubles, fmt.Sprintf("%d reused for another request", k.Mismatches))
		}
		return fmt.Sprintf("%s\t%d\t%d\t%s", command.Printable(k.Name), k.FirstRuns, k.Replays, command.Words(troubles))
	})
}
