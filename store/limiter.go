package store

import (
	"context"
	"time"

	"github.com/weir/weir/internal/quota"
)

// A Limiter is a back end for rate limits.
//
// It keeps a key's state for each [Limit] until that allowance is whole again,
// whichever other limits the key is used with meanwhile. A key is any text,
// empty or very long. No method is safe to repeat after a timeout, unless its
// error is [ErrNotApplied]: the step may have happened.
//
// [MultiLimiter], [UsageReader] and [Blocker] are its optional extras.
type Limiter interface {
	// LimitFeatures says what the back end can do. It is asked nothing else.
	LimitFeatures() LimitFeatures

	// Take charges a request at every limit if all have room, and at none
	// otherwise. A refusal is a result, not an error.
	Take(context.Context, TakeRequest) (TakeResult, error)

	// Settle corrects an earlier charge.
	Settle(context.Context, SettleRequest) error

	// Reset forgets all of a key's state in a namespace, any Lock included. It is safe to repeat.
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
	// DefaultTimeout is the Timeout that suits it where the user sets none. Zero
	// leaves that to the caller.
	DefaultTimeout time.Duration
	// InProcess says that its state is this process's memory, so that a call takes
	// no time to speak of, and there is no outage to prepare for.
	InProcess bool
	// NamesRefuser says that a refusal describes a limit that refused. If not, it
	// describes the tightest, which may have had room.
	NamesRefuser bool
	// CarriesUsage says that what a key has used stays when a limit's Count, Burst
	// or Zone changes. If not, such a limit starts fresh.
	CarriesUsage bool
	// Calendar says that it honours Limit.BillingDay and Limit.Zone.
	Calendar bool
	// Lockout says that it honours Limit.Lockout.
	Lockout bool
	// Shares says that it fills in TakeResult.Passed.
	Shares bool
}

// A TakeRequest asks for one decision.
type TakeRequest struct {
	_ [0]func()

	Limits *LimitSet
	Key    string
	// Cost is from 0 to the least capacity of the limits that count costs. A
	// cost of 0 is refused only by a limit that is in debt or counts requests.
	Cost int64
	// Peek asks what the decision would be. It charges nothing and starts no lockout.
	Peek bool
	// Timeout bounds the call. Zero leaves that to the context.
	Timeout time.Duration
}

// A TakeResult is a decision. It describes one limit after any charge: the one
// with the longest wait if any refused, and otherwise the tightest, which has the
// least remaining, and of those the latest reset.
type TakeResult struct {
	_ [0]func()

	Allowed bool
	// Lock says whether the whole key is refused. Remaining is then 0.
	Lock Lock
	// Limit is that limit's index in the LimitSet.
	Limit int
	// Remaining is never negative.
	Remaining int64
	// RetryAfter is the time until the same request would pass every limit, or 0
	// if it is allowed. It is never too short.
	RetryAfter time.Duration
	// ResetAfter is the time until that limit's allowance is whole.
	ResetAfter time.Duration
	// UnixMicro is the back end's clock at the decision.
	UnixMicro int64
	// Passed has the shares that the key has reached, and that no earlier result
	// in the same window has named. Those of a raised Count are new, if they lie above
	// the last one named. A refusal can have some too; a peek has none.
	Passed Passed
	// QuotaUsed is what the key has used of its longest fixed window of a day or more,
	// where the result describes another limit. A replica remembers it for an outage.
	// Zero means that there is none, or that the back end does not say.
	QuotaUsed int64
}

// A Lock is a reason to refuse a key whatever its allowance.
type Lock uint8

const (
	// Unlocked leaves the decision to the limits.
	Unlocked Lock = iota
	// LockedOut follows a refusal by a limit with a Lockout, and marks that refusal too.
	LockedOut
	// Blocked is the work of [Blocker.Block].
	Blocked
)

// Passed is a set of shares of limits. Bit 4×i+j stands for the j-th of
// [LimitSet.Shares] at the i-th limit.
type Passed uint64

// Has reports whether p holds the j-th share of the i-th limit.
func (p Passed) Has(i, j int) bool { return p>>(quota.MaxShares*i+j)&1 != 0 }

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
