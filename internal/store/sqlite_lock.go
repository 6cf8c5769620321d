package store

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"

	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"
)

// usersLock tells whether another instance has an SQLite store open. Each holds a shared lock on an empty file beside the store,
// and the operating system takes that away when the process dies. The file is a database, so that SQLite does the locking on every system.
type usersLock struct {
	pool *sql.DB
	conn *sql.Conn
}

func openUsersLock(storePath string) (*usersLock, error) {
	path, err := filepath.EvalSymlinks(storePath)
	if err == nil {
		err = createPrivately(path + "-lock")
	}
	if err != nil {
		return nil, err
	}
	pool := openFile(path+"-lock", "")
	conn, err := pool.Conn(context.Background())
	if err != nil {
		_ = pool.Close()
		return nil, err
	}
	return &usersLock{pool, conn}, nil
}

func (l *usersLock) exec(script string) error {
	_, err := l.conn.ExecContext(context.Background(), script)
	return err
}

// takeAlone reports false if another instance has the store open. Otherwise none can open it, until its transaction ends.
func (l *usersLock) takeAlone() (alone bool, err error) {
	err = l.exec(`PRAGMA journal_mode = OFF; PRAGMA busy_timeout = 0; BEGIN EXCLUSIVE`)
	if e, ok := errors.AsType[*driver.Error](err); ok && e.Code()&0xff == codes.SQLITE_BUSY {
		return false, nil
	}
	return err == nil, err
}

// whenAlone calls f if no other instance has the store open. It then takes the shared lock, until close.
func (l *usersLock) whenAlone(f func() error) error {
	alone, err := l.takeAlone()
	if alone {
		err = errors.Join(f(), l.exec(`ROLLBACK`))
	}
	if err != nil {
		return err
	}
	return l.exec(`PRAGMA ` + busyTimeout + `; BEGIN; SELECT count(*) FROM sqlite_master`)
}

func (l *usersLock) close() {
	_ = l.conn.Close()
	_ = l.pool.Close()
}
