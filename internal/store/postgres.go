package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/time/rate"

	"github.com/caddy-retry/caddy-retry/internal/nudge"
)

// postgres has a pool for each use, so that reads never queue behind transactions that wait for a lock,
// and nothing holds up the heartbeat.
type postgres struct {
	name                         string
	writers, readers, heartbeats *pgxpool.Pool

	// foldedUntil is a time before which retry_count_changes has no rows. Queries leave out that part of its
	// index, which is full of deleted rows while a backup holds its snapshot.
	foldedUntil atomic.Int64
	foldedAll   time.Time

	resets rate.Sometimes
	reset  chan struct{} // tells the connection that listens
}

var postgresDialect = dialect{
	migrations: "migrations/postgres",
	now:        `CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)`,
	hasTable:   `SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = $1`,
	oneOf:      ` = ANY (%s) `,
	inColumn:   ` = ANY (ARRAY(%s)) `,
	stretch:    `(%[1]s, seq) > (%[2]s, %[3]s) AND (%[1]s, seq) < (%[2]s, %[4]s)`,
	forUpdate:  ` FOR UPDATE`, skipLocked: ` FOR UPDATE SKIP LOCKED`,
	hurry: `SELECT set_config('synchronous_commit', 'off', true), set_config('idle_in_transaction_session_timeout', $1, true)`,
	// These are the same locks as those of the first release, which may still be running.
	lock: `SELECT pg_advisory_xact_lock(hashtextextended('caddy-retry ' || name, 0)) FROM unnest(CAST($1 AS text[])) AS name`,
}

// sessionSettings take the locks from an instance that froze inside a transaction, and undo defaults of the
// server's under which a commit or a lock would not mean what it does here. Every query has its index, and a
// plan that was made while a table was empty must not go on scanning or sorting it when it is full.
const sessionSettings = `
	SET idle_in_transaction_session_timeout = '5s';
	SET default_transaction_isolation = 'read committed';
	SET enable_seqscan = off;
	SET enable_bitmapscan = off;
	SET enable_sort = off;
	SET jit = off;
	SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`

// CheckURL says whether PostgreSQL's driver can read url. The error does not quote it, since it may hold a password.
func CheckURL(url string) error {
	_, err := parseURL(url)
	return err
}

func parseURL(url string) (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil || url == "" {
		return nil, errors.New("want a URL such as postgres://user:password@host/database?sslmode=verify-full, whose files exist")
	}
	return config, nil
}

func openPostgres(url string) (database, error) {
	config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, 5*time.Second)
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sessionSettings)
		return err
	}
	pool := func(size int32) *pgxpool.Pool {
		sized := config.Copy()
		sized.MaxConns = size
		p, _ := pgxpool.NewWithConfig(context.Background(), sized) // it connects later, and the size is valid
		return p
	}
	at := config.ConnConfig
	return &postgres{
		name:    fmt.Sprintf("PostgreSQL at %s:%d/%s", at.Host, at.Port, at.Database),
		writers: pool(11), readers: pool(4), heartbeats: pool(1),
		resets: rate.Sometimes{Interval: time.Second / 2}, reset: make(chan struct{}, 1),
	}, nil
}

func (db *postgres) String() string                      { return db.name }
func (db *postgres) hasRoom(context.Context, int64) bool { return true }

// The server's files, its log and its replicas are not ours to clean.
func (db *postgres) erase(context.Context, *Store) error { return nil }

// Only heartbeats tell of the instances on other machines.
func (db *postgres) whenAlone(func() error) error { return nil }

func (db *postgres) close() {
	db.heartbeats.Close()
	db.readers.Close()
	db.writers.Close()
}

func (db *postgres) run(ctx context.Context, m mode, change func(*Tx) error) (err error) {
	on := func(s sqlSession) error { return change(&Tx{ctx: ctx, session: s, dialect: &postgresDialect}) }
	switch m {
	case reading:
		err = on(autocommitSession{db.readers})
	case transaction:
		err = inTransaction(ctx, db.writers, on)
	case oneStatement:
		err = on(autocommitSession{db.writers})
	case heartbeat:
		err = on(autocommitSession{db.heartbeats})
	}
	if sqlState(err) == readOnlyTransaction {
		db.resets.Do(db.dropSessions)
	}
	return err
}

// dropSessions follows a failover, after which they may all be on a server that can no longer write.
func (db *postgres) dropSessions() {
	db.writers.Reset()
	db.readers.Reset()
	db.heartbeats.Reset()
	nudge.Send(db.reset)
}

func (db *postgres) counts() (source string, args []any) {
	return `(SELECT queue, state, n, 0 AS bytes FROM retry_counts UNION ALL SELECT queue, state, 0, bytes FROM retry_bytes
		UNION ALL SELECT queue, state, n, bytes FROM retry_count_changes WHERE at >= $1) AS counts`, []any{db.foldedUntil.Load()}
}

func (db *postgres) groupCounts() (source string, first int64) {
	return `(SELECT queue, group_name, state, n, bytes FROM retry_group_counts
		UNION ALL SELECT queue, group_name, state, n, bytes FROM retry_count_changes WHERE at >= $1 AND state <> 'delivered') AS counts`, db.foldedUntil.Load()
}

// foldCounts moves the changes into the tables of counts. Once a minute it looks at all of them, in case one committed very late.
func (db *postgres) foldCounts(s *Store) {
	began, from := s.Now(), db.foldedUntil.Load()
	if time.Since(db.foldedAll) > time.Minute {
		from = 0
	}
	err := s.Write(func(tx *Tx) error {
		if err := tx.Lock("counts"); err != nil {
			return err
		}
		err := tx.Exec(`WITH changes AS (DELETE FROM retry_count_changes WHERE at >= $1 RETURNING *),
			bytes AS (INSERT INTO retry_bytes SELECT queue, state, sum(bytes) FROM changes GROUP BY queue, state
				ON CONFLICT (queue, state) DO UPDATE SET bytes = retry_bytes.bytes + excluded.bytes),
			by_group AS (INSERT INTO retry_group_counts AS c SELECT queue, group_name, state, sum(n), sum(bytes) FROM changes
				WHERE state <> 'delivered' GROUP BY queue, group_name, state HAVING sum(n) <> 0 OR sum(bytes) <> 0
				ON CONFLICT (queue, group_name, state) DO UPDATE SET n = c.n + excluded.n, bytes = c.bytes + excluded.bytes)
			INSERT INTO retry_counts SELECT queue, state, 0, sum(n) FROM changes GROUP BY queue, state
			ON CONFLICT (queue, state, backend) DO UPDATE SET n = retry_counts.n + excluded.n`, from)
		if err != nil {
			return err
		}
		return tx.Exec(`DELETE FROM retry_group_counts WHERE n = 0 AND bytes = 0`)
	})
	if err != nil {
		return
	}
	db.foldedUntil.Store(began.Add(-patience).UnixMilli()) // A transaction that is still open may have rows from then on.
	if from == 0 {
		db.foldedAll = time.Now()
	}
}

func (db *postgres) notify(ctx context.Context, channel, payload string) error {
	// Nothing is stored, so there is nothing to wait for the disk for.
	_, err := db.readers.Exec(ctx, `SELECT pg_notify($1, $2), set_config('synchronous_commit', 'off', true)`, channel, payload)
	return err
}

func (db *postgres) listen(ctx context.Context, channel string, ready func(), receive func(string)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-db.reset:
			cancel()
		case <-ctx.Done():
		}
	}()
	conn, err := pgx.ConnectConfig(ctx, db.readers.Config().ConnConfig)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, `LISTEN `+channel); err != nil {
		return err
	}
	ready()
	for {
		notification, err := conn.WaitForNotification(ctx)
		if err != nil {
			return err
		}
		receive(notification.Payload)
	}
}
