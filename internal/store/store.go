// Package store is the database under the queue and the idempotency keys: SQLite, or PostgreSQL
// for several instances. It hides how the two differ, encrypts what is private, and knows which
// instances are alive. Statements are written once, in the SQL that both understand.
package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// patience bounds each transaction and query, so that a database that hangs counts as one that is away.
const patience = 10 * time.Second

// ErrMaybeWritten marks a failed commit that may have taken effect all the same.
var ErrMaybeWritten = errors.New("the commit was not confirmed")

// Location says where a store is. One of its fields is set.
type Location struct {
	Path string // of an SQLite file
	URL  string // of a PostgreSQL database
}

// Store is an open database. It is safe for concurrent use.
type Store struct {
	Jobs Jobs
	Log  *slog.Logger

	db       database
	presence presence
	keyring  atomic.Pointer[Keyring]
	topics   topics

	complaints rate.Sometimes
	complained atomic.Bool

	closing chan struct{}
	chores  sync.WaitGroup
}

// Open creates or migrates the store, and joins its live instances.
func Open(at Location, log *slog.Logger) (*Store, error) {
	s := &Store{Log: log, closing: make(chan struct{}), complaints: rate.Sometimes{Interval: 10 * time.Second}}
	s.presence.id = rand.Text()
	s.keyring.Store(new(Keyring))
	var err error
	if at.URL != "" {
		s.db, s.Jobs, err = openPostgres(at.URL, log)
	} else {
		s.db, s.Jobs, err = openSQLite(at.Path, log)
	}
	if err != nil {
		return nil, err
	}
	if err = s.migrate(); err == nil {
		err = s.beat()
	}
	if err != nil {
		s.db.close()
		return nil, fmt.Errorf("%s: %w", s.db, err)
	}
	s.Every(beatInterval, func() { _ = s.note(s.beat()) })
	s.Every(beatInterval, s.removeDeadInstances)
	s.Every(beatInterval, s.keepRegistered)
	s.Every(time.Minute, func() { _ = s.Write(s.db.tidy) })
	return s, nil
}

// Close waits for the chores. Whatever this instance leaves unfinished, others may take over at once.
func (s *Store) Close() {
	close(s.closing)
	s.chores.Wait()
	_ = s.Write(func(tx *Tx) error { return tx.Exec(`DELETE FROM retry_instances WHERE id = $1`, s.Instance()) })
	s.db.close()
}

// Every runs a chore again and again, until the store closes.
func (s *Store) Every(interval time.Duration, chore func()) {
	s.chores.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-s.closing:
				return
			case <-ticker.C:
				chore()
			}
		}
	})
}

// Write runs change in a transaction, and returns once that is on disk. It may run change more
// than once, so change must do no more outside the database than assign its results.
func (s *Store) Write(change func(*Tx) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := s.note(s.db.write(ctx, change))
	if err == nil && s.complained.CompareAndSwap(true, false) {
		s.Log.Info("the store works again")
	}
	return err
}

// WriteWithRetry is Write for what must not be lost. It tries until that works, or until giveUp is closed.
func (s *Store) WriteWithRetry(giveUp <-chan struct{}, change func(*Tx) error) error {
	for {
		err := s.Write(change)
		if err == nil {
			return nil
		}
		select {
		case <-giveUp:
			return err
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// Read runs queries that wait for no writer. Each sees what was committed when it began.
func (s *Store) Read(look func(*Tx) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return s.note(look(&Tx{ctx: ctx, session: s.db.reader()}))
}

// note logs a failure, but not each of the many that come while a database is away.
func (s *Store) note(err error) error {
	if err != nil {
		s.complaints.Do(func() {
			s.complained.Store(true)
			s.Log.Error("the store is failing", "store", s.db.String(), "error", err)
		})
	}
	return err
}

// Expire deletes the rows of a table whose expires_at has passed, a few at a time.
func (s *Store) Expire(table string) {
	const batch = 500
	due := `SELECT id FROM ` + table + ` WHERE expires_at <= $1 ORDER BY expires_at LIMIT $2`
	now, more := s.Now().UnixMilli(), false
	_ = s.Read(func(tx *Tx) (err error) {
		more, err = tx.Get([]any{new(string)}, due, now, 1)
		return err
	})
	for deadline := time.Now().Add(time.Second); more && time.Now().Before(deadline); {
		var n int64
		err := s.Write(func(tx *Tx) (err error) {
			// The outer condition spares a row that was taken back into use meanwhile.
			n, err = tx.Count(`DELETE FROM `+table+` WHERE expires_at <= $1 AND id IN (`+due+`)`, now, batch)
			return err
		})
		more = err == nil && n == batch
	}
}
