package store

import (
	"context"
	"time"
)

// Slots is a back end for concurrency caps. It counts the slots held under each
// key. A slot is held from AcquireSlot until ReleaseSlot, or until its lease
// passes with no renewal.
//
// Every method is safe to repeat. After a timeout the step may have happened.
type Slots interface {
	// AcquireSlot takes the slot if fewer than Max are held under its key. For a
	// slot that is already held it renews the lease, whatever Max is. A refusal
	// is a result, not an error, and changes nothing.
	AcquireSlot(context.Context, SlotRequest) (SlotResult, error)

	// RenewSlot makes a held slot's lease end Lease from now, and ignores Max. It
	// never brings back a slot that was released or has expired.
	RenewSlot(context.Context, SlotRequest) (SlotResult, error)

	// ReleaseSlot frees the slot if it is held, and ignores Max and Lease.
	ReleaseSlot(context.Context, SlotRequest) (SlotResult, error)
}

// A SlotRequest names one slot.
type SlotRequest struct {
	_ [0]func()

	// Name is the namespace, and Key any text. Equal keys in different
	// namespaces share nothing.
	Name, Key string
	// Holder tells this slot from the key's others. It is short random text.
	Holder string
	// Max is the cap, from 0 to math.MaxInt32. It may differ from call to call.
	Max int
	// Lease is how long the slot is held with no renewal, at least a millisecond.
	Lease time.Duration
	// Timeout is as in [TakeRequest]. A back end whose [LimitFeatures] say
	// KeepsTimeout keeps this one too. Any other has it as the context's deadline.
	Timeout time.Duration
}

// A SlotResult is a key's state after a call.
type SlotResult struct {
	_ [0]func()

	// Held says whether the request's slot is held.
	Held bool
	// InFlight counts the slots held under the key.
	InFlight int
}
