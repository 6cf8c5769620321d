package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

const (
	beatInterval = time.Second
	deadAfter    = 5 * time.Second
	// grace is how long an instance's own heartbeat must have been unbroken before it judges others.
	// After the database was away everyone's is old, and the living need a moment to show it.
	grace = 3 * time.Second
	// leaseTime is how long after a heartbeat began an instance counts on it. It ends a second before others may take over.
	leaseTime = deadAfter - time.Second
)

// presence is this instance's row in retry_instances. An instance without a row is dead, and its work is free to take.
type presence struct {
	id     string
	skew   atomic.Int64 // how far the database's clock is ahead of ours
	peers  atomic.Pointer[peers]
	joined chan struct{} // is nudged when another instance may have started

	mu                sync.Mutex
	steadySince, last time.Time
	lease             context.Context
	leaseEnd          *time.Timer
}

// peers counts the other live instances.
type peers struct {
	others         int
	ofFirstRelease int // they schedule by jobs, and announce nothing
	plain          int // they may write values without a secret
}

// Instance identifies this process among those that share the store.
func (s *Store) Instance() string { return s.presence.id }

// Instances counts the live ones, this one included, as the database last listed them.
func (s *Store) Instances() int { return s.presence.peers.Load().others + 1 }

// Now is the time by the database's clock, which all instances share.
func (s *Store) Now() time.Time { return time.Now().Add(time.Duration(s.presence.skew.Load())) }

// FirstReleaseIsLive reports that an instance of the first release shares the store.
func (s *Store) FirstReleaseIsLive() bool { return s.presence.peers.Load().ofFirstRelease > 0 }

// ErrLeaseLost is the cause with which a lease ends.
var ErrLeaseLost = errors.New("its instance lost touch with the store")

// Lease returns a context that ends before any other instance can take this one for dead. If it has ended, there
// is a new one after the next heartbeat that works, and [Everything] is announced.
func (s *Store) Lease() context.Context {
	s.presence.mu.Lock()
	defer s.presence.mu.Unlock()
	return s.presence.lease
}

func (s *Store) join() error {
	s.presence.id = rand.Text()
	s.presence.peers.Store(new(peers))
	if err := s.db.whenAlone(s.removePredecessors); err != nil {
		return err
	}
	if err := s.register(); err != nil {
		return err
	}
	if err := s.beat(); err != nil {
		return err
	}
	return s.meetPeers()
}

// removePredecessors spares a lone instance the wait for their heartbeats to run out. One of the first release gives no
// other sign of life, so it stays.
func (s *Store) removePredecessors() error {
	return s.removeInstances(func() bool { return true }, ` FROM retry_instances WHERE id IN (SELECT id FROM retry_members)`)
}

func (s *Store) register() error {
	return s.writeOne(`INSERT INTO retry_members VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET encrypts = $2`, s.Instance(), s.encrypts())
}

func (s *Store) leave() {
	_ = s.Write(func(tx *Tx) error {
		if err := tx.Exec(`DELETE FROM retry_instances WHERE id = $1`, s.Instance()); err != nil {
			return err
		}
		return tx.Exec(`DELETE FROM retry_members WHERE id = $1`, s.Instance())
	})
}

func (s *Store) beat() error {
	var theirs int64
	before := time.Now()
	err := s.run(leaseTime, heartbeat, func(tx *Tx) error {
		_, err := tx.Get([]any{&theirs}, `INSERT INTO retry_instances VALUES ($1, `+tx.dialect.now+`)
			ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at RETURNING seen_at`, s.Instance())
		return err
	})
	s.presence.record(before, time.UnixMilli(theirs), time.Now(), err == nil)
	if err == nil && s.presence.extendLease(before.Add(leaseTime)) {
		s.topics.receive(Everything)
	}
	return err
}

// extendLease reports whether it has had to start a new one.
func (p *presence) extendLease(until time.Time) (started bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leaseEnd != nil && p.leaseEnd.Stop() {
		p.leaseEnd.Reset(time.Until(until))
		return false
	}
	lease, end := context.WithCancelCause(context.Background())
	p.lease, p.leaseEnd = lease, time.AfterFunc(time.Until(until), func() { end(ErrLeaseLost) })
	return true
}

// meetPeers counts the other instances, and keeps this one's row in retry_members up to date.
func (s *Store) meetPeers() error {
	var found peers
	registered := false
	err := s.Read(func(tx *Tx) error {
		return tx.Each(func(row Row) error {
			var id string
			var encrypts sql.Null[bool]
			err := row.Scan(&id, &encrypts)
			if id == s.Instance() {
				registered = encrypts.Valid && encrypts.V == s.encrypts()
				return err
			}
			found.others++
			if !encrypts.Valid {
				found.ofFirstRelease++
			}
			if !encrypts.V {
				found.plain++
			}
			return err
		}, `SELECT i.id, m.encrypts FROM retry_instances i LEFT JOIN retry_members m ON m.id = i.id`)
	})
	if err != nil {
		return err
	}
	if before := s.presence.peers.Swap(&found); *before != found {
		s.topics.receive(Everything) // An instance that has died may have committed what it did not announce.
	}
	if !registered {
		return s.register()
	}
	return nil
}

// record takes in a heartbeat, for which the database read its clock between before and after.
func (p *presence) record(before, theirs, after time.Time, worked bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !worked {
		p.last = time.Time{}
		return
	}
	if after.Sub(p.last) > grace {
		p.steadySince = after
	}
	p.last = after
	// The skew moves only as far as this reading proves it wrong, so a slow answer does not disturb it.
	least, most := theirs.Sub(after)-time.Millisecond, theirs.Sub(before)+time.Millisecond
	p.skew.Store(int64(min(max(time.Duration(p.skew.Load()), least), most)))
}

func (p *presence) steady(now time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return now.Sub(p.last) <= grace && p.last.Sub(p.steadySince) > grace-beatInterval/2
}

// removeDeadInstances measures the others against this instance's own last heartbeat, so only the database's clock counts.
func (s *Store) removeDeadInstances() {
	_ = s.removeInstances(func() bool { return s.presence.steady(time.Now()) },
		` FROM retry_instances WHERE seen_at < (SELECT seen_at FROM retry_instances WHERE id = $1) - $2`, s.Instance(), deadAfter.Milliseconds())
}

// removeInstances takes those for dead that a clause selects, if mayJudge says yes inside the transaction.
func (s *Store) removeInstances(mayJudge func() bool, dead string, args ...any) error {
	if found, err := s.Exists(`SELECT 1`+dead, args...); !found {
		return err
	}
	var removed []string
	err := s.Write(func(tx *Tx) (err error) {
		removed = nil
		if !mayJudge() {
			return nil
		}
		if removed, err = Column[string](tx, `DELETE`+dead+` RETURNING id`, args...); err != nil {
			return err
		}
		return tx.Exec(`DELETE FROM retry_members WHERE id NOT IN (SELECT id FROM retry_instances)`)
	})
	if err == nil && len(removed) > 0 {
		s.Log.Warn("taking over from instances whose heartbeat has stopped", "instances", removed)
	}
	return err
}
