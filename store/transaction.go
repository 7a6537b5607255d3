package store

import (
	"context"
	"errors"
)

// A Transactor is a [Records] that can complete a record inside the work's own
// transaction, so that both take effect or neither does. It is optional.
type Transactor interface {
	// OfferTransaction is called once for a claim that was granted, before its
	// work runs. The work gets the returned context, which is ctx with a value
	// by which the back end's own API finds the transaction. It does no I/O.
	OfferTransaction(ctx context.Context, c RecordClaim) (context.Context, Transaction)
}

// A Transaction is the one that an attempt's work may use:
//
//	offered → begun     the work asks the back end for it
//	offered → forgone   Forgo
//	begun   → ended     Commit or Rollback
//
// Once the work is over its caller calls Forgo and, if that reports false,
// exactly one of Commit and Rollback. The lease is renewed until they return.
// Both bound their own time, and need no deadline.
type Transaction interface {
	// Forgo reports true if the work has not begun the transaction, and then it
	// never can. Call it before any part of the result leaves the process: on
	// false, all of the result must wait for Commit. It does not block, and is
	// safe to repeat and for concurrent use.
	Forgo() bool

	// Commit completes the record with result and commits the work's writes, in
	// one step, if the claim's owner still owns the running record. It returns
	// nil only if that has happened, and looks it up if the reply is lost.
	//
	// After [ErrAborted] the caller settles the record as if there had been no
	// transaction. After any other error it calls FailRecord, and gives the
	// result to nobody. Unless the error wraps [ErrNotApplied], the back end
	// could not learn the outcome, and the next claim finds it out.
	Commit(ctx context.Context, result string) error

	// Rollback undoes the work's writes. It cannot fail, since a transaction
	// that nobody commits never takes effect. The caller then settles the record
	// as if there had been no transaction.
	Rollback(ctx context.Context)
}

// ErrAborted is returned by [Transaction.Commit] when one of the work's own
// statements had failed. All its writes are undone, and the record is unchanged.
var ErrAborted = errors.New("a statement of the work failed, which undid its transaction")
