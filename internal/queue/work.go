package queue

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/riverqueue/river"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// work makes the attempt that a job stands for. It returns nil only when the job owns no delivery
// any more, since River then forgets it.
func (e *Engine) work(_ context.Context, job *river.Job[ticket]) error {
	notNow := river.JobSnooze(time.Second)
	q := e.served()[job.Args.Queue]
	if q == nil {
		return notNow
	}
	c := &claim{engine: e, queue: q, id: job.Args.ID, job: job.ID}
	if err := e.store.WriteWithRetry(e.stopping, c.take); err != nil || c.paused {
		return notNow
	}
	if c.delivery == nil {
		return nil
	}
	if err := c.attempt(); err != nil {
		return notNow
	}
	return nil
}

// claim is a job's hold on its delivery, for one attempt.
type claim struct {
	engine *Engine
	queue  *Queue
	id     string
	job    int64

	delivery *Delivery // as it was taken; nil if the job no longer owns it
	sealed   []byte
	paused   bool
}

// take counts the attempt before it is made, so that one that a crash cuts off counts too.
// It may follow a take whose commit was not confirmed.
func (c *claim) take(tx *store.Tx) error {
	c.delivery, c.paused = nil, false
	taken, err := deliveries(tx, `UPDATE retry_deliveries
		SET state = 'delivering', instance = $3, attempts = attempts + CASE WHEN instance = $3 THEN 0 ELSE 1 END
		WHERE id = $1 AND job = $2 AND state <> 'canceled' AND NOT EXISTS (SELECT 1 FROM retry_paused WHERE queue = $4)
		RETURNING`+columns, c.id, c.job, c.engine.store.Instance(), c.queue.Name)
	if err != nil {
		return err
	}
	if len(taken) == 0 {
		return c.standDown(tx)
	}
	c.delivery = taken[0]
	_, err = tx.Get([]any{&c.sealed}, `SELECT sealed FROM retry_requests WHERE seq = $1`, c.delivery.seq)
	return err
}

// standDown deals with a delivery that could not be taken.
func (c *claim) standDown(tx *store.Tx) error {
	d, err := find(tx, `id = $1`, c.id)
	if d != nil {
		d, err = d.lock(tx)
	}
	switch {
	case d == nil || d.job.V != c.job:
		return err
	case d.State == Canceled:
		return c.engine.retire(tx, d, d.KeepDead)
	}
	c.paused = true
	return c.engine.announcePause(tx, d.Queue) // this instance had not heard
}

func (c *claim) attempt() error {
	s, d := c.engine.store, c.delivery
	request, err := store.Unseal[Request](s, d.ID, c.sealed)
	if c.sealed = nil; err != nil { // another instance may have the secret, or this one after a reload
		return c.settle(Outcome{HeldBack: true, Err: err}, verdict{state: Pending, due: s.Now().Add(5 * time.Second)})
	}
	stamp(request, d)

	ctx, cancel := context.WithTimeout(context.Background(), c.queue.AttemptTimeout)
	defer cancel()
	began := s.Now()
	outcome := c.queue.Send(ctx, request)
	return c.settle(outcome, judge(c.queue.Policies, d, request, outcome, began, s.Now()))
}

func stamp(request *Request, d *Delivery) {
	if request.Header == nil {
		request.Header = http.Header{}
	}
	request.Header.Set("Retry-Delivery-Id", d.ID)
	request.Header.Set("Retry-Attempt", strconv.Itoa(d.Attempts))
	if strings.TrimSpace(request.Header.Get("Idempotency-Key")) == "" {
		request.Header.Set("Idempotency-Key", d.ID)
	}
}

// settle stores the outcome if the job still owns the delivery. It waits for a database that is away,
// since to give up would be to deliver again.
func (c *claim) settle(outcome Outcome, v verdict) (err error) {
	s := c.engine.store
	var response []byte
	if v.state.Ended() && outcome.Response != nil && !outcome.HeldBack {
		kept := *outcome.Response
		if int64(len(kept.Body)) > c.queue.MaxResponse {
			kept.Body, kept.Truncated = kept.Body[:c.queue.MaxResponse], true
		}
		if response, err = store.Seal(s, c.id, &kept); err != nil {
			return err
		}
	}
	var settled *Delivery
	err = s.WriteWithRetry(c.engine.stopping, func(tx *store.Tx) error {
		d, err := c.delivery.lock(tx)
		if settled = nil; d == nil || d.job.V != c.job {
			return err
		}
		settled = d
		return c.record(tx, d, v, response)
	})
	if err == nil && settled != nil {
		c.queue.Observe(settled, outcome)
		s.Announce(c.id)
	}
	return err
}

func (c *claim) record(tx *store.Tx, d *Delivery, v verdict, response []byte) error {
	if v.attempt == nil {
		d.Attempts--
	} else {
		d.LastStatus = v.attempt.Status
		d.remember(*v.attempt)
	}
	if !v.start.IsZero() {
		d.Policy, d.Start = v.policy, v.start
	}
	d.KeepDead = c.queue.KeepDead
	switch {
	case d.State == Canceled:
		return c.engine.retire(tx, d, d.KeepDead)
	case v.state == Pending:
		return c.engine.reschedule(tx, d, v.due)
	}
	d.State, d.Reason = v.state, v.reason
	if response != nil {
		if err := tx.Exec(`INSERT INTO retry_responses VALUES ($1, $2)`, d.seq, response); err != nil {
			return err
		}
	}
	switch {
	case d.State == Delivered:
		return c.engine.retire(tx, d, c.queue.Keep)
	case !d.inLine || !c.queue.StopOnDead:
		return c.engine.retire(tx, d, d.KeepDead)
	}
	// It stays in its line, and does not expire. An earlier one that was redelivered may still go.
	if err := d.dropJob(tx); err != nil {
		return err
	}
	if err := d.save(tx); err != nil {
		return err
	}
	return c.engine.advance(tx, d.line)
}
