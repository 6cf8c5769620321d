package store

import (
	"context"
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
)

// presence is this instance's row in retry_instances. An instance without a row is dead, and its work is free to take.
type presence struct {
	id   string
	skew atomic.Int64 // how far the database's clock is ahead of ours

	mu                sync.Mutex
	steadySince, last time.Time
}

// Instance identifies this process among those that share the store.
func (s *Store) Instance() string { return s.presence.id }

// Now is the time by the database's clock, which all instances share.
func (s *Store) Now() time.Time { return time.Now().Add(time.Duration(s.presence.skew.Load())) }

func (s *Store) beat() error {
	ctx, cancel := context.WithTimeout(context.Background(), deadAfter)
	defer cancel()
	before := time.Now()
	theirs, err := s.db.beat(ctx, s.Instance())
	s.presence.record(before, time.UnixMilli(theirs), time.Now(), err == nil)
	return err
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
	const dead = ` FROM retry_instances WHERE seen_at < (SELECT seen_at FROM retry_instances WHERE id = $1) - $2`
	var found bool
	_ = s.Read(func(tx *Tx) (err error) {
		found, err = tx.Exists(`SELECT 1`+dead, s.Instance(), deadAfter.Milliseconds())
		return err
	})
	if !found {
		return
	}
	var removed []string
	err := s.Write(func(tx *Tx) (err error) {
		removed = nil
		if !s.presence.steady(time.Now()) {
			return nil
		}
		if removed, err = Column[string](tx, `DELETE`+dead+` RETURNING id`, s.Instance(), deadAfter.Milliseconds()); err != nil {
			return err
		}
		return tx.Exec(`DELETE FROM river_leader WHERE leader_id NOT IN (SELECT id FROM retry_instances)`)
	})
	if err == nil && len(removed) > 0 {
		s.Log.Warn("taking over from instances whose heartbeat has stopped", "instances", removed)
	}
}
