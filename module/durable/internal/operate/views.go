package operate

import (
	"math"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/internal/trouble"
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

// Trouble judges it.
func (q Queue) Trouble() (r trouble.Report) {
	const lateAfter = 60 // seconds, from which a waiting delivery is worth a word, and is as bad as a dead one
	if q.Dead > 0 {
		r.Add(float64(q.Dead), "%d dead", q.Dead)
	}
	if q.Paused {
		r.Add(1, "paused")
	}
	if q.PausedGroups > 0 {
		r.Add(float64(q.PausedGroups), "groups paused: %d", q.PausedGroups)
	}
	if q.FailingGroups > 0 {
		r.Add(0.5, "groups failing: %d", q.FailingGroups)
	}
	if !q.Configured {
		r.Add(0, "not configured here")
	}
	if q.OldestPendingSeconds >= lateAfter {
		r.Add(q.OldestPendingSeconds/lateAfter, "the oldest has waited %s", trouble.Seconds(math.Round(q.OldestPendingSeconds)))
	}
	return r
}

func queueOf(s *queue.Summary) Queue {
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

// Delivery is what an operator sees of one in a list.
type Delivery struct {
	Status
	Group   string       `json:"group"`
	Labels  store.Labels `json:"labels"`
	EndedAt *time.Time   `json:"ended_at"`
}

func deliveryOf(d *queue.Delivery) Delivery {
	return Delivery{StatusOf(d), d.Group, orEmpty(d.Labels), orNull(d.EndedAt())}
}

func orEmpty(labels store.Labels) store.Labels {
	if labels == nil {
		return store.Labels{}
	}
	return labels
}

// Detail is a delivery with its first and last attempts.
type Detail struct {
	Delivery
	History []queue.Attempt `json:"history"`
}

// Page is some of a queue's deliveries. Next, unless it is empty, is the `after` of the next page.
type Page struct {
	Deliveries []Delivery `json:"deliveries"`
	Next       string     `json:"next"`
}

// Changed is how many deliveries an action has changed or, in a dry run, would change.
type Changed struct {
	Count  int  `json:"count"`
	DryRun bool `json:"dry_run,omitempty"`
	// Redelivered is the count under its older name. Only a redelivery that was made has it.
	Redelivered *int `json:"redelivered,omitempty"`
}
