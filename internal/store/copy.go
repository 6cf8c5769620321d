package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// copiedTables stand so that each follows those to which it refers.
var copiedTables = []string{
	"retry_secrets", "retry_flags", "retry_paused", "retry_groups", "retry_deliveries", "retry_requests", "retry_responses",
	"retry_excerpts", "retry_labels", "retry_keys", "retry_bodies", "retry_parts", "retry_limits",
}

// rebuiltTables are about the instances that are running, or follow from the copied ones.
var rebuiltTables = []string{
	"retry_schema", "retry_instances", "retry_members", "retry_counts", "retry_bytes", "retry_group_counts", "retry_count_changes",
}

// Copied is the number of rows that a copy has brought, by the name of their table.
type Copied map[string]int64

// Copy fills an empty PostgreSQL store from the SQLite file of a stopped instance, which it leaves as it is.
// It is one transaction, so a failure leaves the target as it was too. Encrypted values stay so, and need the same secret.
func Copy(ctx context.Context, path, url string) (Copied, error) {
	from, err := openCopySource(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, classify(err))
	}
	defer from.close()
	to, err := openPostgres(url)
	if err != nil {
		return nil, err
	}
	defer to.close()
	c := &copier{from: from, rows: Copied{}}
	if err := to.run(ctx, transaction, c.copyAll); err != nil {
		return nil, fmt.Errorf("copying to %s: %w", to, err)
	}
	return c.rows, nil
}

// copier gives the target the source's schema, copies the rows, and then migrates the target.
type copier struct {
	from *copySource
	rows Copied
}

func (c *copier) copyAll(tx *Tx) error {
	for _, step := range []func(*Tx) error{clearTarget, c.createSchema, c.copyTables, c.continueSequence, c.migrateAndCount} {
		if err := step(tx); err != nil {
			return err
		}
	}
	return nil
}

// obstacles are the rows that make a target unfit.
var obstacles = []struct {
	table, query string
	err          error
}{
	{"retry_deliveries", `SELECT 1 FROM retry_deliveries`, errors.New("it is not empty: it has deliveries")},
	{"retry_keys", `SELECT 1 FROM retry_keys`, errors.New("it is not empty: it has idempotency keys")},
	{"retry_paused", `SELECT 1 FROM retry_paused`, errors.New("it is not empty: it has a paused queue")},
	{"retry_groups", `SELECT 1 FROM retry_groups WHERE paused_at IS NOT NULL`, errors.New("it is not empty: it has a paused group")},
	{"retry_instances", liveInstances(&postgresDialect), errInUse},
}

// clearTarget drops the tables that an instance has made, if they hold nothing of value.
func clearTarget(tx *Tx) error {
	if err := tx.Lock("schema"); err != nil {
		return err
	}
	if _, _, err := readSchema(tx); err != nil {
		return err
	}
	tables, err := existingTables(tx, slices.Concat(rebuiltTables, copiedTables))
	if err != nil {
		return err
	}
	all := strings.Join(tables, ", ")
	if err := tx.Exec(`LOCK TABLE ` + all); err != nil {
		return err
	}
	for _, o := range obstacles {
		if !slices.Contains(tables, o.table) {
			continue
		}
		if found, err := tx.Exists(o.query); found || err != nil {
			return cmp.Or(err, o.err)
		}
	}
	return tx.Exec(`DROP TABLE ` + all + `; DROP FUNCTION IF EXISTS retry_count`)
}

// existingTables keeps their order.
func existingTables(tx *Tx, tables []string) (found []string, err error) {
	for _, table := range tables {
		exists, err := tx.Exists(tx.dialect.hasTable, table)
		if err != nil {
			return nil, err
		}
		if exists {
			found = append(found, table)
		}
	}
	return found, nil
}

func (c *copier) createSchema(tx *Tx) error {
	if _, _, err := readSchema(tx); err != nil {
		return err
	}
	if err := applyMigrations(tx, 0, c.from.version); err != nil {
		return err
	}
	return tx.Exec(`UPDATE retry_schema SET salt = $1`, c.from.salt) // The secrets' keys are derived with it.
}

func (c *copier) copyTables(tx *Tx) error {
	tables, err := existingTables(tx, copiedTables)
	if err != nil {
		return err
	}
	// The triggers would count the deliveries one by one.
	if err := tx.Exec(`ALTER TABLE retry_deliveries DISABLE TRIGGER USER`); err != nil {
		return err
	}
	for _, table := range tables {
		if c.rows[table], err = c.copyTable(tx.ctx, tx.session.(*pipeline).conn.Conn(), table); err != nil {
			return fmt.Errorf("%s: %w", table, err)
		}
	}
	return tx.Exec(`ALTER TABLE retry_deliveries ENABLE TRIGGER USER`)
}

func (c *copier) copyTable(ctx context.Context, to *pgx.Conn, table string) (int64, error) {
	shape, err := to.PgConn().Prepare(ctx, "", `SELECT * FROM `+table, nil)
	if err != nil {
		return 0, err
	}
	var columns []string
	var into []any
	values := make([]any, len(shape.Fields))
	for i, field := range shape.Fields {
		columns, into = append(columns, field.Name), append(into, &values[i])
	}
	rows, err := c.from.QueryContext(ctx, `SELECT `+strings.Join(columns, ", ")+` FROM `+table)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	return to.CopyFrom(ctx, pgx.Identifier{table}, columns, pgx.CopyFromFunc(func() ([]any, error) {
		if !rows.Next() {
			return nil, rows.Err()
		}
		err := rows.Scan(into...)
		for i, field := range shape.Fields {
			if number, ok := values[i].(int64); ok && field.DataTypeOID == pgtype.BoolOID {
				values[i] = number != 0
			}
		}
		return values, err
	}))
}

// continueSequence has new deliveries come after the copied ones.
func (c *copier) continueSequence(tx *Tx) error {
	var last int64
	if err := c.from.QueryRowContext(tx.ctx, `SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'retry_deliveries'`).Scan(&last); err != nil {
		return err
	}
	return tx.Exec(`SELECT setval(pg_get_serial_sequence('retry_deliveries', 'seq'), $1, false)`, last+1)
}

func (c *copier) migrateAndCount(tx *Tx) error {
	if err := applyMigrations(tx, c.from.version, schemaVersion); err != nil {
		return err
	}
	return tx.Exec(`TRUNCATE retry_counts, retry_bytes, retry_group_counts, retry_count_changes;
		WITH sums AS (SELECT queue, group_name, replace(state, 'delivering', 'pending') AS state, count(*) AS n, sum(size) AS bytes
				FROM retry_deliveries GROUP BY 1, 2, 3),
			counts AS (INSERT INTO retry_counts SELECT queue, state, 0, sum(n) FROM sums GROUP BY queue, state),
			bytes AS (INSERT INTO retry_bytes SELECT queue, state, sum(bytes) FROM sums GROUP BY queue, state)
		INSERT INTO retry_group_counts SELECT queue, group_name, state, n, bytes FROM sums WHERE state <> 'delivered'`)
}
