package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
)

// maxBatch bounds how many changes share a transaction.
const maxBatch = 128

var errClosed = errors.New("the store is closed")

// sqliteWriter owns the connection that writes. Changes that arrive together share a transaction, and so its sync.
type sqliteWriter struct {
	conn            *sql.Conn
	session         *sqliteSession
	changes         chan *pendingChange
	chores          chan func()
	closing, closed chan struct{}
}

type pendingChange struct {
	result chan error

	mu     sync.Mutex
	change func(*Tx) error // nil once its caller has given up
	ran    bool
}

func startWriter(conn *sql.Conn) *sqliteWriter {
	w := &sqliteWriter{
		conn: conn, session: &sqliteSession{prepare: conn.PrepareContext},
		changes: make(chan *pendingChange), chores: make(chan func()), closing: make(chan struct{}), closed: make(chan struct{}),
	}
	go w.writeBatches()
	return w
}

func (w *sqliteWriter) close() {
	close(w.closing)
	<-w.closed
	for _, statement := range w.session.statements.Range { // A connection with open statements stays open.
		_ = statement.(*sql.Stmt).Close()
	}
	_ = w.conn.Close()
}

// write returns when ctx ends at the latest. From then on change is not run.
func (w *sqliteWriter) write(ctx context.Context, change func(*Tx) error) error {
	pending := &pendingChange{change: change, result: make(chan error, 1)}
	select {
	case w.changes <- pending:
		select {
		case err := <-pending.result:
			return err
		case <-ctx.Done():
		}
	case <-w.closing:
		return errClosed
	case <-ctx.Done():
	}
	pending.mu.Lock()
	defer pending.mu.Unlock()
	pending.change = nil
	if pending.ran {
		return fmt.Errorf("%w: %w", ErrMaybeWritten, ctx.Err())
	}
	return fmt.Errorf("waiting to write: %w", ctx.Err())
}

// betweenTransactions lends the connection for what SQLite does not allow inside one.
func (w *sqliteWriter) betweenTransactions(ctx context.Context, chore func(*sql.Conn) error) error {
	result := make(chan error, 1)
	select {
	case w.chores <- func() { result <- chore(w.conn) }:
		return <-result
	case <-w.closing:
		return errClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *pendingChange) run(tx *Tx) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.change == nil {
		return nil
	}
	p.ran = true
	return p.change(tx)
}

func (w *sqliteWriter) writeBatches() {
	defer close(w.closed)
	for {
		select {
		case <-w.closing:
			return
		case chore := <-w.chores:
			chore()
		case first := <-w.changes:
			w.commit([]*pendingChange{first}, true)
		}
	}
}

// commit writes a batch. If that fails, each change gets a transaction of its own, so that one
// that is too large for the disk does not take the small ones with it.
func (w *sqliteWriter) commit(batch []*pendingChange, takeMore bool) {
	tx := &Tx{ctx: context.Background(), session: w.session, dialect: &sqliteDialect}
	err := tx.Exec(`BEGIN IMMEDIATE`)
	began := err == nil
	for i := 0; err == nil && i < len(batch); i++ {
		err = batch[i].run(tx)
		if takeMore {
			batch = w.gather(batch)
		}
	}
	if err == nil {
		err = tx.Exec(`COMMIT`)
	}
	if err != nil && began {
		_ = tx.Exec(`ROLLBACK`) // After some errors SQLite has done that itself.
	}
	for _, pending := range batch {
		if err != nil && began && len(batch) > 1 {
			w.commit([]*pendingChange{pending}, false)
		} else {
			pending.result <- err
		}
	}
}

func (w *sqliteWriter) gather(batch []*pendingChange) []*pendingChange {
	for len(batch) < maxBatch {
		select {
		case pending := <-w.changes:
			batch = append(batch, pending)
		default:
			return batch
		}
	}
	return batch
}
