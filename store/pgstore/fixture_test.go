package pgstore_test

import (
	"context"
	"crypto/rand"
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/pgstore"
)

const shopSQL = `
CREATE TABLE charges (id text PRIMARY KEY, invoice integer UNIQUE DEFERRABLE INITIALLY DEFERRED);
CREATE TABLE balance AS SELECT 0 AS amount`

var quiet = slog.New(slog.DiscardHandler)

// A shop is a database with the store's tables, and two of its own.
type shop struct {
	*testing.T
	db   pgtest.Database
	look *pgxpool.Pool // for the test's own queries
}

func newShop(t *testing.T) shop {
	t.Helper()
	t.Parallel()
	return shopOn(t, pgtest.New(t))
}

func shopOn(t *testing.T, db pgtest.Database) shop {
	t.Helper()
	db.Exec(t, shopSQL+";"+pgstore.SchemaSQL())
	return shop{t, db, db.Pool(t)}
}

func (s shop) open(pool *pgxpool.Pool, cfg pgstore.Config) *pgstore.Store {
	s.Helper()
	cfg.Logger = quiet
	st, err := pgstore.New(pool, cfg)
	s.must(err)
	s.Cleanup(func() { _ = st.Close() })
	return st
}

func (s shop) store() *pgstore.Store { return s.storeAt(s.db) }

func (s shop) storeAt(db pgtest.Database) *pgstore.Store {
	return s.open(db.Pool(s), pgstore.Config{})
}

func (s shop) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s shop) number(sql string, args ...any) (n int) {
	s.Helper()
	s.must(s.look.QueryRow(context.Background(), sql, args...).Scan(&n))
	return n
}

func (s shop) wantCharges(want int) {
	s.Helper()
	if got := s.number(`SELECT count(*) FROM charges`); got != want {
		s.Errorf("the table has %d charges, want %d", got, want)
	}
}

func (s shop) eventually(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("waited a minute for %s", what)
		}
	}
}

func newClaim() store.RecordClaim {
	c := store.RecordClaim{Lease: time.Hour, TTL: time.Hour}
	rand.Read(c.Key[:])
	return retryOf(c)
}

func retryOf(c store.RecordClaim) store.RecordClaim {
	rand.Read(c.Owner[:])
	return c
}

// An attempt is what a Runner would hold, with nothing to renew its lease.
type attempt struct {
	shop
	store.Transaction
	st    *pgstore.Store
	ctx   context.Context
	claim store.RecordClaim
}

func (s shop) attempt(st *pgstore.Store, claim store.RecordClaim) attempt {
	s.Helper()
	if record, err := st.ClaimRecord(s.Context(), claim); err != nil || !record.Granted {
		s.Fatalf("ClaimRecord = %+v, %v; want it granted", record, err)
	}
	ctx, tx := st.OfferTransaction(s.Context(), claim)
	s.Cleanup(func() { tx.Rollback(context.Background()) })
	return attempt{s, tx, st, ctx, claim}
}

func (a attempt) tx() pgx.Tx {
	a.Helper()
	tx, err := a.st.Tx(a.ctx)
	a.must(err)
	return tx
}

func (a attempt) exec(sql string, args ...any) {
	a.Helper()
	_, err := a.tx().Exec(a.ctx, sql, args...)
	a.must(err)
}

func (a attempt) charge() attempt {
	a.Helper()
	a.exec(`INSERT INTO charges (id) VALUES ($1)`, rand.Text())
	return a
}

func (a attempt) commit() error { return a.Commit(context.Background(), "paid") }

func (a attempt) wantRecord(want store.RecordState) {
	a.Helper()
	got, err := a.st.LookupRecord(a.Context(), a.claim.Key)
	if err != nil || got.State != want || (want == store.RecordDone) != (got.Result == "paid") {
		a.Errorf("the record is %v with %q, %v; want %v", got.State, got.Result, err, want)
	}
}
