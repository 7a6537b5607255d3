// Package pgstore keeps idempotency records, rate limits and concurrency slots in
// PostgreSQL, and can commit a record in the same transaction as the work's own writes.
//
//	st, err := pgstore.New(pool, pgstore.Config{})
//	defer st.Close()
//	err = st.Migrate(ctx)
//	runner, err := idempotency.New(idempotency.Config{Name: "payments", Store: st})
//
// Work that asks for [Store.Tx], or [Store.SQLTx], writes in the transaction that
// completes its record. So no crash can fall between the two: those writes happen
// exactly once for each key. Work that does not ask gets what it would on Redis.
//
// The claim is committed by itself, before the work starts, and its lease is
// renewed from other connections. A transaction that outlives its lease, as that
// of a frozen process does, is ended by any replica with pg_terminate_backend, so
// that its locks block nobody. For that, replicas must connect as one role, or
// have the privileges of pg_signal_backend and pg_read_all_stats.
//
// Limits and slots are decided in Go, by the database's clock, while their rows
// are locked. Calls that arrive together share one transaction of two round
// trips. A replica that freezes between the two loses its session after 200 ms.
//
// The store keeps nothing in a session, so it works through PgBouncer in
// transaction mode. docs/postgres.md covers set-up and pool sizing.
package pgstore
