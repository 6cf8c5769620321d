package store

import (
	"context"
	"crypto/rand"
	"embed"
	"fmt"
	"time"
)

// schemaVersion is the number of the last file in each folder of migrations.
const schemaVersion = 2

//go:embed migrations
var migrations embed.FS

// migrate takes one step in each transaction, under a lock, so instances may start at once and a crash leaves no half step.
func (s *Store) migrate() error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	for done := false; !done; {
		err := s.db.run(ctx, transaction, func(tx *Tx) (err error) {
			done, err = s.migrateOnce(tx)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) migrateOnce(tx *Tx) (done bool, err error) {
	if err := tx.Lock("schema"); err != nil {
		return false, err
	}
	version, err := s.version(tx)
	switch {
	case err != nil:
		return false, err
	case version == schemaVersion:
		return true, nil
	case version > schemaVersion:
		return false, fmt.Errorf("its schema is version %d, and this release knows only up to %d; run the newer release", version, schemaVersion)
	}
	script, err := migrations.ReadFile(fmt.Sprintf("%s/%03d.sql", tx.dialect.migrations, version+1))
	if err == nil {
		err = tx.Exec(string(script))
	}
	if err != nil {
		return false, fmt.Errorf("migrating to schema %d: %w", version+1, err)
	}
	return false, tx.Exec(`UPDATE retry_schema SET version = $1`, version+1)
}

// version is 0 for a new store, which gets its salt here.
func (s *Store) version(tx *Tx) (version int, err error) {
	exists, err := tx.Exists(tx.dialect.hasTable, "retry_schema")
	if err != nil {
		return 0, err
	}
	if exists {
		_, err = tx.Get([]any{&version, &s.salt}, `SELECT version, salt FROM retry_schema`)
		return version, err
	}
	if err := tx.Exec(`CREATE TABLE retry_schema (version INTEGER PRIMARY KEY, salt TEXT NOT NULL)`); err != nil {
		return 0, err
	}
	return 0, tx.Exec(`INSERT INTO retry_schema VALUES (0, $1)`, rand.Text())
}
