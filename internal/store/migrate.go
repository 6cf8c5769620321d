package store

import (
	"cmp"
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
	var version int
	version, s.salt, err = readSchema(tx)
	if err != nil || version == schemaVersion {
		return err == nil, err
	}
	return false, applyMigrations(tx, version, version+1)
}

func applyMigrations(tx *Tx, from, to int) error {
	for version := from + 1; version <= to; version++ {
		script, err := migrations.ReadFile(fmt.Sprintf("%s/%03d.sql", tx.dialect.migrations, version))
		if err == nil {
			err = tx.Exec(string(script))
		}
		if err != nil {
			return fmt.Errorf("migrating to schema %d: %w", version, err)
		}
	}
	return tx.Exec(`UPDATE retry_schema SET version = $1`, to)
}

// readSchema gives version 0 for a new store, which gets its salt here. It refuses a store of a later release.
func readSchema(tx *Tx) (version int, salt string, err error) {
	exists, err := tx.Exists(tx.dialect.hasTable, "retry_schema")
	if err != nil {
		return 0, "", err
	}
	if exists {
		_, err = tx.Get([]any{&version, &salt}, `SELECT version, salt FROM retry_schema`)
		return version, salt, cmp.Or(err, checkVersion(version))
	}
	if err := tx.Exec(`CREATE TABLE retry_schema (version INTEGER PRIMARY KEY, salt TEXT NOT NULL)`); err != nil {
		return 0, "", err
	}
	salt = rand.Text()
	return 0, salt, tx.Exec(`INSERT INTO retry_schema VALUES (0, $1)`, salt)
}

func checkVersion(version int) error {
	if version > schemaVersion {
		return fmt.Errorf("its schema is version %d, and this release knows only up to %d; run the newer release", version, schemaVersion)
	}
	return nil
}
