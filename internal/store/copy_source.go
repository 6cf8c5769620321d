package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

var errInUse = errors.New("an instance is using it; stop that first")

// copySource is an SQLite store that no instance can open meanwhile.
type copySource struct {
	*sql.DB
	users   *usersLock
	version int
	salt    string
}

func openCopySource(ctx context.Context, path string) (_ *copySource, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	if _, err := os.Stat(path); err != nil {
		return nil, errors.Unwrap(err)
	}
	s := &copySource{DB: openFile(path, "&_pragma=query_only(1)")}
	if err = s.QueryRowContext(ctx, `SELECT version, salt FROM retry_schema`).Scan(&s.version, &s.salt); err != nil {
		err = fmt.Errorf("it cannot be read as a store: %w", err)
	} else if err = checkVersion(s.version); err == nil {
		s.users, err = openUsersLock(path)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if err := s.checkStopped(ctx); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// checkStopped also looks at the heartbeats, since an instance of the first release takes no lock.
func (s *copySource) checkStopped(ctx context.Context) error {
	alone, err := s.users.takeAlone()
	if err != nil {
		return err
	}
	if !alone {
		return errInUse
	}
	var beating bool
	for _, wait := range []time.Duration{0, deadAfter} { // It may have been killed a moment ago.
		time.Sleep(wait)
		err := s.QueryRowContext(ctx, `SELECT EXISTS (`+liveInstances(&sqliteDialect)+`)`).Scan(&beating)
		if err != nil || !beating {
			return err
		}
	}
	return errInUse
}

func liveInstances(d *dialect) string {
	return fmt.Sprintf(`SELECT 1 FROM retry_instances WHERE seen_at > %s - %d`, d.now, deadAfter.Milliseconds())
}

func (s *copySource) close() {
	_ = s.Close()
	s.users.close()
}
