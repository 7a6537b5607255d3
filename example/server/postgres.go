package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/store/pgstore"
)

const postgresURL = "postgres://USER@HOST:5432/DATABASE"

// The lock lets replicas start together.
const createPaymentsSQL = `
SELECT pg_advisory_xact_lock(hashtext('example_payments'));
CREATE TABLE IF NOT EXISTS example_payments (id text PRIMARY KEY, amount bigint NOT NULL, currency text NOT NULL)`

// A postgres is both Weir's store and the ledger, so a payment and its record commit together.
type postgres struct {
	pool  *pgxpool.Pool
	store *pgstore.Store
}

func openPostgres(ctx context.Context, url string) (*postgres, error) {
	cfg, err := parseURL("-postgres", url, postgresURL, func(url string) (*pgxpool.Config, error) {
		if !strings.HasPrefix(url, "postgres://") && !strings.HasPrefix(url, "postgresql://") {
			return nil, errors.New("another scheme") // which pgx would take for the name of a setting, and send
		}
		return pgxpool.ParseConfig(url)
	})
	if err != nil {
		return nil, err
	}
	pg := new(postgres)
	if pg.pool, err = pgxpool.NewWithConfig(ctx, cfg); err != nil {
		return nil, err
	}
	if pg.store, err = pgstore.New(pg.pool, pgstore.Config{}); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if err = pg.store.Migrate(ctx); err == nil {
		_, err = pg.pool.Exec(ctx, createPaymentsSQL)
	}
	if err != nil {
		return nil, fmt.Errorf("-postgres: %w", err)
	}
	return pg, nil
}

// add writes in the transaction that Weir commits once the handler has returned.
func (pg *postgres) add(ctx context.Context, p payment) error {
	tx, err := pg.store.Tx(ctx)
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, `INSERT INTO example_payments VALUES ($1, $2, $3)`, p.ID, p.Amount, p.Currency)
	return err
}

func (pg *postgres) count(ctx context.Context) (n int64, err error) {
	err = pg.pool.QueryRow(ctx, `SELECT count(*) FROM example_payments`).Scan(&n)
	return n, err
}

func (pg *postgres) close(context.Context) error {
	defer pg.pool.Close()
	return pg.store.Close()
}
