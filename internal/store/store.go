// Package store is the database under the queue and the idempotency keys: SQLite, or PostgreSQL
// for several instances. It hides how the two differ, encrypts what is private, and knows which
// instances are alive. Statements are written once, in the SQL that both understand.
package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/caddy-retry/caddy-retry/internal/nudge"
)

// patience bounds each transaction and query, so that a database that hangs counts as one that is away.
const patience = 10 * time.Second

// Location says where a store is. It has a Path or a URL.
type Location struct {
	Path string    // of an SQLite file
	URL  string    // of a PostgreSQL database
	Disk DiskSpace // under Path; nil to ask the operating system
}

// Store is an open database. It is safe for concurrent use.
type Store struct {
	Log *slog.Logger

	db          database
	salt        string
	presence    presence
	topics      topics
	partWriters chan struct{}
	searches    chan struct{}

	keyring        atomic.Pointer[Keyring]
	keyringChanged chan struct{}
	sealedPlain    atomic.Pointer[time.Time] // when a value last was

	complaints rate.Sometimes
	complained atomic.Bool

	open   context.Context // ends when the store closes
	shut   context.CancelFunc
	chores sync.WaitGroup
}

// Open creates or migrates the store, and joins its live instances.
func Open(at Location, log *slog.Logger) (_ *Store, err error) {
	s := &Store{
		Log: log, complaints: rate.Sometimes{Interval: 10 * time.Second},
		partWriters: make(chan struct{}, partsAtOnce), searches: make(chan struct{}, searchesAtOnce), keyringChanged: make(chan struct{}, 1),
		topics: topics{send: make(chan struct{}, 1), waiters: map[string]map[chan<- struct{}]bool{}, unsent: map[string]bool{}},
	}
	s.keyring.Store(new(Keyring))
	s.presence.joined = make(chan struct{}, 1)
	if at.URL != "" {
		s.db, err = openPostgres(at.URL)
	} else {
		s.db, err = openSQLite(at)
	}
	if err != nil {
		return nil, classify(err)
	}
	if err = s.migrate(); err == nil {
		err = s.join()
	}
	if err != nil {
		s.db.close()
		return nil, fmt.Errorf("%s: %w", s.db, classify(err))
	}
	s.open, s.shut = context.WithCancel(context.Background())
	s.Every(beatInterval, func() { _ = s.beat() })
	s.Repeat(beatInterval, s.presence.joined, func() { _ = s.meetPeers() })
	s.Every(beatInterval, s.removeDeadInstances)
	s.Every(beatInterval, s.keepRegistered)
	s.Every(time.Second, func() { s.db.foldCounts(s) })
	s.Every(time.Second, func() { _, _ = s.deleteBodiesUnownedAt(s.Now()) })
	s.Repeat(time.Second, s.keyringChanged, s.encryptPlainValues)
	s.chores.Go(s.keepNotifying)
	s.chores.Go(s.keepListening)
	return s, nil
}

// Close waits for the chores. Whatever this instance leaves unfinished, others may take over at once.
func (s *Store) Close() {
	s.shut()
	s.chores.Wait()
	s.leave()
	s.db.close()
}

// Every runs a chore again and again, until the store closes.
func (s *Store) Every(interval time.Duration, chore func()) { s.Repeat(interval, nil, chore) }

// NowAndEvery is Every for a chore whose first run must not wait.
func (s *Store) NowAndEvery(interval time.Duration, chore func()) {
	first := make(chan struct{}, 1)
	nudge.Send(first)
	s.Repeat(interval, first, chore)
}

// Repeat is Every for a chore that can be asked to run sooner.
func (s *Store) Repeat(interval time.Duration, sooner <-chan struct{}, chore func()) {
	s.chores.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-s.open.Done():
				return
			case <-ticker.C:
			case <-sooner:
			}
			chore()
		}
	})
}

// pause reports whether the store is still open after it.
func (s *Store) pause(d time.Duration) bool {
	select {
	case <-s.open.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (s *Store) run(timeout time.Duration, m mode, change func(*Tx) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return s.runWithin(ctx, m, change)
}

func (s *Store) runWithin(ctx context.Context, m mode, change func(*Tx) error) error {
	return s.note(classify(s.db.run(ctx, m, change)))
}

// Write runs change in a transaction, and returns once that is on disk. It may run change more
// than once, so change must do no more outside the database than assign its results.
func (s *Store) Write(change func(*Tx) error) error {
	var after []func()
	err := s.run(patience, transaction, func(tx *Tx) error {
		after, tx.after = nil, &after
		return change(tx)
	})
	if err != nil && !errors.Is(err, ErrMaybeWritten) {
		return err
	}
	for _, f := range after {
		f()
	}
	if err == nil && s.complained.CompareAndSwap(true, false) {
		s.Log.Info("the store works again")
	}
	return err
}

// WriteUnsynced is Write for a change that a crash of the database may undo. It gives up when ctx ends, which must have a deadline.
// If this process freezes in it, it loses its locks after a second, before those who wait for them give up.
func (s *Store) WriteUnsynced(ctx context.Context, change func(*Tx) error) error {
	return s.runWithin(ctx, transaction, func(tx *Tx) error {
		if tx.dialect.hurry != "" {
			if err := tx.Exec(tx.dialect.hurry, "1s"); err != nil {
				return err
			}
		}
		return change(tx)
	})
}

func (s *Store) writeOne(statement string, args ...any) error {
	return s.run(patience, oneStatement, func(tx *Tx) error { return tx.Exec(statement, args...) })
}

// retry gives up on damaged data, which no later try would find mended.
func retry(ctx context.Context, write func() error) error {
	for {
		err := write()
		if err == nil || errors.Is(err, ErrDamaged) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// Read runs queries that wait for no writer. Each sees what was committed when it began.
func (s *Store) Read(look func(*Tx) error) error { return s.run(patience, reading, look) }

// ReadWithin is Read for a caller with less patience. ctx must have a deadline.
func (s *Store) ReadWithin(ctx context.Context, look func(*Tx) error) error {
	return s.runWithin(ctx, reading, look)
}

// Exists reports whether a query gives a row.
func (s *Store) Exists(query string, args ...any) (found bool, err error) {
	err = s.Read(func(tx *Tx) (err error) {
		found, err = tx.Exists(query, args...)
		return err
	})
	return found, err
}

// HasRoom is false if so many more bytes would leave SQLite's disk too little for the backlog to drain.
func (s *Store) HasRoom(bytes int64) bool { return s.db.hasRoom(s.open, bytes) }

// CheckRoom is HasRoom for something new. It logs, and returns, [ErrNoSpace].
func (s *Store) CheckRoom(bytes int64) error {
	if s.HasRoom(bytes) {
		return nil
	}
	return s.note(fmt.Errorf("%w for new requests; what is left is kept for delivering those that are stored", ErrNoSpace))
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
