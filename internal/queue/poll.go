package queue

import (
	"errors"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// waiting is the condition of the index retry_deliveries_due.
const waiting = ` state = 'pending' AND due_at IS NOT NULL `

// firstOfEachLane steps through that index from lane to lane, so its cost does not grow with the backlog.
// It has no join, for which PostgreSQL might read the whole table. Given a bare column after the first,
// SQLite would seek by the first alone.
func firstOfEachLane(tx *store.Tx) string {
	const first = `ORDER BY queue, group_name, hold, due_at, seq LIMIT 1`
	return `WITH RECURSIVE firsts (seq) AS (
		SELECT (SELECT seq FROM retry_deliveries WHERE` + waiting + first + `)
		UNION ALL
		SELECT (SELECT (SELECT seq FROM retry_deliveries WHERE` + waiting + `
				AND (queue, group_name, hold, due_at) >= (d.queue, d.group_name || '', d.hold || '', 9223372036854775807) ` + first + `)
			FROM retry_deliveries d WHERE d.seq = firsts.seq)
		FROM firsts WHERE seq IS NOT NULL)
	SELECT queue, group_name, hold, due_at FROM retry_deliveries
	WHERE seq` + tx.InColumn(`SELECT seq FROM firsts`) + `AND queue NOT IN (SELECT queue FROM retry_paused)`
}

// everyLane gives the same from the whole of the index, without a look at any row.
func everyLane(*store.Tx) string {
	return `SELECT queue, group_name, hold, min(due_at) FROM retry_deliveries WHERE` + waiting + `
	AND queue NOT IN (SELECT queue FROM retry_paused) GROUP BY queue, group_name, hold`
}

// lanesPerPause is for how many lanes a poll waits one more pause, so that many groups take no more of a core than few.
const lanesPerPause = 1000

// keepPolling finds the work that nobody has announced, such as what was stored before a start.
func (d *dispatcher) keepPolling() {
	s, toldOfWait := d.engine.store, false
	for {
		pause := 5 * time.Second
		if s.MustPoll() {
			pause = 250 * time.Millisecond
		}
		if len(d.queues()) > 0 {
			lanes, err := d.poll()
			pause += pause * time.Duration(lanes) / lanesPerPause
			if err != nil {
				pause = time.Second
			}
			if s.FirstReleaseIsLive() && !toldOfWait {
				toldOfWait = true
				s.Log.Info("this instance accepts requests, and will deliver them when the instances with schema 1 have stopped")
			}
		}
		select {
		case <-d.engine.running.Done():
			return
		case <-d.pollNow:
		case <-time.After(pause):
		}
	}
}

// poll returns how many lanes it has found.
func (d *dispatcher) poll() (lanes int, err error) {
	found := map[lane]int64{}
	read := func(query func(*store.Tx) string) error {
		return d.engine.store.Read(func(tx *store.Tx) error {
			return tx.Each(func(row store.Row) error {
				var l lane
				var due int64
				err := row.Scan(&l.Queue, &l.Group, &l.Hold, &due)
				found[l] = due
				return err
			}, query(tx))
		})
	}
	err = read(firstOfEachLane)
	if errors.Is(err, store.ErrDamaged) {
		err = read(everyLane)
	}
	groups := d.readGroups(found)
	d.change(func() {
		for l, due := range found {
			if s, g := d.schedules[l.Queue], groups[l.Queue][l.Group]; s != nil && !g.pausedAt.Valid {
				s.due.note(l, due, g.heldUntil)
				s.setFailing(l, g.failingSince.Valid)
			}
		}
		for _, s := range d.schedules {
			s.forgetIdle(d.engine.store.Now())
		}
	})
	return len(found), err
}

// readGroups spares the dispatcher a claim for each group that cannot go. A claim finds out what it fails to read.
func (d *dispatcher) readGroups(lanes map[lane]int64) map[string]map[string]groupState {
	byQueue, served := map[string]map[string]groupState{}, d.queues()
	for l := range lanes {
		if _, asked := byQueue[l.Queue]; !asked && served[l.Queue] != nil && served[l.Queue].Groups != nil {
			_ = d.engine.store.Read(func(tx *store.Tx) (err error) {
				byQueue[l.Queue], err = groupStates(tx, `queue = $1`, l.Queue)
				return err
			})
		}
	}
	return byQueue
}
