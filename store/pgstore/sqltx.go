package pgstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"

	"github.com/jackc/pgx/v5/stdlib"
)

// SQLTx is [Store.Tx] for database/sql, and so for sqlc and GORM. Both give the
// same transaction, and one attempt may use both.
//
// Each call returns a new handle on it. A handle's Commit or Rollback closes
// that handle and changes nothing in the database; Commit returns an error, and
// Rollback [sql.ErrTxDone].
func (s *Store) SQLTx(ctx context.Context) (*sql.Tx, error) {
	t, err := s.transaction(ctx)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed() {
		return nil, sql.ErrTxDone
	}
	if t.sql == nil {
		t.sql = &sqlView{db: sql.OpenDB(sqlConn{t.conn, t})}
	}
	// Under the work's context, database/sql would close the handle when that ends.
	return t.sql.handle(context.WithoutCancel(ctx))
}

// A sqlView is a database whose one connection is already in the transaction.
type sqlView struct {
	db      *sql.DB
	conn    *sql.Conn
	handles []*sql.Tx
}

func (v *sqlView) handle(ctx context.Context) (tx *sql.Tx, err error) {
	if v.conn == nil {
		if v.conn, err = v.db.Conn(ctx); err != nil {
			return nil, err
		}
	}
	if tx, err = v.conn.BeginTx(ctx, nil); err == nil {
		v.handles = append(v.handles, tx)
	}
	return tx, err
}

// close also closes the Rows and statements that the work left open.
func (v *sqlView) close() {
	for _, tx := range v.handles {
		_ = tx.Rollback()
	}
	if v.conn != nil {
		_ = v.conn.Close()
	}
	_ = v.db.Close()
}

// A sqlConn is the view's connector and its connection. It neither begins nor
// ends anything: that is left to the transaction.
type sqlConn struct {
	*stdlib.Conn
	of *transaction
}

func (c sqlConn) Connect(context.Context) (driver.Conn, error) { return c, nil }
func (sqlConn) Driver() driver.Driver                          { return stdlib.GetDefaultDriver() }
func (sqlConn) Close() error                                   { return nil }

func (sqlConn) BeginTx(context.Context, driver.TxOptions) (driver.Tx, error) { return sqlHandle{}, nil }

func (c sqlConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (result driver.Result, err error) {
	if c.of.closed() {
		return nil, sql.ErrTxDone
	}
	err = c.of.exec(ctx, func() (err error) {
		result, err = c.Conn.ExecContext(ctx, query, args)
		return err
	})
	return result, err
}

func (c sqlConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if c.of.use() != nil {
		return nil, sql.ErrTxDone
	}
	return c.Conn.QueryContext(ctx, query, args)
}

func (c sqlConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if c.of.use() != nil {
		return nil, sql.ErrTxDone
	}
	return c.Conn.PrepareContext(ctx, query)
}

type sqlHandle struct{}

func (sqlHandle) Commit() error { return errWorkCommits }

func (sqlHandle) Rollback() error {
	return fmt.Errorf("pgstore: Weir rolls this transaction back if the work fails or refuses: %w", sql.ErrTxDone)
}
