package queue

import (
	"cmp"
	"database/sql"
	"errors"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/policy"
)

// cutOff is an attempt whose instance died, and when that was found.
type cutOff struct {
	Attempt int       `json:"attempt"`
	At      time.Time `json:"at"`
}

// overtime is how many attempts past its limits a delivery gets for those that were cut off.
// There is a bound because the request itself may be what brings its instance down.
const overtime = 2

func (d *Delivery) cutOffTooOften(policies *policy.Set) bool {
	if len(d.CutOffs) <= overtime {
		return false
	}
	attempts, elapsed := d.limits(policies)
	earliest := d.CutOffs[0]
	return earliest.Attempt >= attempts || earliest.At.Sub(d.Start) > elapsed
}

// rescue takes back the claims under which nobody is at work: those of dead instances, and this one's that it never heard of.
func (e *Engine) rescue() {
	if e.store.FirstReleaseIsLive() {
		return
	}
	var stray []*Delivery
	_ = e.store.Read(func(tx *store.Tx) error {
		return tx.Each(func(row store.Row) error {
			d := new(Delivery)
			err := row.Scan(&d.seq, &d.line, &d.instance, &d.claim)
			if err == nil && (d.instance.V != e.store.Instance() || !e.claims.inUse(d.claim.V)) {
				stray = append(stray, d)
			}
			return err
		}, `SELECT seq, line, instance, claim FROM retry_deliveries
			WHERE instance IS NOT NULL AND (instance = $1 OR instance NOT IN (SELECT id FROM retry_instances))`, e.store.Instance())
	})
	for _, seen := range stray {
		if err := e.store.Write(func(tx *store.Tx) error { return e.takeBack(tx, seen) }); err != nil && !errors.Is(err, store.ErrDamaged) {
			return
		}
	}
}

func (e *Engine) takeBack(tx *store.Tx, seen *Delivery) error {
	d, err := seen.lock(tx)
	if d == nil || d.instance != seen.instance || d.claim != seen.claim {
		return err
	}
	if d.State == purged {
		return e.remove(tx, d)
	}
	now := e.store.Now().UTC()
	d.claim = sql.Null[int64]{}
	if d.instance.V == e.store.Instance() {
		d.Attempts--
	} else {
		d.remember(Attempt{Number: d.Attempts, At: d.NextAttemptAt, Error: "interrupted: its instance stopped"})
		d.Start, d.CutOffs = cmp.Or(d.Start, now), append(d.CutOffs[max(0, len(d.CutOffs)-overtime):], cutOff{d.Attempts, now})
	}
	if d.State == Canceled {
		tx.AfterCommit(func() { e.store.Announce(d.ID) })
		return e.retire(tx, d, d.KeepDead)
	}
	return e.reschedule(tx, d, cmp.Or(d.NextAttemptAt, now)) // That is before whatever has become due since.
}

// adoptJobs gives a due time to each delivery that schema 1 left with a job, once no instance can be working on those.
func (e *Engine) adoptJobs() {
	const unadopted = ` FROM retry_deliveries WHERE job IS NOT NULL AND instance IS NULL ORDER BY seq LIMIT $1 + 0`
	if found, _ := e.store.Exists(`SELECT 1`+unadopted, 1); !found || e.store.FirstReleaseIsLive() {
		return
	}
	_ = e.store.InBatches(func(tx *store.Tx, most int) (int64, error) {
		found, err := deliveries(tx, `SELECT`+columns+unadopted+tx.SkipLocked(), most)
		for i := 0; i < len(found) && err == nil; i++ {
			err = e.reschedule(tx, found[i], cmp.Or(found[i].NextAttemptAt, found[i].AcceptedAt))
		}
		return int64(len(found)), err
	})
}
