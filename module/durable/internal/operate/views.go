// Package operate is what an operator sees of the queues: the JSON of the admin API, and the subcommand that prints it.
// Nothing here holds a path, a header or a body.
package operate

import (
	"time"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/policy"
)

// QueuesPath is the admin route of the queues.
const QueuesPath = "/retry/queues"

// Queue is how a queue stands.
type Queue struct {
	Name   string `json:"name"`
	Paused bool   `json:"paused"`
	// Configured is false for a queue that this instance does not deliver.
	Configured bool `json:"configured"`

	Pending    int64 `json:"pending"`
	Delivering int64 `json:"delivering"`
	Delivered  int64 `json:"delivered"`
	Dead       int64 `json:"dead"`
	Canceled   int64 `json:"canceled"`

	OldestPendingSeconds float64 `json:"oldest_pending_seconds"`

	PausedGroups  int64 `json:"paused_groups,omitempty"`
	FailingGroups int64 `json:"failing_groups,omitempty"`
}

// QueueOf returns the view of a summary.
func QueueOf(s *queue.Summary) Queue {
	n := s.Counts
	return Queue{
		s.Name, s.Paused, s.Served, n[queue.Pending], n[queue.Delivering], n[queue.Delivered], n[queue.Dead], n[queue.Canceled],
		s.Oldest.Round(time.Millisecond).Seconds(), s.PausedGroups, s.FailingGroups,
	}
}

// Status is how a delivery stands. Its sender may see this too. What does not apply is null.
type Status struct {
	ID            string         `json:"id"`
	State         queue.State    `json:"state"`
	Attempts      int            `json:"attempts"`
	LastStatus    *int           `json:"last_status"`
	Reason        *policy.Reason `json:"reason"`
	NextAttemptAt *time.Time     `json:"next_attempt_at"`
	AcceptedAt    time.Time      `json:"accepted_at"`
}

// StatusOf returns the view of a delivery.
func StatusOf(d *queue.Delivery) Status {
	s := Status{d.ID, d.State, d.Attempts, orNull(d.LastStatus), orNull(d.Reason), nil, d.AcceptedAt}
	if d.State == queue.Pending && !d.NextAttemptAt.IsZero() {
		s.NextAttemptAt = &d.NextAttemptAt
	}
	return s
}

func orNull[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}

// Detail is a delivery with its first and last attempts.
type Detail struct {
	Status
	History []queue.Attempt `json:"history"`
}

// Page is some of a queue's deliveries. Next, unless it is empty, is the `after` of the next page.
type Page struct {
	Deliveries []Status `json:"deliveries"`
	Next       string   `json:"next"`
}

// Redelivered is how many dead deliveries were made pending.
type Redelivered struct {
	Count int `json:"redelivered"`
}
