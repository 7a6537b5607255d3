package pgstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/weir/weir/store"
)

const (
	leastCommitTime = 5 * time.Second  // or two leases; deferred constraints and triggers run within it
	lookUpTimeout   = 15 * time.Second // for the outcome of a commit whose reply was lost
	rollbackTimeout = 2 * time.Second
	lookUpEvery     = 250 * time.Millisecond
)

const (
	// A cursor WITH HOLD is run by COMMIT, and this one fails. So the work cannot
	// commit by a statement of its own, and once it has ended the transaction in
	// any way, the CLOSE before Weir's own COMMIT finds no cursor.
	guardSQL = `DECLARE weir_guard CURSOR WITH HOLD FOR SELECT current_setting('weir.only_weir_may_commit')`

	// Unlike UPDATE, this takes no predicate lock, by which SERIALIZABLE would make
	// different keys conflict. Unless the owner's running record is there, it
	// divides by zero, and so stops the COMMIT that is sent along with it.
	completeSQL = `
WITH done AS (
	INSERT INTO @weir_records AS r (key, owner, result, expires_at, lease_ends, attempts, state, fingerprint)
	VALUES ($1::bytea, $2::bytea, $3::bytea, clock_timestamp() + $4::bigint * interval '1 microsecond', clock_timestamp(), 0, 'done', '')
	ON CONFLICT (key) DO UPDATE
	SET state = 'done', result = excluded.result, expires_at = excluded.expires_at, lease_ends = excluded.lease_ends
	WHERE r.state = 'running' AND r.owner = excluded.owner
	RETURNING attempts
)
SELECT 1 / count(*) FROM done WHERE attempts > 0`
)

var (
	// ErrNoClaim is returned by [Store.Tx] and [Store.SQLTx] where there is no record to commit with.
	ErrNoClaim = errors.New("pgstore: the context holds no claim on this store; ask for the transaction in the work " +
		"of a Runner that uses it, and set IdempotencyConfig.Required so that every request has a key")

	errForgone   = errors.New("pgstore: the work is over or its response has begun to leave; ask for the transaction before the first Flush")
	errClaimLost = errors.New("the attempt no longer holds its claim")
	errEnded     = errors.New("the work ended the transaction by a statement of its own")
)

// The states of [store.Transaction].
const (
	offered int32 = iota
	forgone
	begun
	ended
)

// A transaction implements [store.Transaction]. One that has begun has no
// connection yet if the work could not get one.
type transaction struct {
	store *Store
	claim store.RecordClaim
	state atomic.Int32
	used  atomic.Bool // by the work

	mu   sync.Mutex   // held while it begins or ends
	conn *stdlib.Conn // one of the user's pool, in a form that database/sql can share
	tx   pgx.Tx
	sql  *sqlView // nil until SQLTx
}

type transactionKey struct{ store *Store }

// OfferTransaction implements [store.Transactor].
func (s *Store) OfferTransaction(ctx context.Context, c store.RecordClaim) (context.Context, store.Transaction) {
	t := &transaction{store: s, claim: c}
	return context.WithValue(ctx, transactionKey{s}, t), t
}

// transaction returns ctx's transaction, begun.
func (s *Store) transaction(ctx context.Context) (*transaction, error) {
	t, ok := ctx.Value(transactionKey{s}).(*transaction)
	if !ok {
		return nil, ErrNoClaim
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.state.CompareAndSwap(offered, begun); t.state.Load() != begun {
		return nil, errForgone
	}
	for dead := int32(0); t.conn == nil; dead++ {
		// After a restart of the database, every idle connection of the pool may be dead.
		if again, err := t.begin(ctx); err != nil && (!again || dead > s.pool.Stat().MaxConns()) {
			return nil, fmt.Errorf("pgstore: beginning the transaction: %w", explain(err))
		}
	}
	return t, nil
}

// begin reports, with an error, whether another connection might do.
func (t *transaction) begin(ctx context.Context) (again bool, err error) {
	acquired, err := t.store.connector.Connect(ctx)
	if err != nil {
		return false, err
	}
	conn := acquired.(*stdlib.Conn)
	var b pgx.Batch
	b.BeginTx(pgx.TxOptions{IsoLevel: t.store.cfg.IsoLevel})
	results := conn.Conn().SendBatch(ctx, t.guard(&b))
	if err := results.Close(); err != nil {
		again = conn.Conn().IsClosed() && ctx.Err() == nil
		_ = conn.Close()
		return again, err
	}
	t.store.db.shard.Heard()
	t.conn, t.tx = conn, results.Tx()
	return false, nil
}

// guard adds the statements that make a transaction Weir's to end.
func (t *transaction) guard(b *pgx.Batch) *pgx.Batch {
	b.Queue(t.store.sql.mark, markOf(t.claim.Key[:]), markOf(t.claim.Owner[:]))
	b.Queue(guardSQL)
	return b
}

func (t *transaction) closed() bool {
	return t.state.Load() == ended || t.conn.Conn().PgConn().TxStatus() == 'I'
}

// use returns an error once the work's statements would run outside the transaction.
func (t *transaction) use() error {
	if t.used.Store(true); t.closed() {
		return pgx.ErrTxClosed
	}
	return nil
}

// exec runs a statement of the work's. SET TRANSACTION must come before any query,
// and the guard is one. So if the work's first statement is refused for coming too
// late, the transaction begins again with it.
func (t *transaction) exec(ctx context.Context, statement func() error) error {
	first := !t.used.Load()
	if err := t.use(); err != nil {
		return err
	}
	if err := statement(); !first || sqlState(err) != activeTransaction {
		return err
	}
	if _, err := t.tx.Exec(ctx, `ROLLBACK AND CHAIN`); err != nil {
		return err
	}
	if err := statement(); err != nil {
		return err
	}
	return t.tx.SendBatch(ctx, t.guard(&pgx.Batch{})).Close()
}

func (t *transaction) Forgo() bool {
	t.state.CompareAndSwap(offered, forgone)
	return t.state.Load() == forgone
}

func (t *transaction) Rollback(ctx context.Context) {
	if t.end() {
		t.release(ctx)
	}
}

func (t *transaction) Commit(ctx context.Context, result string) error {
	if !t.end() {
		return store.ErrAborted
	}
	sent, err := t.commit(ctx, result)
	t.release(ctx)
	switch {
	case err == nil || errors.Is(err, store.ErrAborted):
		return err
	case !sent:
		return fmt.Errorf("pgstore: committing: %w: %w", store.ErrNotApplied, explain(err))
	}
	return t.lookUp(ctx, explain(err))
}

// end takes the transaction from the work, and reports whether it has a connection.
func (t *transaction) end() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	first := t.state.Swap(ended) != ended
	if first && t.sql != nil {
		t.sql.close()
	}
	return first && t.conn != nil
}

// commit reports, with an error, whether COMMIT may have been sent.
func (t *transaction) commit(ctx context.Context, result string) (sent bool, err error) {
	conn := t.conn.Conn()
	switch status := conn.PgConn().TxStatus(); {
	case conn.IsClosed():
		return false, errors.New("the transaction's connection was lost")
	case status == 'E':
		return false, store.ErrAborted
	case status == 'I':
		return false, errEnded
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(lookUpEvery, func() { t.awaitRecord(ctx); cancel() }).Stop()

	var b pgx.Batch
	b.Queue(`SET CONSTRAINTS ALL IMMEDIATE`) // before the record is locked, since that stops renewals
	b.Queue(`CLOSE weir_guard`)
	b.Queue(t.store.sql.complete, t.claim.Key[:], t.claim.Owner[:], []byte(result), t.claim.TTL.Microseconds()).Query(asserting(errClaimLost))
	b.Queue(`COMMIT`)
	return true, conn.SendBatch(ctx, &b).Close()
}

// awaitRecord returns once the record is complete, so that a reply that is lost
// in silence does not hold the response, or once the commit has had its time.
func (t *transaction) awaitRecord(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, max(2*t.claim.Lease, leastCommitTime))
	defer cancel()
	for pause(ctx, lookUpEvery) {
		if c, err := t.store.call(ctx, opPeek, t.claim, ""); err == nil && c.after.is(store.RecordDone, t.claim) {
			return
		}
	}
}

// lookUp finds out whether a commit that gave an error took effect. It fails the
// record, so a commit that is still on its way can no longer change the answer.
func (t *transaction) lookUp(ctx context.Context, cause error) error {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	for {
		c, err := t.store.call(ctx, opFail, t.claim, "")
		switch {
		case err == nil && c.after.is(store.RecordDone, t.claim):
			return nil
		case err == nil && c.after.state != store.RecordNone:
			return fmt.Errorf("pgstore: committing: %w: %w", store.ErrNotApplied, cause)
		case err == nil || errors.Is(err, errClosed) || !pause(ctx, lookUpEvery):
			return fmt.Errorf("pgstore: committing, with an outcome that could not be looked up: %w", cause)
		}
	}
}

// release rolls back whatever is open, and returns the connection. The pool
// closes one that is still in a transaction.
func (t *transaction) release(ctx context.Context) {
	if t.conn.Conn().PgConn().TxStatus() != 'I' {
		ctx, cancel := context.WithTimeout(ctx, rollbackTimeout)
		defer cancel()
		_ = t.tx.Rollback(ctx)
	}
	_ = t.conn.Close()
}
