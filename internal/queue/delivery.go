package queue

import (
	"database/sql"
	"encoding/json"
	"slices"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/policy"
)

// State is where a delivery stands.
type State string

// The states. The last three are ends, though an operator can undo them.
const (
	Pending    State = "pending"
	Delivering State = "delivering"
	Delivered  State = "delivered"
	Dead       State = "dead"
	Canceled   State = "canceled"
)

// purged is the state of what is left of a delivery that was purged during an attempt. It holds the line until that ends, and nobody sees it.
const purged State = "purged"

// States lists them.
var States = []State{Pending, Delivering, Delivered, Dead, Canceled}

// Ended reports whether no attempt is to come.
func (s State) Ended() bool { return s != Pending && s != Delivering }

// Delivery is all that is known of an accepted request, except what it and its answer hold.
type Delivery struct {
	ID, Queue, Group string
	State            State
	Attempts         int
	AcceptedAt       time.Time
	Record

	// These are columns, which the store's migrations describe.
	seq                       int64
	line, instance            sql.Null[string]
	inLine                    bool
	hold                      string
	job, claim                sql.Null[int64]
	dueAt, endedAt, expiresAt sql.Null[int64]

	damaged bool   // its record could not be read
	request []byte // sealed, if its claim has read it
}

func (d *Delivery) lane() lane { return lane{d.Queue, d.Group, d.hold} }

// EndedAt is zero if it has not ended, or did so under schema 1.
func (d *Delivery) EndedAt() time.Time {
	if !d.endedAt.Valid {
		return time.Time{}
	}
	return time.UnixMilli(d.endedAt.V).UTC()
}

func (d *Delivery) setDue(due time.Time) {
	d.dueAt, d.NextAttemptAt = some(due.UnixMilli()), time.UnixMilli(due.UnixMilli()).UTC()
}

// Record is the part of a delivery that is stored as JSON.
type Record struct {
	Policy        string        `json:"policy,omitempty"`
	Start         time.Time     `json:"start,omitzero"` // of the first attempt
	NextAttemptAt time.Time     `json:"next_attempt_at,omitzero"`
	LastStatus    int           `json:"last_status,omitempty"`
	Reason        policy.Reason `json:"reason,omitempty"`
	History       []Attempt     `json:"history,omitempty"`
	// KeepDead is the queue's, for an end that comes when the queue is no longer configured.
	KeepDead time.Duration `json:"keep_dead"`
	CutOffs  []cutOff      `json:"cut_offs,omitempty"` // the latest, by a crash
	// KeyNames are those of the API keys with which an attempt may have been carried out.
	KeyNames []string     `json:"key_names,omitempty"`
	Labels   store.Labels `json:"labels,omitempty"`
	// PausedFor is the sum of its group's pauses, as far as Start has been moved for them.
	PausedFor time.Duration `json:"paused_for,omitempty"`
}

// afresh keeps only what outlasts a redelivery.
func (r *Record) afresh() {
	*r = Record{History: r.History, KeepDead: r.KeepDead, KeyNames: r.KeyNames, Labels: r.Labels}
}

// skipPauses moves the start by as long as the group has been paused since the last attempt, given the sum of all its pauses.
func (r *Record) skipPauses(sum time.Duration) {
	if !r.Start.IsZero() {
		r.Start = r.Start.Add(max(0, sum-r.PausedFor))
	}
	r.PausedFor = sum
}

// Attempt is an entry in a delivery's history.
type Attempt struct {
	Number     int       `json:"attempt"`
	At         time.Time `json:"at"`
	Status     int       `json:"status,omitempty"`
	Error      string    `json:"error,omitempty"`
	DurationMS int64     `json:"duration_ms"`
}

// remember keeps the first and the last 20.
func (r *Record) remember(a Attempt) {
	const kept = 20
	r.History = append(r.History, a)
	if len(r.History) > 2*kept {
		r.History = slices.Delete(r.History, kept, kept+1)
	}
}

func (r *Record) encode() string {
	text, _ := json.Marshal(r) // times before the year 10000 always encode
	return string(text)
}

func some[T any](value T) sql.Null[T] { return sql.Null[T]{V: value, Valid: true} }

// columns has casts for the times that a delivery can do without, which damage may have turned into something else.
const columns = ` seq, id, queue, state, line, in_line, group_name, hold, job, instance, claim, due_at,
	attempts, coalesce(record, ''), coalesce(CAST(accepted_at AS BIGINT), 0), CAST(ended_at AS BIGINT), CAST(expires_at AS BIGINT) `

// following selects the deliveries of queue $1 in state $2 that come after seq $3.
func following(tx *store.Tx) string {
	return ` FROM retry_deliveries WHERE queue = $1 AND ` + tx.Stretch("state", "$2", "$3", "9223372036854775807") + ` `
}

// deliveries runs a statement that gives those columns.
func deliveries(tx *store.Tx, statement string, args ...any) (found []*Delivery, err error) {
	err = tx.Each(func(row store.Row) error {
		d := new(Delivery)
		var record string
		var acceptedAt int64
		err := row.Scan(&d.seq, &d.ID, &d.Queue, &d.State, &d.line, &d.inLine, &d.Group, &d.hold, &d.job, &d.instance, &d.claim, &d.dueAt,
			&d.Attempts, &record, &acceptedAt, &d.endedAt, &d.expiresAt)
		if err != nil {
			return err
		}
		d.AcceptedAt, found = time.UnixMilli(acceptedAt).UTC(), append(found, d)
		d.decode(record)
		return nil
	}, statement, args...)
	return found, err
}

// decode reads a record, and brings it up to date with the statements that change many rows and not their records.
func (d *Delivery) decode(record string) {
	if json.Unmarshal([]byte(record), &d.Record) != nil {
		const keepDamaged = 14 * 24 * time.Hour
		d.Record, d.damaged = Record{KeepDead: keepDamaged}, true
	}
	if d.State.Ended() {
		return
	}
	if d.Reason != "" {
		d.afresh()
	}
	if d.dueAt.Valid {
		d.setDue(time.UnixMilli(d.dueAt.V))
	}
}

// find returns the first delivery that a condition selects, or nil.
func find(tx *store.Tx, condition string, args ...any) (*Delivery, error) {
	found, err := deliveries(tx, `SELECT`+columns+`FROM retry_deliveries WHERE `+condition, args...)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	return found[0], nil
}

// lock returns the delivery as it is now, or nil if it is gone, for this transaction alone to change.
// Its line is locked first, in every transaction.
func (d *Delivery) lock(tx *store.Tx) (*Delivery, error) {
	if d.line.Valid {
		if err := tx.Lock(d.line.V); err != nil {
			return nil, err
		}
	}
	return find(tx, `seq = $1`+tx.ForUpdate(), d.seq)
}

func (d *Delivery) save(tx *store.Tx) error {
	return tx.Exec(`UPDATE retry_deliveries
		SET state = $2, in_line = $3, hold = $4, job = $5, instance = $6, claim = $7, due_at = $8,
			attempts = $9, record = $10, ended_at = $11, expires_at = $12 WHERE seq = $1`,
		d.seq, string(d.State), d.inLine, d.hold, d.job, d.instance, d.claim, d.dueAt, d.Attempts, d.encode(), d.endedAt, d.expiresAt)
}
