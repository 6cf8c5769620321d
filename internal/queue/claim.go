package queue

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/store"
)

// claims is what this instance knows of its own claims.
type claims struct {
	mu   sync.Mutex
	last int64
	// users counts, for each token, the claim or the attempts that are at work under it. A row of this
	// instance with any other token is from a commit that was not confirmed, and nothing was sent for it.
	users map[int64]int
	// damaged is the rows that the database can neither read nor change, and which claims must pass over.
	damaged []int64
}

const maxDamaged = 10_000

func (c *claims) begin() (token int64, damaged []int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users == nil {
		c.users, c.last = map[int64]int{}, rand.Int64N(1<<62) // No two instances use the same tokens.
	}
	c.last++
	c.users[c.last] = 1
	return c.last, append([]int64{}, c.damaged...)
}

func (c *claims) addUsers(token int64, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.users[token] += n
	if c.users[token] == 0 {
		delete(c.users, token)
	}
}

func (c *claims) inUse(token int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.users[token] > 0
}

func (c *claims) passOver(seq int64) (added bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.damaged) >= maxDamaged {
		return false
	}
	c.damaged = append(c.damaged, seq)
	return true
}

// claim takes a batch of one queue's due deliveries, and starts their attempts.
type claim struct {
	engine   *Engine
	queue    *Queue
	schedule *schedule
	lease    context.Context // that was in force before the claim, and so for as long as it is sure to stand
	shares   []share

	token   int64
	damaged []int64
	groups  map[string]groupState // of its shares, as the claim found them
}

// taken is what a share came to.
type taken struct {
	deliveries []*Delivery
	next       int64 // nothing that is left in its lane is due earlier
	notBefore  int64 // its group makes no attempt earlier
	contended  bool  // another transaction has the rows that are due
}

func (c *claim) run() {
	e := c.engine
	c.token, c.damaged = e.claims.begin()
	defer e.claims.addUsers(c.token, -1)
	results := make([]taken, len(c.shares))
	err := e.store.Write(func(tx *store.Tx) (err error) {
		err = c.readGroups(tx)
		for i := 0; i < len(c.shares) && err == nil; i++ {
			results[i], err = c.take(tx, c.shares[i])
		}
		return err
	})
	if errors.Is(err, store.ErrDamaged) {
		err = nil
		for i, r := range c.shares {
			results[i] = c.takeAmidDamage(r)
		}
	}
	if err == nil {
		c.readRequests(results)
	}
	e.dispatcher.change(func() {
		c.schedule.claiming = false
		if err != nil {
			c.schedule.notBefore = e.store.Now().Add(250 * time.Millisecond)
		}
		for i, r := range c.shares {
			if err != nil {
				results[i] = taken{next: r.from}
			} else {
				c.schedule.setFailing(r.lane, c.groups[r.Group].failingSince.Valid)
			}
			c.start(r, results[i])
		}
	})
}

// readGroups asks the store, since another instance may have seen a group fail, or have paused it.
func (c *claim) readGroups(tx *store.Tx) (err error) {
	if c.queue.Groups == nil {
		return nil
	}
	names := make([]string, len(c.shares))
	for i, r := range c.shares {
		names[i] = r.Group
	}
	c.groups, err = groupStates(tx, `queue = $1 AND group_name`+tx.OneOf("$2"), c.queue.Name, names)
	return err
}

// inLane selects from a lane $1, $2, $3 what is due from $4 on, but not the rows in $5. The lower bound spares
// PostgreSQL the index entries of all that has been claimed since it last vacuumed.
func inLane(tx *store.Tx) string {
	return ` FROM retry_deliveries WHERE` + waiting + `AND queue = $1 AND group_name = $2 AND hold = $3 AND due_at >= $4
		AND NOT (seq` + tx.OneOf("$5") + `) AND NOT EXISTS (SELECT 1 FROM retry_paused WHERE queue = $1) `
}

// take counts each attempt before it is made, so that one that a crash cuts off counts too.
func (c *claim) take(tx *store.Tx, r share) (t taken, err error) {
	now := c.engine.store.Now().UnixMilli()
	switch g := c.groups[r.Group]; {
	case g.pausedAt.Valid:
		return taken{next: never}, nil // The resume brings the lane back.
	case g.heldUntil > now:
		return taken{next: r.from, notBefore: g.heldUntil}, nil
	case g.failingSince.Valid && !r.failing: // It has been given workers that a failing group must not have, and is planned again.
		return taken{next: r.from}, nil
	}
	t.deliveries, err = deliveries(tx, `WITH due AS MATERIALIZED (SELECT seq`+inLane(tx)+`AND due_at <= $6 ORDER BY due_at, seq LIMIT $7 + 0`+tx.SkipLocked()+`)
		UPDATE retry_deliveries SET state = 'delivering', instance = $8, claim = $9, attempts = attempts + 1
		WHERE seq`+tx.InColumn(`SELECT seq FROM due`)+`RETURNING`+columns,
		r.Queue, r.Group, r.Hold, r.from, c.damaged, now, r.workers, c.engine.store.Instance(), c.token)
	if err != nil {
		return t, err
	}
	slices.SortFunc(t.deliveries, func(a, b *Delivery) int { return cmp.Or(cmp.Compare(a.dueAt.V, b.dueAt.V), cmp.Compare(a.seq, b.seq)) })
	// A lane that has filled its share usually has more. That of a group usually has not, and would waste its next turn.
	if len(t.deliveries) == r.workers && c.queue.Groups == nil {
		t.next = t.deliveries[r.workers-1].dueAt.V
		return t, nil
	}
	t.next = never
	_, err = tx.Get([]any{&t.next}, `SELECT due_at`+inLane(tx)+`ORDER BY due_at, seq LIMIT 1`, r.Queue, r.Group, r.Hold, r.from, c.damaged)
	t.contended = len(t.deliveries) == 0 && t.next <= now
	return t, err
}

// readRequests spares the attempts a query each. One whose request it leaves out, or fails to read, reads its own.
func (c *claim) readRequests(results []taken) {
	var rows []int64
	claimed := map[int64]*Delivery{}
	for _, t := range results {
		for _, d := range t.deliveries {
			rows, claimed[d.seq] = append(rows, d.seq), d
		}
	}
	if len(rows) < 2 {
		return
	}
	_ = c.engine.store.Read(func(tx *store.Tx) error {
		return tx.Each(func(row store.Row) error {
			var seq int64
			var sealed []byte
			err := row.Scan(&seq, &sealed)
			if err == nil {
				claimed[seq].request = sealed
			}
			return err
		}, `SELECT seq, sealed FROM retry_requests WHERE seq`+tx.OneOf("$1")+`AND length(sealed) < 16384`, rows)
	})
}

// start is called under the dispatcher's lock.
func (c *claim) start(r share, t taken) {
	e := c.engine
	if now := e.store.Now(); t.contended && now.After(c.schedule.notBefore) {
		c.schedule.notBefore = now.Add(10 * time.Millisecond)
	}
	c.schedule.claimed(r, t)
	e.claims.addUsers(c.token, len(t.deliveries))
	for _, d := range t.deliveries {
		e.work.Go((&attempt{claim: c, share: r, delivery: d}).run)
	}
}

// takeAmidDamage takes one delivery. If it cannot, the index tells which row later claims must pass over.
func (c *claim) takeAmidDamage(r share) (t taken) {
	s := c.engine.store
	r.workers = 1
	err := s.Write(func(tx *store.Tx) (err error) {
		t, err = c.take(tx, r)
		return err
	})
	if err == nil {
		return t
	}
	var first []int64
	if errors.Is(err, store.ErrDamaged) {
		_ = s.Read(func(tx *store.Tx) (err error) {
			first, err = store.Column[int64](tx, `SELECT seq`+inLane(tx)+`ORDER BY due_at, seq LIMIT 1`, r.Queue, r.Group, r.Hold, r.from, c.damaged)
			return err
		})
	}
	if len(first) == 0 || !c.engine.claims.passOver(first[0]) {
		return taken{next: never} // The next poll brings the lane back.
	}
	s.Log.Error("a delivery is on or beside a damaged page of the database, and is passed over", "name", r.Queue, "seq", first[0])
	return taken{next: r.from}
}
