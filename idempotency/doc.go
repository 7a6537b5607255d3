// Package idempotency runs work once for each key, however often it is asked for.
//
// For an HTTP API or a webhook, give a [Runner] to middleware.Idempotency. For a
// queue consumer or a job, call [Runner.Do].
//
// # Keys
//
// A record belongs to the runner's name, a scope and a key. The scope says whose
// key it is, so that one account never gets another's result. A fingerprint of
// the payload is kept too: the same key with another payload is [ErrMismatch].
//
// # One call
//
// Do claims the key in the store. The call that gets the claim runs the work,
// renews a lease meanwhile, and saves the result. A duplicate that arrives during
// the work waits for that result, on any replica, and one that arrives later gets
// it at once, until the TTL.
//
// # Failures
//
// Work that fails, panics or dies with its process may have had its effect, and
// no store can tell. The user chooses what follows:
//
//   - By default, one later call runs the work again. [AttemptFrom] tells it that
//     it is not the first, and gives it a digest of its key with which to look for
//     the effect, or to have another system refuse a second one.
//   - With Config.AtMostOnce, nothing runs again. Later calls get [ErrUnknown],
//     until the TTL or until an operator calls [Runner.Forget].
//
// Work that knows it did nothing returns [ErrRefused], which undoes the attempt
// in both modes. It undoes only its own: after a failure and then a refusal, the
// key still has its fingerprint, and the next run is attempt 2.
//
// Work that writes in the record's own transaction, as with pgstore's Tx, has no
// such doubt: its writes and its result commit together, or not at all.
//
// If the store fails before the claim, the work does not run. If it fails after
// the work, the caller still gets the result, and the runner holds the claim and
// tries to save in the background. [Runner.Shutdown] waits for those saves.
//
// All this holds while the store keeps its data. One that is set up to lose records
// needs Config.RecordsMayBeLost, and a loss that it detects sets Attempt.MayHaveRun.
package idempotency
