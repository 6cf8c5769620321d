package operate

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/queue"
)

// Queues lists, by name, those that are configured here, are paused or have deliveries.
func (o *Operator) Queues() ([]Queue, error) {
	summaries, err := o.Engine.Summaries()
	all := []Queue{}
	for _, s := range summaries {
		all = append(all, queueOf(s))
	}
	return all, err
}

// Queue refuses a name that no queue has. The other methods begin with it, so that a typing error does not pass for success.
func (o *Operator) Queue(name string) (Queue, error) {
	all, err := o.Queues()
	if err != nil {
		return Queue{}, err
	}
	var names []string
	for _, q := range all {
		if q.Name == name {
			return q, nil
		}
		names = append(names, q.Name)
	}
	return Queue{}, noSuch("queue", name, names)
}

func (o *Operator) checkQueue(name string) error {
	if o.Engine.Served(name) != nil {
		return nil
	}
	_, err := o.Queue(name)
	return err
}

// SetPaused stops or resumes the attempts of a queue.
func (o *Operator) SetPaused(name string, paused bool) (Queue, error) {
	q, err := o.Queue(name)
	if err != nil {
		return q, err
	}
	q.Paused, err = paused, o.Engine.SetPaused(name, paused)
	Audit(o.Log, pauseAction(paused), name, err)
	return q, err
}

func pauseAction(paused bool) Action {
	if paused {
		return Pause
	}
	return Resume
}

// Deliveries returns a page of those that a filter selects.
func (o *Operator) Deliveries(ctx context.Context, name string, f Filter, from queue.Cursor) (Page, error) {
	if err := o.checkQueue(name); err != nil {
		return Page{}, err
	}
	found, next, err := o.Engine.List(ctx, name, f.Filter, from)
	page := Page{[]Delivery{}, next}
	for _, d := range found {
		page.Deliveries = append(page.Deliveries, deliveryOf(d))
	}
	return page, err
}

// Delivery returns one with its attempts.
func (o *Operator) Delivery(name, id string) (Detail, error) {
	return o.onDelivery(o.Engine.Get, name, id)
}

// Redeliver gives one delivery a fresh count and clock.
func (o *Operator) Redeliver(name, id string) (Detail, error) { return o.RedeliverFrom("", name, id) }

// RedeliverFrom refuses one that has left the state in which it was seen.
func (o *Operator) RedeliverFrom(seen queue.State, name, id string) (Detail, error) {
	d, err := o.onDelivery(func(name, id string) (*queue.Delivery, error) { return o.Engine.Redeliver(name, id, seen) }, name, id)
	Audit(o.Log, Redeliver, name, err, zap.String("id", id))
	return d, err
}

// Cancel ends one delivery.
func (o *Operator) Cancel(name, id string) (Detail, error) {
	d, err := o.onDelivery(o.Engine.Cancel, name, id)
	Audit(o.Log, Cancel, name, err, zap.String("id", id))
	return d, err
}

func (o *Operator) onDelivery(do func(name, id string) (*queue.Delivery, error), name, id string) (Detail, error) {
	if err := o.checkQueue(name); err != nil {
		return Detail{}, err
	}
	d, err := do(name, id)
	if err != nil {
		return Detail{}, withStatus(err)
	}
	return Detail{deliveryOf(d), append([]queue.Attempt{}, d.History...)}, nil
}

func withStatus(err error) error {
	switch {
	case errors.Is(err, queue.ErrNotFound):
		return refuse(http.StatusNotFound, "%w", err)
	case errors.Is(err, queue.ErrInFlight), errors.Is(err, queue.ErrDelivered), errors.Is(err, queue.ErrDropped), errors.Is(err, queue.ErrChanged):
		return refuse(http.StatusConflict, "%w", err)
	}
	return err
}

// Apply does an action to all the deliveries that a filter selects. A dry run only counts them.
func (o *Operator) Apply(ctx context.Context, action queue.Action, name string, f Filter, dryRun bool) (c Changed, err error) {
	if err := o.checkQueue(name); err != nil {
		return c, err
	}
	if action != queue.Redeliver && len(f.Text) == 0 {
		return c, Mistake("%s needs a filter; give one or more of %s", action, filterNames)
	}
	if dryRun {
		n, err := o.Engine.Count(ctx, action, name, f.Filter)
		return Changed{Count: n, DryRun: true}, err
	}
	c.Count, err = o.Engine.Apply(ctx, action, name, f.Filter)
	Audit(o.Log, Action(action), name, err, zap.String("filter", f.Text.Encode()), zap.Int("count", c.Count))
	if err != nil {
		return c, fmt.Errorf("%s has changed %d and did not finish; ask again for the rest: %w", action, c.Count, err)
	}
	if action == queue.Redeliver {
		c.Redelivered = new(c.Count)
	}
	return c, nil
}
