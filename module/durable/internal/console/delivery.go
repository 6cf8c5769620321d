package console

import (
	"net/http"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
)

type deliveryPage struct {
	operate.Detail
	Queue    string
	Timeline []timelineEntry
	// Holder names what keeps a pending delivery from being sent, if a pause does: "queue" or "group".
	Holder string

	ShowsContent bool
	Content      *operate.Content // nil if it is not shown, or cannot be read
	ContentFault string
}

// timelineEntry is an attempt, with what lay between it and the one before.
type timelineEntry struct {
	queue.Attempt
	Took, Waited time.Duration
	// Redelivered says that the count began again. Omitted counts the attempts before it that are not kept.
	Redelivered bool
	Omitted     int
	Succeeded   bool
}

func timelineOf(d operate.Detail) (entries []timelineEntry) {
	previous, ended := 0, d.AcceptedAt
	for i, a := range d.History {
		e := timelineEntry{Attempt: a, Took: time.Duration(a.DurationMS) * time.Millisecond, Waited: a.At.Sub(ended)}
		if a.Number <= previous {
			e.Redelivered, previous = true, 0
		}
		e.Omitted = a.Number - previous - 1
		// A policy may count a 2xx as a failure, so that is a success only if no retry has followed.
		last := i == len(d.History)-1
		e.Succeeded = a.Status/100 == 2 && (last && (d.State == queue.Delivered || d.Attempts == 0) || !last && d.History[i+1].Number <= a.Number)
		entries, previous, ended = append(entries, e), a.Number, a.At.Add(e.Took)
	}
	return entries
}

func (v *pageVisit) showDelivery(s pageSubject) (err error) {
	const shownOfBody = 64 << 10
	p := deliveryPage{Queue: s.queue, ShowsContent: v.operator.QueueViews[s.queue].ShowContent}
	if p.Detail, err = v.operator.Delivery(s.queue, s.id); err != nil {
		return err
	}
	p.Timeline = timelineOf(p.Detail)
	if p.Holder, err = v.holderOf(s.queue, p.Delivery); err != nil {
		return err
	}
	if p.ShowsContent {
		if content, err := v.operator.Content(s.queue, s.id, shownOfBody); err != nil {
			_, p.ContentFault = explain(err)
		} else {
			p.Content = &content
		}
	}
	return render(v, http.StatusOK, "delivery", "Delivery "+s.id, p)
}

func (v *pageVisit) holderOf(name string, d operate.Delivery) (string, error) {
	if d.State != queue.Pending {
		return "", nil
	}
	if q, err := v.operator.Queue(name); err != nil || q.Paused {
		return "queue", err
	}
	if g, err := v.operator.Group(name, d.Group); err != nil || g.Paused && !v.operator.IgnoresGroups(name) {
		return "group", err
	}
	return "", nil
}
