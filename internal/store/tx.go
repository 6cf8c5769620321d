package store

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// database is what differs between SQLite and PostgreSQL.
type database interface {
	fmt.Stringer // names it, without a password

	// run calls change, perhaps more than once, and returns when it is done or ctx has ended.
	run(ctx context.Context, m mode, change func(*Tx) error) error
	// hasRoom reports whether so many more bytes would leave the disk enough for the backlog to drain.
	hasRoom(ctx context.Context, bytes int64) bool
	// erase takes what has been deleted out of the files, where that can be done.
	erase(context.Context, *Store) error

	// counts is a table, or a query in brackets, whose sums are the counts of deliveries.
	counts() (source string, args []any)
	groupCounts() (source string, first int64)
	foldCounts(*Store)

	// whenAlone calls f if it is certain that no other instance has the store open, and lets none open it meanwhile.
	whenAlone(f func() error) error

	notify(ctx context.Context, channel, payload string) error
	// listen calls ready, and then receive for each notification, until its connection or ctx ends.
	listen(ctx context.Context, channel string, ready func(), receive func(payload string)) error
	close()
}

// mode is how statements run.
type mode int

const (
	reading      mode = iota // each sees what was committed when it began
	transaction              // they commit together
	oneStatement             // it commits by itself, so no lock is held while its arguments travel
	heartbeat                // the same, and it waits for no connection that others use
)

// dialect is the pieces of SQL that differ.
type dialect struct {
	migrations            string // a folder
	now                   string // in milliseconds since 1970
	hasTable              string
	oneOf, inColumn       string // formats, for a parameter and for a query
	stretch               string // a format
	forUpdate, skipLocked string
	lock                  string // a statement for a list of names; empty where one transaction runs at a time
	hurry                 string // a statement that skips the sync, and takes the time for which the transaction may be idle
}

// sqlSession is a transaction or a pool of either driver.
type sqlSession interface {
	exec(ctx context.Context, statement string, args []any) (changed int64, err error)
	query(ctx context.Context, statement string, args []any, each func(Row) error) error
}

// Row is one result of a query.
type Row interface{ Scan(into ...any) error }

// Tx runs statements, whose parameters are $1, $2 and so on. Each is prepared once, so its text must not vary.
// SQLite would prepare one again whenever a bare parameter after LIMIT changes, so those are written `$1 + 0`.
type Tx struct {
	ctx     context.Context
	session sqlSession
	dialect *dialect
	after   *[]func()
}

// Exec runs a statement. In a transaction it may only be sent with the next, and its error may come from that or from the commit.
func (tx *Tx) Exec(statement string, args ...any) error {
	if p, ok := tx.session.(*pipeline); ok && len(args) > 0 {
		p.waiting.Queue(statement, args...)
		return nil
	}
	_, err := tx.Count(statement, args...)
	return err
}

// Count runs a statement, and returns how many rows it changed.
func (tx *Tx) Count(statement string, args ...any) (int64, error) {
	return tx.session.exec(tx.ctx, statement, args)
}

// Each calls read for each row of a query. read must run no statement of its own.
func (tx *Tx) Each(read func(Row) error, query string, args ...any) error {
	return tx.session.query(tx.ctx, query, args, read)
}

// Get scans the row of a query that gives one or none.
func (tx *Tx) Get(into []any, query string, args ...any) (found bool, err error) {
	err = tx.Each(func(row Row) error {
		found = true
		return row.Scan(into...)
	}, query, args...)
	return found, err
}

// Exists reports whether a query gives a row.
func (tx *Tx) Exists(query string, args ...any) (exists bool, err error) {
	_, err = tx.Get([]any{&exists}, `SELECT EXISTS (`+query+`)`, args...)
	return exists, err
}

// Lock keeps out other transactions that lock one of these names, until this one ends.
// It takes them in an order on which all agree.
func (tx *Tx) Lock(names ...string) error {
	if len(names) == 0 || tx.dialect.lock == "" {
		return nil
	}
	return tx.Exec(tx.dialect.lock, slices.Sorted(slices.Values(names)))
}

// Now reads the database's clock.
func (tx *Tx) Now() (time.Time, error) {
	var now int64
	_, err := tx.Get([]any{&now}, `SELECT `+tx.dialect.now)
	return time.UnixMilli(now), err
}

// ForUpdate ends a SELECT whose rows nobody else may change until this transaction ends.
func (tx *Tx) ForUpdate() string { return tx.dialect.forUpdate }

// SkipLocked is ForUpdate, but passes over the rows that another transaction has.
func (tx *Tx) SkipLocked() string { return tx.dialect.skipLocked }

// OneOf follows a column, and tests it against a parameter that is a []int64 or a []string.
func (tx *Tx) OneOf(parameter string) string { return fmt.Sprintf(tx.dialect.oneOf, parameter) }

// InColumn is OneOf for the results of a query, which are looked up one by one whatever the planner expects of them.
func (tx *Tx) InColumn(query string) string { return fmt.Sprintf(tx.dialect.inColumn, query) }

// Stretch is the condition that a column has a value, and that seq lies between two others, for an index on those two. Given the plain form,
// PostgreSQL may walk the primary key instead, through all rows. SQLite takes twice as long over the form that prevents that.
func (tx *Tx) Stretch(column, value, above, below string) string {
	return fmt.Sprintf(tx.dialect.stretch, column, value, above, below)
}

// AfterCommit has f called once the transaction has committed, or may have. It is for waking those who wait.
func (tx *Tx) AfterCommit(f func()) { *tx.after = append(*tx.after, f) }

// Column returns the values of a query with one column.
func Column[T any](tx *Tx, query string, args ...any) (values []T, err error) {
	err = tx.Each(func(row Row) error {
		values = append(values, *new(T))
		return row.Scan(&values[len(values)-1])
	}, query, args...)
	return values, err
}

// rows is what the drivers' results have in common.
type rows interface {
	Row
	Next() bool
	Err() error
}

func readRows(r rows, each func(Row) error) error {
	for r.Next() {
		if err := each(r); err != nil {
			return err
		}
	}
	return r.Err()
}
