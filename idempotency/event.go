package idempotency

import (
	"context"
	"time"
)

// A Hook observes a Runner. It runs on the goroutine where the event happened,
// so it must be quick and safe for concurrent use. The context has the values of
// the call that the event belongs to, and may have ended.
type Hook func(context.Context, Event)

// An Event is something that a Runner did. It holds no scope, key or result.
type Event struct {
	// Name is the runner's.
	Name string
	// Kind says which of the other fields are set.
	Kind Kind

	// Outcome is how Do ended, for KindOutcome.
	Outcome Outcome
	// Waited is how long Do waited for another call's work, for KindOutcome.
	Waited time.Duration
	// Attempt is the number of the attempt that this call ran, or zero for none.
	// It is not set for KindStoreCall or KindRecordsLost.
	Attempt int

	// Operation is "claim", "renew", "complete", "commit", "fail", "release",
	// "lookup" or "forget", for KindStoreCall.
	Operation string
	// StoreTime is how long the store took, for KindStoreCall.
	StoreTime time.Duration
	// StoreErr is the store's error, for KindStoreCall. It is nil if the call succeeded.
	StoreErr error

	_ [0]func()
}

// A Kind says what an Event reports.
type Kind string

// The kinds of event.
const (
	// KindOutcome reports the end of a call to Do, once for each valid request.
	KindOutcome Kind = "outcome"
	// KindStoreCall reports one call to the store, failed or not.
	KindStoreCall Kind = "store_call"
	// KindLeaseLost reports work whose lease passed, or whose record was taken
	// from it, while it ran. Another call may run the same key.
	KindLeaseLost Kind = "lease_lost"
	// KindResultLost reports a result that will never be replayed: another call
	// took the record, or the store did not take the result within MaxSave.
	KindResultLost Kind = "result_lost"
	// KindRecordsLost reports, once for each loss, that the store has lost records,
	// as in a restart or a flush. Their keys can run again.
	KindRecordsLost Kind = "records_lost"
)

func (k Kind) String() string { return string(k) }

// An Outcome says how a call to Do ended.
type Outcome string

// The outcomes. In the first four the work ran.
const (
	OutcomeCompleted   Outcome = "completed"   // it gave a result to keep
	OutcomeFailed      Outcome = "failed"      // it failed or panicked, and may have had its effect
	OutcomeRefused     Outcome = "refused"     // it refused, and had no effect
	OutcomeUnprotected Outcome = "unprotected" // it ran with no claim, under Config.RunUnprotected
	OutcomeReplayed    Outcome = "replayed"    // an earlier result was returned
	OutcomeMismatch    Outcome = "mismatch"    // ErrMismatch
	OutcomeInProgress  Outcome = "in_progress" // ErrInProgress
	OutcomeUnknown     Outcome = "unknown"     // ErrUnknown
	OutcomeUnavailable Outcome = "unavailable" // ErrUnavailable
	OutcomeExpired     Outcome = "expired"     // the context had ended before the work could start
)

func (o Outcome) String() string { return string(o) }

func (r *Runner) emit(ctx context.Context, e Event) {
	e.Name = r.cfg.Name
	for _, hook := range r.cfg.Hooks {
		hook(ctx, e)
	}
}
