package ratelimit

import (
	"cmp"
	"context"
	"time"
)

// A CapHook is told of each step of a [Cap]. It runs on the caller's goroutine,
// or for background work on one of its own, so it should be quick.
type CapHook func(context.Context, CapEvent)

// A CapEvent is what a Cap did in one step. It never holds the key.
type CapEvent struct {
	// Name is the Cap's, or the request's Label.
	Name string
	// Outcome is OutcomeAllowed, OutcomeRefused or OutcomeError, once for each
	// request. Each OutcomeAllowed is followed by one OutcomeReleased. The others
	// are OutcomeDelayed, OutcomePeeked, OutcomeRenewed, OutcomeLapsed and OutcomeWithdrawn.
	Outcome Outcome
	// Max and Degraded are those of the Slot.
	Max      int
	Degraded bool
	// Shadow says that the wrapper only reports this decision, and does not enforce it.
	Shadow bool
	// Waited is how long Wait had held the request.
	Waited time.Duration
	// StoreCalled says that the store was asked. StoreTime is how long that took,
	// and StoreErr is its failure, if any.
	StoreCalled bool
	StoreTime   time.Duration
	StoreErr    error
	// Err is what the caller was given, for OutcomeError.
	Err error

	_ [0]func()
}

// The outcomes that only a [Cap] has.
const (
	OutcomeReleased  Outcome = "released"
	OutcomeRenewed   Outcome = "renewed"   // a renewal was sent; StoreErr says if it failed
	OutcomeLapsed    Outcome = "lapsed"    // the store did not have a slot in use, and is told of it again
	OutcomeWithdrawn Outcome = "withdrawn" // the store may have had a slot that was not in use, and is told to free it
)

// emit tells the hooks of e, with what h and call add to it.
func (h *holding) emit(e CapEvent, call storeCall) {
	e.Name, e.Shadow, e.Max, e.Degraded = cmp.Or(h.Label, h.Cap.guard.name), h.Shadow, h.max, h.degraded
	e.StoreCalled, e.StoreTime, e.StoreErr = call.made, call.took, call.err
	for _, hook := range h.Cap.hooks {
		hook(h.ctx, e)
	}
}
