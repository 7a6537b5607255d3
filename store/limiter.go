package store

import (
	"context"
	"time"
)

// A Limiter is a back end for rate limits.
//
// It keeps a key's state for each [Limit] until that allowance is whole again,
// whichever other limits the key is used with meanwhile. A key is any text,
// empty or very long. No method is safe to repeat after a timeout, unless its
// error is [ErrNotApplied]: the step may have happened.
type Limiter interface {
	// LimitFeatures says what the back end can do. It is asked nothing else.
	LimitFeatures() LimitFeatures

	// Take charges a request at every limit if all have room, and at none
	// otherwise. A refusal is a result, not an error.
	Take(context.Context, TakeRequest) (TakeResult, error)

	// Settle corrects an earlier charge.
	Settle(context.Context, SettleRequest) error

	// Reset forgets all of a key's state in a namespace. It is safe to repeat.
	Reset(context.Context, ResetRequest) error
}

// LimitFeatures says what a [Limiter] can do. One that has only an atomic
// counter with expiry lists FixedWindow and leaves the rest false.
type LimitFeatures struct {
	_ [0]func()

	// Algorithms are the ones that it implements.
	Algorithms []Algorithm
	// SeveralLimits says that it decides a LimitSet of more than one limit.
	SeveralLimits bool
	// Peek says that it honours TakeRequest.Peek.
	Peek bool
	// Settle and Reset say that those methods work. If not, they are never called.
	Settle, Reset bool
	// KeepsTimeout says that each call returns within the Timeout of its request.
	// If not, the caller puts that deadline on the context, which costs more.
	KeepsTimeout bool
}

// A TakeRequest asks for one decision.
type TakeRequest struct {
	_ [0]func()

	Limits *LimitSet
	Key    string
	// Cost is from 0 to the least capacity of the limits that count costs. A
	// cost of 0 is refused only by a limit that is in debt or counts requests.
	Cost int64
	// Peek asks what the decision would be, and charges nothing.
	Peek bool
	// Timeout bounds the call. Zero leaves that to the context.
	Timeout time.Duration
}

// A TakeResult is a decision. It describes the tightest limit after any charge:
// the one with the least remaining, and of those the latest reset.
type TakeResult struct {
	_ [0]func()

	Allowed bool
	// Limit is the tightest limit's index in the LimitSet.
	Limit int
	// Remaining is never negative.
	Remaining int64
	// RetryAfter is the time until the same request would pass every limit, or 0
	// if it is allowed. It is never too short.
	RetryAfter time.Duration
	// ResetAfter is the time until the tightest limit's allowance is whole.
	ResetAfter time.Duration
	// UnixMicro is the back end's clock at the decision.
	UnixMicro int64
}

// A SettleRequest corrects a charge. A positive change is charged now, past the
// capacity if need be. A negative one is a refund, which goes only to the window
// that was charged and never lifts a key above its capacity. A bucket takes a
// refund for one fill time, and only if it has not been full since the charge.
type SettleRequest struct {
	_ [0]func()

	Limits *LimitSet
	Key    string
	// Cost is the change at the limits that count costs, and Requests at those
	// that count requests. Each is within ±10^15.
	Cost, Requests int64
	// UnixMicro is that of the TakeResult that made the charge.
	UnixMicro int64
	// Timeout bounds the call. Zero leaves that to the context.
	Timeout time.Duration
}

// A ResetRequest names a key to forget.
type ResetRequest struct {
	_ [0]func()

	// Name is the namespace, as in LimitSet.Name.
	Name, Key string
	// Timeout bounds the call. Zero leaves that to the context.
	Timeout time.Duration
}
