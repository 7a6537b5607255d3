package pgstore_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/internal/rig/pgtest"
	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/pgstore"
)

func TestARollbackLeavesNothingAndReturnsTheConnection(t *testing.T) {
	s := newShop(t)
	pool := s.db.Pool(t)
	a := s.attempt(s.open(pool, pgstore.Config{}), newClaim())
	if n := pool.Stat().AcquireCount(); n != 0 {
		t.Errorf("the pool was used %d times before Tx", n)
	}
	a.charge().Rollback(t.Context())
	s.wantCharges(0)
	if stat := pool.Stat(); stat.IdleConns() != 1 {
		t.Errorf("the pool has %d idle connections, want 1", stat.IdleConns())
	}
}

func TestAnAttemptThatLostItsClaimCannotCommit(t *testing.T) {
	for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable} {
		for _, loss := range []string{"taken over", "forgotten"} {
			t.Run(string(level)+"/"+loss, func(t *testing.T) {
				s := newShop(t)
				a := s.attempt(s.open(s.db.Pool(t), pgstore.Config{IsoLevel: level}), newClaim()).charge()
				if loss == "forgotten" {
					s.db.Exec(t, `DELETE FROM weir_records`)
				} else {
					s.db.Exec(t, `UPDATE weir_records SET owner = decode(repeat('01', 16), 'hex')`)
				}
				if err := a.commit(); err == nil {
					t.Error("Commit succeeded")
				}
				s.wantCharges(0)
				if n := s.number(`SELECT count(*) FROM weir_records WHERE state = 'done'`); n != 0 {
					t.Error("the record was completed")
				}
			})
		}
	}
}

func TestFrozenHoldersBlockARetryOnlyUntilTheirLeasesEnd(t *testing.T) {
	for _, through := range []string{"a direct connection", "PgBouncer", "a role that may only read and write"} {
		t.Run(through, func(t *testing.T) {
			t.Parallel()
			db := pgtest.New(t)
			advance := stoppedClock(t, db)
			s := shopOn(t, db)
			switch through {
			case "PgBouncer":
				db = db.Bouncer(t).With(execMode)
			case "a role that may only read and write":
				db = db.Unprivileged(t)
			}
			frozen, healthy := s.storeAt(db), s.storeAt(db)
			s.must(healthy.Migrate(t.Context()))
			first, other := s.attempt(frozen, newClaim()).charge(), s.attempt(frozen, newClaim()).charge()
			first.exec(`UPDATE balance SET amount = amount + 1`)
			other.exec(`INSERT INTO charges (id) VALUES ('wanted')`) // nobody retries this key
			_ = frozen.Close()                                       // its janitor froze too

			live := newClaim()
			live.Lease = 3 * time.Hour
			bystander := s.attempt(healthy, live).charge()
			advance(time.Hour)
			retry := s.attempt(healthy, retryOf(first.claim))
			retry.exec(`UPDATE balance SET amount = amount + 1`)
			retry.exec(`INSERT INTO charges (id) VALUES ('wanted')`)
			s.must(errors.Join(retry.commit(), bystander.commit()))

			if first.commit() == nil || other.commit() == nil {
				t.Error("a holder committed after it had thawed")
			}
			s.wantCharges(2)
			if got := s.number(`SELECT amount FROM balance`); got != 1 {
				t.Errorf("the balance is %d, want 1", got)
			}
		})
	}
}

func TestACommitThatFailsSaysSoAndKeepsNoResult(t *testing.T) {
	s := newShop(t)
	a := s.attempt(s.store(), newClaim())
	a.exec(`INSERT INTO charges VALUES ('a', 7), ('b', 7)`)
	if err := a.commit(); !errors.Is(err, store.ErrNotApplied) || !strings.Contains(err.Error(), "charges_invoice_key") {
		t.Errorf("Commit = %v, want ErrNotApplied and the constraint's name", err)
	}
	s.wantCharges(0)
	a.wantRecord(store.RecordFailed)
}

func TestACommitWhoseReplyIsLostIsLookedUp(t *testing.T) {
	for _, loss := range []string{"the connection breaks", "silence"} {
		t.Run(loss, func(t *testing.T) {
			s := newShop(t)
			proxy := redistest.NewProxy(t, s.db.Addr)
			pool := s.db.Via(proxy.Addr).With(execMode).Pool(t)
			a := s.attempt(s.open(pool, pgstore.Config{}), newClaim()).charge()
			if loss == "silence" {
				proxy.Silence(true)
				defer time.AfterFunc(500*time.Millisecond, func() { proxy.Silence(false) }).Stop()
			} else {
				proxy.CutReplies("CLOSE weir_guard", 1)
			}
			s.must(a.commit())
			s.wantCharges(1)
			a.wantRecord(store.RecordDone)
		})
	}
}

func TestACommitThatCannotBeLookedUpIsNeverSaidToHaveFailed(t *testing.T) {
	s := newShop(t)
	proxy := redistest.NewProxy(t, s.db.Addr)
	a := s.attempt(s.storeAt(s.db.Via(proxy.Addr).With(execMode)), newClaim()).charge()
	proxy.CutReplies("CLOSE weir_guard", 1)
	s.must(a.st.Close())
	if err := a.commit(); err == nil || errors.Is(err, store.ErrNotApplied) {
		t.Errorf("Commit = %v, want an error that leaves the outcome open", err)
	}
	if record, err := s.store().ClaimRecord(t.Context(), retryOf(a.claim)); err != nil || record.Result != "paid" {
		t.Errorf("the retry got %+v, %v; want the result", record, err)
	}
	s.wantCharges(1)
}

func TestTheLoserOfASerializationConflictLeavesNothingAndItsRetryCommits(t *testing.T) {
	s := newShop(t)
	st := s.open(s.db.Pool(t), pgstore.Config{IsoLevel: pgx.Serializable})
	winner, loser := s.attempt(st, newClaim()), s.attempt(st, newClaim())
	winner.exec(`SELECT count(*) FROM charges`)
	loser.exec(`SELECT count(*) FROM charges`)
	winner.charge()
	loser.charge()
	s.must(winner.commit())
	if err := loser.commit(); !errors.Is(err, store.ErrNotApplied) {
		t.Errorf("Commit = %v, want ErrNotApplied", err)
	}
	s.wantCharges(1)
	s.must(s.attempt(st, retryOf(loser.claim)).charge().commit())
	s.wantCharges(2)
}

func TestACommitThatNeverArrivedIsLookedUpToo(t *testing.T) {
	s := newShop(t)
	a := s.attempt(s.store(), newClaim()).charge()
	s.number(`SELECT pg_terminate_backend($1, 30000)::integer`, a.tx().Conn().PgConn().PID())
	if err := a.commit(); !errors.Is(err, store.ErrNotApplied) {
		t.Errorf("Commit = %v, want ErrNotApplied", err)
	}
	s.wantCharges(0)
}

func TestAFailedStatementUndoesTheWorkUnlessASavepointCatchesIt(t *testing.T) {
	s := newShop(t)
	st := s.store()
	twice := func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), `INSERT INTO charges (id) VALUES ('same'), ('same')`)
		return err
	}
	a := s.attempt(st, newClaim()).charge()
	if twice(a.tx()) == nil || !errors.Is(a.commit(), store.ErrAborted) {
		t.Error("want an error from the statement, and ErrAborted from Commit")
	}
	s.wantCharges(0)
	a.wantRecord(store.RecordRunning)

	b := s.attempt(st, newClaim()).charge()
	if pgx.BeginFunc(b.ctx, b.tx(), twice) == nil {
		t.Error("want an error from the statement")
	}
	s.must(b.commit())
	s.wantCharges(1)
}

func TestTheWorkCannotEndTheTransactionByItsMethods(t *testing.T) {
	s := newShop(t)
	a := s.attempt(s.store(), newClaim()).charge()
	if a.tx().Commit(a.ctx) == nil || !errors.Is(a.tx().Rollback(a.ctx), pgx.ErrTxClosed) {
		t.Error("want an error from Commit, and ErrTxClosed from Rollback")
	}
	first, err := a.st.SQLTx(a.ctx)
	s.must(err)
	second, err := a.st.SQLTx(a.ctx)
	s.must(err)
	if first.Commit() == nil || !errors.Is(second.Rollback(), sql.ErrTxDone) {
		t.Error("want an error from Commit, and ErrTxDone from Rollback")
	}
	s.wantCharges(0)
	s.must(a.charge().commit())
	s.wantCharges(2)
}

func TestTheWorkCannotCommitByAStatement(t *testing.T) {
	s := newShop(t)
	st := s.store()
	for _, statement := range []string{"COMMIT", "end", "COMMIT AND CHAIN", "ROLLBACK", "ROLLBACK AND CHAIN", "ROLLBACK; BEGIN"} {
		a := s.attempt(st, newClaim()).charge()
		tx := a.tx()
		_, _ = tx.Exec(a.ctx, statement)
		_, _ = tx.Exec(a.ctx, `INSERT INTO charges (id) VALUES ('after')`)
		if err := a.commit(); err == nil || errors.Is(err, store.ErrAborted) {
			t.Errorf("after %s, Commit = %v; want a failure", statement, err)
		}
		s.wantCharges(0)
	}
}

func TestATransactionThatIsKeptStopsWorkingWithTheAttempt(t *testing.T) {
	s := newShop(t)
	st := s.storeAt(s.db.With("pool_max_conns=1"))
	a := s.attempt(st, newClaim())
	tx := a.tx()
	savepoint, err := tx.Begin(a.ctx)
	s.must(err)
	handle, err := st.SQLTx(a.ctx)
	s.must(err)
	s.must(a.commit())

	next := s.attempt(st, newClaim()).charge() // on the same connection
	const insert = `INSERT INTO charges (id) VALUES ('late') RETURNING id`
	ctx := context.Background()
	for name, use := range map[string]func() error{
		"Exec":      func() error { _, err := tx.Exec(ctx, insert); return err },
		"Query":     func() error { rows, _ := tx.Query(ctx, insert); rows.Close(); return rows.Err() },
		"QueryRow":  func() error { return tx.QueryRow(ctx, insert).Scan(new(string)) },
		"SendBatch": func() error { b := &pgx.Batch{}; b.Queue(insert); return tx.SendBatch(ctx, b).Close() },
		"CopyFrom": func() error {
			_, err := tx.CopyFrom(ctx, pgx.Identifier{"charges"}, []string{"id"}, pgx.CopyFromRows([][]any{{"late"}}))
			return err
		},
		"Begin":                  func() error { _, err := tx.Begin(ctx); return err },
		"a savepoint's Rollback": func() error { return savepoint.Rollback(ctx) },
		"database/sql":           func() error { _, err := handle.Exec(insert); return err },
		"Tx":                     func() error { _, err := st.Tx(a.ctx); return err },
	} {
		if use() == nil {
			t.Errorf("%s still works", name)
		}
	}
	s.must(next.commit())
	s.wantCharges(1)
}

func TestDatabaseSQLSharesTheTransaction(t *testing.T) {
	s := newShop(t)
	a := s.attempt(s.store(), newClaim()).charge()
	ctx, cancel := context.WithCancel(a.ctx)
	tx, err := a.st.SQLTx(ctx)
	s.must(err)
	cancel() // which must not roll it back
	insert, err := tx.Prepare(`INSERT INTO charges (id) VALUES ($1)`)
	s.must(err)
	_, err = insert.Exec("second")
	s.must(err)
	var n int
	if s.must(tx.QueryRow(`SELECT count(*) FROM charges`).Scan(&n)); n != 2 {
		t.Errorf("database/sql sees %d charges, want 2", n)
	}
	_, err = tx.Query(`SELECT * FROM charges`) // left open
	s.must(err)
	s.wantCharges(0)
	s.must(a.commit())
	s.wantCharges(2)
}

func TestTxNeedsAClaimWhoseResultHasNotBegunToLeave(t *testing.T) {
	s := newShop(t)
	st := s.store()
	a, b := s.attempt(st, newClaim()), s.attempt(st, newClaim()).charge()
	if _, err := st.Tx(t.Context()); !errors.Is(err, pgstore.ErrNoClaim) {
		t.Errorf("with no claim, Tx = %v", err)
	}
	if _, err := s.store().SQLTx(a.ctx); !errors.Is(err, pgstore.ErrNoClaim) {
		t.Errorf("with another store's claim, SQLTx = %v", err)
	}
	if !a.Forgo() || b.Forgo() {
		t.Error("Forgo must hold for a transaction that has not begun, and for no other")
	}
	if _, err := st.Tx(a.ctx); err == nil || !strings.Contains(err.Error(), "Flush") {
		t.Errorf("after Forgo, Tx = %v; want the cause", err)
	}
}

func TestARestartOfTheDatabaseCostsNoCallOnceItIsBack(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	s := shopOn(t, server.Database(t))
	st := s.store()
	var open []attempt
	for range 3 {
		open = append(open, s.attempt(st, newClaim()).charge())
	}
	s.must(errors.Join(open[0].commit(), open[1].commit()))
	s.must(server.Restart())

	s.must(s.attempt(st, newClaim()).charge().commit())
	open[0].wantRecord(store.RecordDone)
	if err := open[2].commit(); !errors.Is(err, store.ErrNotApplied) {
		t.Errorf("a transaction from before the restart: Commit = %v, want ErrNotApplied", err)
	}
	s.wantCharges(3)
}
