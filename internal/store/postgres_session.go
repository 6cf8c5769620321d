package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// autocommitSession runs each statement by itself.
type autocommitSession struct{ pool *pgxpool.Pool }

func (s autocommitSession) exec(ctx context.Context, statement string, args []any) (int64, error) {
	tag, err := s.pool.Exec(ctx, statement, args...)
	return tag.RowsAffected(), err
}

func (s autocommitSession) query(ctx context.Context, statement string, args []any, each func(Row) error) error {
	rows, err := s.pool.Query(ctx, statement, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	return readRows(rows, each)
}

// pipeline is a transaction whose statements wait until a result is needed, and then travel together.
// Most transactions so take two round trips, and hold their locks for one.
type pipeline struct {
	conn    *pgxpool.Conn
	waiting *pgx.Batch
}

func inTransaction(ctx context.Context, pool *pgxpool.Pool, change func(sqlSession) error) error {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release() // That closes a connection that is still in a transaction.
	p := &pipeline{conn, new(pgx.Batch)}
	p.waiting.Queue(`BEGIN`)
	if err = change(p); err == nil {
		err = p.commit(ctx)
	}
	if err != nil && conn.Conn().PgConn().TxStatus() != 'I' {
		_, _ = conn.Exec(ctx, `ROLLBACK`)
	}
	return err
}

func (p *pipeline) flush(ctx context.Context) error {
	batch := p.waiting
	p.waiting = new(pgx.Batch)
	return p.conn.SendBatch(ctx, batch).Close()
}

func (p *pipeline) commit(ctx context.Context) error {
	p.waiting.Queue(`COMMIT`).Exec(func(tag pgconn.CommandTag) error {
		if tag.String() != "COMMIT" {
			return pgx.ErrTxCommitRollback
		}
		return nil
	})
	err := p.flush(ctx)
	// Only an error after which the session goes on is the server's word that nothing was committed.
	if server, ok := errors.AsType[*pgconn.PgError](err); err == nil || ok && server.SeverityUnlocalized == "ERROR" {
		return err
	}
	return fmt.Errorf("%w: %w", ErrMaybeWritten, err)
}

func (p *pipeline) exec(ctx context.Context, statement string, args []any) (changed int64, err error) {
	if len(args) == 0 { // It may be a script, which cannot be part of a batch.
		if err := p.flush(ctx); err != nil {
			return 0, err
		}
		tag, err := p.conn.Exec(ctx, statement)
		return tag.RowsAffected(), err
	}
	p.waiting.Queue(statement, args...).Exec(func(tag pgconn.CommandTag) error {
		changed = tag.RowsAffected()
		return nil
	})
	err = p.flush(ctx)
	return changed, err
}

func (p *pipeline) query(ctx context.Context, statement string, args []any, each func(Row) error) error {
	p.waiting.Queue(statement, args...).Query(func(rows pgx.Rows) error { return readRows(rows, each) })
	return p.flush(ctx)
}
