package store

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"
)

// The errors that callers tell apart.
var (
	// ErrMaybeWritten marks a failed commit that may have taken effect all the same.
	ErrMaybeWritten = errors.New("the commit was not confirmed")
	// ErrNoSpace marks a write for which the database's disk has no room, or too little to spare.
	ErrNoSpace = errors.New("the disk has no room")
	// ErrDamaged marks data that no instance will ever be able to read.
	ErrDamaged = errors.New("it is damaged")
	// ErrNoSecret marks a value that another instance, or this one after a reload, may be able to read.
	ErrNoSecret = errors.New("this instance's secrets do not open it")
)

// SQLSTATE codes of PostgreSQL.
const (
	readOnlyTransaction = "25006"
	diskFull            = "53100"
	dataCorrupted       = "XX001"
)

func sqlState(err error) string {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		return server.Code
	}
	return ""
}

// classify adds ErrNoSpace or ErrDamaged to a driver's error that means so.
func classify(err error) error {
	var code int
	if e, ok := errors.AsType[*driver.Error](err); ok {
		code = e.Code()
	}
	switch {
	case errors.Is(err, ErrNoSpace), errors.Is(err, ErrDamaged):
		return err
	// SQLite reports a quota, or a full disk under its shared memory file, as an error of I/O.
	case code == codes.SQLITE_FULL, code&0xff == codes.SQLITE_IOERR, sqlState(err) == diskFull, errors.Is(err, syscall.ENOSPC):
		return fmt.Errorf("%w: %w", ErrNoSpace, err)
	case code&0xff == codes.SQLITE_CORRUPT, sqlState(err) == dataCorrupted:
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return err
}
