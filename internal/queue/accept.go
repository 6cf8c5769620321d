package queue

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"

	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/internal/store"
)

// The reasons for which a request is turned away.
var (
	ErrFull      = errors.New("the queue is full")
	ErrGroupFull = errors.New("the group has all the room that it may have")
	ErrMismatch  = errors.New("the key was used for another request")
)

// Keys relate a request to others. An empty one relates it to none.
type Keys struct {
	Order string
	// Group names whom the request is for. Groups take turns at the queue's workers.
	Group string
	// Labels are for operators to know the request by.
	Labels store.Labels
	// Unique is the same for a request and its repeats, which must also have the same Fingerprint.
	// The first is stored. Any others are forms under which the same key may have been stored earlier.
	Unique      []string
	Fingerprint store.Fingerprint
	// Revive lets a repeat take the place of a request that is dead, and so be delivered.
	Revive bool
}

// Accept stores a request durably. For a repeat it returns the first one's delivery instead.
func (e *Engine) Accept(ctx context.Context, q *Queue, request *Request, keys Keys) (d *Delivery, repeat bool, err error) {
	a := e.newAcceptance(q, request, keys)
	if a.size > replay.SmallBody || !e.store.HasRoom(a.size) { // Nothing is written for a repeat, or for a queue that is full.
		err = e.store.Read(func(tx *store.Tx) error { return a.run(tx, a.findFirst, a.checkGroupRoom, a.checkRoom) })
	}
	if err == nil && !a.decided() {
		err = a.write(ctx, request)
	}
	if err := cmp.Or(err, a.refusal); err != nil {
		return nil, false, err
	}
	return a.delivery, a.delivery.ID != a.id, nil
}

// acceptance is one request on its way into the store. It ends in a delivery or a refusal.
type acceptance struct {
	engine  *Engine
	queue   *Queue
	keys    Keys
	id      string
	size    int64
	request *store.Staged

	dead     *Delivery // that it revives
	group    usage     // what its group holds, if the queue has groups
	stored   bool
	delivery *Delivery
	refusal  error
}

func (e *Engine) newAcceptance(q *Queue, request *Request, keys Keys) *acceptance {
	keys.Group = store.Text(keys.Group)
	return &acceptance{engine: e, queue: q, keys: keys, id: rand.Text(), size: replay.Open(request.Content).Size()}
}

func (a *acceptance) decided() bool { return a.delivery != nil || a.refusal != nil }

func (a *acceptance) run(tx *store.Tx, steps ...func(*store.Tx) error) error {
	a.dead, a.stored, a.delivery, a.refusal = nil, false, nil, nil
	for _, step := range steps {
		if err := step(tx); err != nil || a.decided() {
			return err
		}
	}
	return nil
}

// admit takes its locks in the order that all transactions keep: the key, the line, the row, the group's room, the queue's.
func (a *acceptance) admit(tx *store.Tx) error {
	return a.run(tx, a.lockKey, a.findFirst, a.lockLine, a.checkGroupRoom, a.checkRoom, a.store)
}

func (a *acceptance) write(ctx context.Context, request *Request) (err error) {
	s := a.engine.store
	if err := s.CheckRoom(a.size); err != nil {
		a.engine.wanted.Store(max(a.engine.wanted.Load(), a.size))
		return err
	}
	if a.request, err = store.Stage(ctx, s, store.KindRequest, request); err != nil {
		return err
	}
	err = s.Write(a.admit)
	if err != nil || !a.stored {
		a.request.Discard()
	}
	return err
}

func (a *acceptance) hashed(kind, key string) sql.Null[string] {
	return sql.Null[string]{V: store.Hash(kind, a.queue.Name, key), Valid: key != ""}
}

func (a *acceptance) lockKey(tx *store.Tx) error {
	if len(a.keys.Unique) == 0 {
		return nil
	}
	return tx.Lock(a.hashed("unique", a.keys.Unique[0]).V)
}

func (a *acceptance) findFirst(tx *store.Tx) error {
	for _, key := range a.keys.Unique {
		var seq int64
		var fingerprint string
		found, err := tx.Get([]any{&seq, &fingerprint}, `SELECT seq, fingerprint FROM retry_deliveries WHERE unique_key = $1`, a.hashed("unique", key).V)
		switch {
		case err != nil:
			return err
		case !found:
			continue
		case !a.keys.Fingerprint.Matches(fingerprint):
			a.refusal = ErrMismatch
			return nil
		}
		first, err := find(tx, `seq = $1`, seq)
		a.meet(first)
		return err
	}
	return nil
}

// meet takes the first request with this key, which is nil if it has just expired.
func (a *acceptance) meet(first *Delivery) {
	a.dead, a.delivery = nil, first
	if first != nil && first.State == Dead && a.keys.Revive {
		a.dead, a.delivery = first, nil
	}
}

func (a *acceptance) lockLine(tx *store.Tx) error {
	if a.dead != nil {
		first, err := a.dead.lock(tx)
		a.meet(first)
		if first != nil || err != nil {
			return err
		}
	}
	if line := a.hashed("line", a.keys.Order); line.Valid {
		return tx.Lock(line.V)
	}
	return nil
}

func (a *acceptance) store(tx *store.Tx) (err error) {
	a.stored, a.delivery = true, a.dead
	if a.dead == nil {
		a.delivery, err = a.insert(tx)
	} else if err = a.engine.revive(tx, a.dead); err == nil {
		err = tx.Exec(`DELETE FROM retry_requests WHERE seq = $1`, a.dead.seq)
	}
	if err != nil {
		return err
	}
	return put(tx, "retry_requests", a.delivery, a.request)
}

func (a *acceptance) insert(tx *store.Tx) (_ *Delivery, err error) {
	d := &Delivery{ID: a.id, Queue: a.queue.Name, State: Pending, AcceptedAt: a.engine.store.Now(), Group: a.keys.Group}
	d.KeepDead, d.line, d.inLine = a.queue.KeepDead, a.hashed("line", a.keys.Order), a.keys.Order != ""
	d.Labels = a.keys.Labels
	behind := false
	if d.inLine {
		if behind, err = tx.Exists(`SELECT 1 FROM retry_deliveries WHERE line = $1 AND in_line`, d.line.V); err != nil {
			return nil, err
		}
	}
	if !behind {
		d.setDue(d.AcceptedAt)
		a.engine.announce(tx, d.lane(), d.dueAt.V)
	}
	var unique, fingerprint sql.Null[string]
	if len(a.keys.Unique) > 0 {
		unique, fingerprint = a.hashed("unique", a.keys.Unique[0]), some(a.engine.store.HashToKeep(a.keys.Fingerprint))
	}
	labels := d.labelIDs()
	_, err = tx.Get([]any{&d.seq}, `INSERT INTO retry_deliveries
		(id, queue, state, unique_key, fingerprint, line, in_line, group_name, due_at, size, attempts, record, accepted_at, label_bits)
		VALUES ($1, $2, 'pending', $3, $4, $5, $6, $7, $8, $9, 0, $10, $11, $12) RETURNING seq`,
		d.ID, d.Queue, unique, fingerprint, d.line, d.inLine, d.Group, d.dueAt, a.size, d.encode(), d.AcceptedAt.UnixMilli(), labelBits(labels))
	if err != nil {
		return nil, err
	}
	return d, indexLabels(tx, d.seq, labels)
}
