//go:build unix

package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/store/pgstore"
)

// Nothing here would stop a duplicate. A payment also locks its invoice, so that a
// holder that is frozen or cut off stands in the way of the retry.
const (
	ledgerSQL = `
CREATE TABLE ledger (payment integer, attempt integer, server integer, charge text);
CREATE TABLE invoices (payment integer PRIMARY KEY, charge text)`

	paySQL = `
WITH invoice AS (INSERT INTO invoices VALUES ($1, $4) ON CONFLICT (payment) DO UPDATE SET charge = $4)
INSERT INTO ledger VALUES ($1, $2, $3, $4)`
)

func (f *fleet) launchPostgres() (addr string, err error) {
	server, err := pgtest.Launch()
	if err != nil {
		return "", err
	}
	f.store, f.undo = server, append(f.undo, server.Close)
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, server.URL())
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, pgstore.SchemaSQL()+ledgerSQL)
	return server.Addr, err
}

func openPostgres(addr string, logger *slog.Logger) (*pgstore.Store, error) {
	pool, err := pgxpool.New(context.Background(), pgtest.URL(addr)+"&pool_max_conns=32&connect_timeout=1")
	if err != nil {
		return nil, err
	}
	return pgstore.New(pool, pgstore.Config{Logger: logger})
}

func insertEntry(ctx context.Context, st *pgstore.Store, e entry) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second) // only a timeout finds a connection that has gone silent
	defer cancel()
	tx, err := st.Tx(ctx)
	if err == nil {
		_, err = tx.Exec(ctx, paySQL, e.Payment, e.Attempt, e.Server, e.Charge)
	}
	return err
}

// readLedgerTable crashes the database once more, so that it reads only what is durable.
func readLedgerTable(ctx context.Context, server *pgtest.Server) (map[int][]entry, error) {
	if err := server.Restart(); err != nil {
		return nil, err
	}
	conn, err := pgx.Connect(ctx, server.URL())
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	rows, _ := conn.Query(ctx, `SELECT payment, attempt, server, charge FROM ledger`) // rows has the error too
	entries, err := pgx.CollectRows(rows, pgx.RowToStructByPos[entry])
	ledger := map[int][]entry{}
	for _, e := range entries {
		ledger[e.Payment] = append(ledger[e.Payment], e)
	}
	return ledger, err
}
