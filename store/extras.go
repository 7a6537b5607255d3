package store

import (
	"context"
	"fmt"
	"time"
)

// ErrApart is the answer of a [MultiLimiter] to keys that it cannot reach in one
// step. It is no failure, and nothing was charged.
var ErrApart = fmt.Errorf("the keys are not in one place: %w", ErrNotApplied)

// A MultiLimiter is a [Limiter] that decides several keys in one atomic step. It
// is optional. Without it, and after [ErrApart], the caller looks at each key,
// charges each, and refunds them if it has lost a race.
type MultiLimiter interface {
	// TakeAll charges every key if all have room, and none otherwise. It returns a
	// result for each, all with the same Allowed. A key that had room has no
	// RetryAfter and starts no lockout. There are from 1 to 16 charges, no two for
	// the same key, namespace and Store, and none a Peek. The first one's Timeout
	// bounds the call. It is not safe to repeat.
	TakeAll(context.Context, []Charge) ([]TakeResult, error)
}

// A Charge is one key's part of [MultiLimiter.TakeAll].
type Charge struct {
	_ [0]func()

	// Store holds the key, and need not be the back end that is asked.
	Store Limiter
	TakeRequest
}

// A UsageReader is a [Limiter] that can describe every limit of a key. It is optional.
type UsageReader interface {
	// Usage charges nothing, and is safe to repeat.
	Usage(context.Context, UsageRequest) (UsageResult, error)
}

// A UsageRequest names a key to describe.
type UsageRequest struct {
	_ [0]func()

	Limits *LimitSet
	Key    string
	// Timeout bounds the call. Zero leaves that to the context.
	Timeout time.Duration
}

// A UsageResult describes a key.
type UsageResult struct {
	_ [0]func()

	// Limits is in the order of the LimitSet, and takes no account of a Lock.
	Limits []Usage
	// LockedOutFor and BlockedFor are what is left of each Lock, or 0.
	LockedOutFor, BlockedFor time.Duration
	// UnixMicro is the back end's clock at the reading.
	UnixMicro int64
}

// A Usage is where a key stands at one limit.
type Usage struct {
	_ [0]func()

	// Used exceeds the capacity in debt, or after the limit was lowered.
	Used int64
	// Remaining is never negative.
	Remaining int64
	// ResetAfter is the time until the allowance is whole. For a fixed window it
	// is the time until its end, even if nothing is used.
	ResetAfter time.Duration
}

// A Blocker is a [Limiter] that can refuse a key on demand. It is optional.
type Blocker interface {
	// Block has the key refused in its namespace, under any limits. It never
	// shortens an earlier block, and is safe to repeat. A back end that lets
	// replicas decide alone may wait beyond Timeout until none still can.
	Block(context.Context, BlockRequest) error
}

// A BlockRequest names a key to refuse.
type BlockRequest struct {
	_ [0]func()

	// Name is the namespace, as in LimitSet.Name.
	Name, Key string
	// For is cut to 10 years. Zero or less lifts the key's block and lockout, and
	// leaves what it has used.
	For time.Duration
	// Timeout bounds the call. Zero leaves that to the context.
	Timeout time.Duration
}
