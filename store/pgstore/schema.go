package pgstore

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// SchemaVersion is the version of the tables that this package reads and writes.
// The table weir_schema holds it.
const SchemaVersion = 1

//go:embed schema.sql
var schemaSQL string

// SchemaSQL returns the statements that [Store.Migrate] runs, for a migration
// tool of your own. They make their tables in the first schema of the search path.
func SchemaSQL() string { return schemaSQL }

const (
	// Replicas take turns, since IF NOT EXISTS does not see a table that another is still making.
	lockSchemaSQL = `SELECT pg_advisory_xact_lock(x'7765697273716c'::bigint)` // "weirsql"

	hasTablesSQL = `
SELECT count(*) = 4 FROM pg_class WHERE oid IN (to_regclass($1 || 'weir_schema'),
	to_regclass($1 || 'weir_records'), to_regclass($1 || 'weir_leases'), to_regclass($1 || 'weir_counters'))`
)

// Migrate makes the store's tables if they are missing. Any number of replicas
// may call it at once, and at every start: once the tables exist it locks none
// of them, and needs no right to create any.
func (s *Store) Migrate(ctx context.Context) error {
	err := pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, lockSchemaSQL); err != nil {
			return err
		}
		var present bool
		if err := tx.QueryRow(ctx, hasTablesSQL, s.db.prefix).Scan(&present); err != nil {
			return err
		}
		if !present {
			if _, err := tx.Exec(ctx, s.createSQL()); err != nil {
				return err
			}
		}
		var version int
		if err := tx.QueryRow(ctx, s.db.qualify(`SELECT coalesce(max(version), 0) FROM @weir_schema`)).Scan(&version); err != nil {
			return err
		}
		if version != SchemaVersion {
			return fmt.Errorf("the tables are of version %d, and this release of Weir knows only version %d", version, SchemaVersion)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("pgstore: migrating: %w", explain(err))
	}
	return nil
}

func (s *Store) createSQL() string {
	if s.cfg.Schema == "" {
		return schemaSQL
	}
	name := pgx.Identifier{s.cfg.Schema}.Sanitize()
	return "SET LOCAL search_path = " + name + ";\n" + schemaSQL
}
