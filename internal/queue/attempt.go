package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/policy"
)

// The reasons for a death that only a queue has.
const (
	Unreadable       policy.Reason = "unreadable"
	Interrupted      policy.Reason = "interrupted"
	ForbiddenAddress policy.Reason = "forbidden_address"
	PausedTooLong    policy.Reason = "paused_too_long"
)

// attempt is one claimed delivery, from its claim until its outcome is stored.
type attempt struct {
	*claim
	share    share
	delivery *Delivery         // as it was claimed
	request  *Request          // nil until it has been read
	trail    *outcome.KeyTrail // nil until it is sent

	probeEnded bool // guarded by the dispatcher's lock
}

func (a *attempt) run() {
	ctx, cancel := context.WithCancelCause(a.engine.attempts)
	defer cancel(nil)
	if a.delivery.line.Valid { // Once another instance takes it over, this one must not arrive after its successors.
		defer context.AfterFunc(a.lease, func() { cancel(context.Cause(a.lease)) })()
	}
	a.delivery.skipPauses(a.groups[a.share.Group].pausedFor)
	o, v := a.deliver(ctx)
	if o.Release != nil {
		defer o.Release()
	}
	o.Unsent = v.attempt == nil
	a.endProbe(o)
	if err := a.settle(o, v); errors.Is(err, store.ErrDamaged) {
		// The claim stays in use. To give it up would be to send the request again and again.
		a.engine.store.Log.Error("the outcome of an attempt cannot be stored", "name", a.queue.Name, "id", a.delivery.ID, "error", err)
	} else if err == nil {
		a.engine.claims.addUsers(a.token, -1)
	}
	a.engine.dispatcher.change(func() {
		if a.queue.Groups != nil && (v.failed || v.state == Delivered) {
			a.schedule.attempted(a.share.lane, v.failed)
		}
		a.schedule.release(a.share, 1)
	})
}

// deliver sends the request, unless something stands in the way, and says what follows.
func (a *attempt) deliver(ctx context.Context) (Outcome, verdict) {
	s, d := a.engine.store, a.delivery
	if d.cutOffTooOften(a.queue.Policies) {
		return Outcome{Err: errors.New("its attempts keep being cut off by a crash")}, verdict{state: Dead, reason: Interrupted}
	}
	request, err := a.engine.requestOf(d)
	a.request = request
	switch {
	case errors.Is(err, store.ErrDamaged):
		return Outcome{Err: err}, verdict{state: Dead, reason: Unreadable}
	case errors.Is(err, store.ErrNoSecret):
		o := Outcome{Err: err, Hold: &outcome.Hold{ID: "secret"}, Hint: 5 * time.Second}
		return o, judgeHeld(a.queue.Policies, d, o.Hold, s.Now())
	case err != nil:
		return Outcome{Err: err}, verdict{state: Pending, due: s.Now().Add(time.Second)}
	}
	if cause := cmp.Or(context.Cause(ctx), context.Cause(a.lease)); cause != nil {
		return Outcome{Err: cause}, verdict{state: Pending, due: d.NextAttemptAt}
	}
	request.Stamp(d)

	began := s.Now()
	a.trail = outcome.NewKeyTrail(d.KeyNames, len(d.CutOffs) > 0)
	o := a.queue.Send(ctx, request, outcome.Terms{Permitted: func() { a.endProbe(Outcome{}) }, KeyTrail: a.trail})
	if cause := context.Cause(ctx); cause != nil && o.Response == nil {
		o.Kind, o.Err = "", fmt.Errorf("interrupted: %w", cause)
		return o, verdict{state: Pending, due: d.NextAttemptAt, attempt: entryFor(d, o, began, s.Now())}
	}
	if o.Hold != nil {
		return o, judgeHeld(a.queue.Policies, d, o.Hold, s.Now())
	}
	return o, judge(a.queue.Policies, d, request, o, began, s.Now())
}

func (e *Engine) requestOf(d *Delivery) (*Request, error) {
	return store.ReadSealed(func() (*Request, error) { return readRequest(e.store, d) })
}

func readRequest(s *store.Store, d *Delivery) (*Request, error) {
	if d.damaged {
		return nil, fmt.Errorf("reading the record of %s: %w", d.ID, store.ErrDamaged)
	}
	if d.request == nil {
		err := s.Read(func(tx *store.Tx) error {
			_, err := tx.Get([]any{&d.request}, `SELECT sealed FROM retry_requests WHERE seq = $1`, d.seq)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	defer func() { d.request = nil }()
	return store.Unseal[Request](s, store.KindRequest, d.ID, d.request)
}

// endProbe tells the holds what the attempt has met: the one that it came from, and the one that it now joins.
func (a *attempt) endProbe(o Outcome) {
	from, to := a.share.hold, holdID(o.Hold)
	if from == nil && to == "" {
		return
	}
	a.engine.dispatcher.change(func() {
		now := a.engine.store.Now()
		switch {
		case from == nil || a.probeEnded:
		case to == a.share.Hold:
			from.missed(a.share.alone, now)
		default:
			from.passed(a.queue.Concurrency)
		}
		a.probeEnded = true
		if to != "" && a.engine.dispatcher.served[a.queue.Name] == a.queue { // After a reload, the control may be gone.
			a.schedule.hold(to).closed(o, now)
			if a.queue.Groups != nil && a.request != nil { // One that this instance cannot open says nothing about the rest of its group.
				a.schedule.group(a.share.Group).heldBy = to
			}
		}
	})
}

// holdID is a hash, since a hold may be named after an address that a client has chosen.
func holdID(h *outcome.Hold) string {
	if h == nil {
		return ""
	}
	return store.Hash(h.ID)[:16]
}
