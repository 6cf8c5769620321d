package store

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// sqlite has one connection that writes, and a few that read.
type sqlite struct {
	path          string
	writer        *sqliteWriter
	pool, readers *sql.DB
	reading       *sqliteSession
	diskSpace     DiskSpace
	users         *usersLock
}

// busyTimeout is how long a connection waits for one of another process.
const busyTimeout = "busy_timeout(5000)"

var sqliteDialect = dialect{
	migrations: "migrations/sqlite",
	now:        `CAST(unixepoch('subsec') * 1000 AS INTEGER)`,
	hasTable:   `SELECT 1 FROM sqlite_master WHERE name = $1`,
	oneOf:      ` IN (SELECT value FROM json_each(%s)) `,
	inColumn:   ` IN (%s) `,
	stretch:    `%s = %s AND seq > %s AND seq < %s`,
}

// DiskSpace measures the disk that a folder is on, in bytes.
type DiskSpace interface {
	Measure(folder string) (free, total int64, err error)
}

type realDisk struct{}

func (realDisk) Measure(folder string) (free, total int64, err error) { return diskSpace(folder) }

func openSQLite(at Location) (database, error) {
	path, err := filepath.Abs(at.Path)
	if err == nil {
		err = createPrivately(path)
	}
	if err != nil {
		return nil, err
	}
	db := &sqlite{path: path, diskSpace: cmp.Or[DiskSpace](at.Disk, realDisk{})}
	if db.users, err = openUsersLock(path); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	db.pool = openFile(path, "&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=fullfsync(1)"+
		"&_pragma=secure_delete(1)&_pragma=foreign_keys(1)&_pragma=journal_size_limit(16777216)&_pragma=temp_store(memory)&_pragma=cache_size(-8192)")
	conn, err := db.pool.Conn(context.Background())
	if err != nil {
		_ = db.pool.Close()
		db.users.close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	db.writer = startWriter(conn)
	db.readers = openFile(path, "&_pragma=query_only(1)")
	db.readers.SetMaxOpenConns(4)
	db.readers.SetMaxIdleConns(4)
	db.reading = &sqliteSession{prepare: db.readers.PrepareContext}
	return db, nil
}

// openFile connects later. The path is absolute, and each of the parameters starts with an ampersand.
func openFile(path, parameters string) *sql.DB {
	file := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}
	pool, _ := sql.Open("sqlite", file.String()+"?_pragma="+busyTimeout+parameters) // It fails only for a driver that is not linked.
	return pool
}

// createPrivately leaves a file that exists unopened: closing it would drop this process's locks on it.
func createPrivately(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return file.Close()
}

func (db *sqlite) String() string { return db.path }

func (db *sqlite) close() {
	_ = db.readers.Close()
	db.writer.close()
	_ = db.pool.Close()
	db.users.close()
}

func (db *sqlite) whenAlone(f func() error) error { return db.users.whenAlone(f) }

func (db *sqlite) run(ctx context.Context, m mode, change func(*Tx) error) error {
	if m == reading {
		return change(&Tx{ctx: ctx, session: db.reading, dialect: &sqliteDialect})
	}
	return db.writer.write(ctx, change)
}

func (db *sqlite) counts() (source string, args []any)       { return `retry_counts`, nil }
func (db *sqlite) groupCounts() (source string, first int64) { return `retry_group_counts`, 0 }
func (db *sqlite) foldCounts(*Store)                         {}

// Instances that share a file have no way to tell each other anything, so they poll.
func (db *sqlite) notify(context.Context, string, string) error { return nil }
func (db *sqlite) listen(context.Context, string, func(), func(string)) error {
	return errors.ErrUnsupported
}

// hasRoom keeps a reserve of the disk, in which the backlog can drain. Free pages in the file count too,
// but half of the reserve must be outside it, for the write-ahead log.
func (db *sqlite) hasRoom(ctx context.Context, bytes int64) bool {
	free, total, err := db.diskSpace.Measure(filepath.Dir(db.path))
	reserve := min(total/4, 64<<20)
	if err != nil || free >= reserve+bytes {
		return true
	}
	var reusable int64
	_ = db.run(ctx, reading, func(tx *Tx) error {
		_, err := tx.Get([]any{&reusable}, `SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size`)
		return err
	})
	return free >= reserve/2 && free+reusable >= reserve+bytes
}

// sqliteSession prepares each statement once.
type sqliteSession struct {
	prepare    func(context.Context, string) (*sql.Stmt, error)
	statements sync.Map // by their text, which is always a constant
}

// statement also turns a list among the arguments into JSON, which is how SQLite takes one.
func (s *sqliteSession) statement(ctx context.Context, text string, args []any) (*sql.Stmt, error) {
	for i, arg := range args {
		switch list := arg.(type) {
		case []int64:
			args[i] = jsonArray(list)
		case []string:
			args[i] = jsonArray(list)
		}
	}
	if prepared, ok := s.statements.Load(text); ok {
		return prepared.(*sql.Stmt), nil
	}
	fresh, err := s.prepare(ctx, text)
	if err != nil {
		return nil, err
	}
	prepared, twice := s.statements.LoadOrStore(text, fresh)
	if twice {
		_ = fresh.Close()
	}
	return prepared.(*sql.Stmt), nil
}

func jsonArray[T int64 | string](list []T) string {
	encoded, _ := json.Marshal(append([]T{}, list...)) // Numbers and strings always encode.
	return string(encoded)
}

func (s *sqliteSession) exec(ctx context.Context, text string, args []any) (int64, error) {
	statement, err := s.statement(ctx, text, args)
	if err != nil {
		return 0, err
	}
	result, err := statement.ExecContext(ctx, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (s *sqliteSession) query(ctx context.Context, text string, args []any, each func(Row) error) error {
	statement, err := s.statement(ctx, text, args)
	if err != nil {
		return err
	}
	rows, err := statement.QueryContext(ctx, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	return readRows(sqliteRows{rows}, each)
}

// sqliteRows takes a value of the wrong type for damage, since SQLite's columns can hold any.
type sqliteRows struct{ *sql.Rows }

func (r sqliteRows) Scan(into ...any) error {
	err := r.Rows.Scan(into...)
	if err != nil && r.Err() == nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return err
}
