package pgstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var (
	errWorkCommits   = errors.New("pgstore: Weir commits this transaction, with the record, once the work returns; remove the call to Commit")
	errWorkRollsBack = fmt.Errorf("pgstore: Weir rolls this transaction back if the work fails or refuses: %w", pgx.ErrTxClosed)
)

// Tx returns the transaction in which the record of ctx's attempt will be
// completed. The first call takes a connection from the pool and begins it. The
// work's writes and its result then commit together, or not at all.
//
// Weir ends the transaction. Commit and Rollback change nothing and return an
// error, which for Rollback is [pgx.ErrTxClosed], as it is after any commit.
// Begin makes a savepoint, which the work does end. SET TRANSACTION works as the
// first Exec, at the cost of three round trips that [Config.IsoLevel] spares.
//
// Like any pgx.Tx it is not safe for concurrent use. Close its Rows before the
// work returns, and do not use its Conn or LargeObjects afterwards.
func (s *Store) Tx(ctx context.Context) (pgx.Tx, error) {
	t, err := s.transaction(ctx)
	if err != nil {
		return nil, err
	}
	return workTx{guardedTx{t.tx, t}}, nil
}

// A workTx is the whole transaction, as the work gets it.
type workTx struct{ guardedTx }

func (workTx) Commit(context.Context) error   { return errWorkCommits }
func (workTx) Rollback(context.Context) error { return errWorkRollsBack }

// A guardedTx is the transaction, or a savepoint in it, that stops working when
// the transaction ends: its connection may by then serve another request.
type guardedTx struct {
	pgx.Tx
	of *transaction
}

func (g guardedTx) Begin(ctx context.Context) (pgx.Tx, error) {
	if err := g.of.use(); err != nil {
		return nil, err
	}
	savepoint, err := g.Tx.Begin(ctx)
	if err != nil {
		return nil, err
	}
	return guardedTx{savepoint, g.of}, nil
}

func (g guardedTx) Commit(ctx context.Context) error {
	if err := g.of.use(); err != nil {
		return err
	}
	return g.Tx.Commit(ctx)
}

func (g guardedTx) Rollback(ctx context.Context) error {
	if err := g.of.use(); err != nil {
		return err
	}
	return g.Tx.Rollback(ctx)
}

func (g guardedTx) Exec(ctx context.Context, sql string, args ...any) (tag pgconn.CommandTag, err error) {
	err = g.of.exec(ctx, func() (err error) {
		tag, err = g.Tx.Exec(ctx, sql, args...)
		return err
	})
	return tag, err
}

func (g guardedTx) Conn() *pgx.Conn {
	g.of.used.Store(true)
	return g.Tx.Conn()
}

func (g guardedTx) LargeObjects() pgx.LargeObjects {
	g.of.used.Store(true)
	return g.Tx.LargeObjects()
}

func (g guardedTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if err := g.of.use(); err != nil {
		return failed(err).Query()
	}
	return g.Tx.Query(ctx, sql, args...)
}

func (g guardedTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if err := g.of.use(); err != nil {
		return failed(err).QueryRow()
	}
	return g.Tx.QueryRow(ctx, sql, args...)
}

func (g guardedTx) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	if err := g.of.use(); err != nil {
		return pgx.FailedBatchResults(b, err)
	}
	return g.Tx.SendBatch(ctx, b)
}

func (g guardedTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	if err := g.of.use(); err != nil {
		return nil, err
	}
	return g.Tx.Prepare(ctx, name, sql)
}

func (g guardedTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	if err := g.of.use(); err != nil {
		return 0, err
	}
	return g.Tx.CopyFrom(ctx, table, columns, rows)
}

// failed is pgx's one way to make Rows or a Row that holds an error.
func failed(err error) pgx.BatchResults { return pgx.FailedBatchResults(&pgx.Batch{}, err) }
