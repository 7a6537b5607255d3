package ratelimit

import (
	"context"
	"time"
)

// A Hook is told of each decision, and of each other call to the store. It runs
// on the caller's goroutine, so it should be quick.
type Hook func(context.Context, Event)

// An Event is what a Limiter did in one step. It never holds the key.
type Event struct {
	// Name is the Limiter's, or the Charge's Label.
	Name    string
	Outcome Outcome
	// Limit is that of the Decision, or zero if none was counted.
	Limit Limit
	// Cost is the request's cost, or for OutcomeSettled the change in it.
	Cost int64
	// Remaining, RetryAfter, Degraded, Locked and Blocked are those of the Decision.
	Remaining                 int64
	RetryAfter                time.Duration
	Degraded, Locked, Blocked bool
	// Shadow says that the wrapper only reports this decision, and does not enforce it.
	Shadow bool
	// StoreCalled says that the store was asked. StoreTime is how long that took,
	// or zero for a store in memory, and StoreErr is its failure, if any.
	StoreCalled bool
	StoreTime   time.Duration
	StoreErr    error
	// Err is what the caller was given, for OutcomeError.
	Err error

	_ [0]func()
}

// An Outcome is the kind of an [Event].
type Outcome string

// The outcomes. Each request has exactly one of the first four.
const (
	OutcomeAllowed   Outcome = "allowed"
	OutcomeRefused   Outcome = "refused"
	OutcomeError     Outcome = "error"   // no decision was made
	OutcomeSpared    Outcome = "spared"  // AllowAll was refused by another charge
	OutcomeDelayed   Outcome = "delayed" // Wait was refused for now, and goes on waiting
	OutcomePeeked    Outcome = "peeked"
	OutcomeSettled   Outcome = "settled"
	OutcomeReset     Outcome = "reset"
	OutcomeBlocked   Outcome = "blocked" // by a call of Block, not a request
	OutcomeUnblocked Outcome = "unblocked"
)

func (o Outcome) String() string { return string(o) }

// outcomeOf names the end of a request.
func outcomeOf(d *Decision, err error) Outcome {
	switch {
	case d.Allowed:
		return OutcomeAllowed
	case d.spared:
		return OutcomeSpared
	case err != nil && d.plan == nil:
		return OutcomeError
	}
	return OutcomeRefused
}

func (l *Limiter) emit(ctx context.Context, outcome Outcome, d *Decision, cost int64, call *storeCall, err error) {
	var e Event // a literal would be built and then copied
	e.Name, e.Outcome, e.Cost, e.Shadow = d.name(l), outcome, cost, d.shadow
	e.Remaining, e.RetryAfter, e.Degraded, e.Locked, e.Blocked = d.Remaining, d.RetryAfter, d.Degraded, d.Locked, d.Blocked
	e.StoreCalled, e.StoreTime, e.StoreErr = call.made, call.took, call.err
	if d.source >= impossible {
		e.Limit = d.plan.limits[d.index]
	}
	if outcome == OutcomeError {
		e.Err = err
	}
	for _, hook := range l.hooks {
		hook(ctx, e)
	}
}
