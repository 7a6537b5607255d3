package ratelimit

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/weir/weir/store"
)

// A Decision is a Limiter's answer. A refusal is a Decision, not an error.
//
// Where a key has several limits, a refusal describes the one that refused with
// the longest wait. An admission describes the tightest: the one with the least
// remaining, and of those the latest reset.
type Decision struct {
	// Allowed says that the request may go ahead, and has been charged.
	Allowed bool
	// Degraded says that the store failed, and the outage policy decided.
	Degraded bool
	// Locked says that the whole key is refused for RetryAfter, whatever it has
	// left: by a limit's lockout or, if Blocked is set too, by Limiter.Block. In an
	// outage, a lockout from before it counts as a block.
	Locked, Blocked bool

	source source
	index  uint8 // of the limit described, in plan.limits
	shadow bool
	spared bool // by AllowAll, since another charge was refused
	repeat bool // of an earlier charge in its AllowAll, which counted the request

	// Remaining is how much more would pass now. It is math.MaxInt64 for an unlimited key.
	Remaining int64
	// RetryAfter is, for a refusal, the time until this same request would pass.
	// It is zero if no wait can help: a count of 0, or a cost above the capacity.
	RetryAfter time.Duration
	// ResetAfter is the time until the allowance is whole again.
	ResetAfter time.Duration

	at     int64 // the store's clock, in Unix microseconds
	cost   int64 // what has been charged
	plan   *plan
	key    string
	label  string
	passed store.Passed

	quotaUsed int64 // see seenQuotas
}

// A source is who made a decision, and so who can settle it.
type source uint8

const (
	uncounted   source = iota // no limit was consulted
	pending                   // the store is yet to be asked
	unavailable               // refused by OutageRefuse, or since the store was too busy
	impossible                // refused by the limits alone, whatever the state
	fromStore
	fromReplica       // by OutageLocal, after a call that the store may have applied
	fromReplicaUnsent // by OutageLocal, unknown to the store
)

// Limit returns the limit that d describes. It reports false if none was counted:
// the key is unlimited, or OutageAllow or OutageRefuse decided.
func (d Decision) Limit() (Limit, bool) {
	if d.source < impossible {
		return Limit{}, false
	}
	return d.plan.limits[d.index], true
}

// Limits yields all the limits that applied to the key.
func (d Decision) Limits() iter.Seq[Limit] {
	var limits []Limit
	if d.plan != nil {
		limits = d.plan.limits
	}
	return slices.Values(limits)
}

// ResetAt returns when the allowance is whole again, on the store's clock. For a
// fixed window that is exactly its edge. It is the zero Time if Limit reports false.
func (d Decision) ResetAt() time.Time {
	if d.source < impossible {
		return time.Time{}
	}
	return time.UnixMicro(d.at + d.ResetAfter.Microseconds())
}

// Key returns the key that d is about. It may be a credential.
func (d Decision) Key() string { return d.key }

// HadRoom reports that [AllowAll] refused for another charge's sake, and not for this key's.
func (d Decision) HadRoom() bool { return d.spared }

func (d *Decision) name(l *Limiter) string { return cmp.Or(d.label, l.guard.name) }

// Unavailable reports a refusal by OutageRefuse, or one made because the store was
// too busy to answer in time. It says nothing about the key. Over HTTP it is a 503, not a 429.
func (d Decision) Unavailable() bool { return d.source == unavailable }

// String describes d. It leaves out the key, which may be a credential.
func (d Decision) String() string {
	return fmt.Sprintf("{Allowed:%t Remaining:%d RetryAfter:%v ResetAfter:%v Degraded:%t}",
		d.Allowed, d.Remaining, d.RetryAfter, d.ResetAfter, d.Degraded)
}

// GoString is String, so that %#v leaves out the key too.
func (d Decision) GoString() string { return "ratelimit.Decision" + d.String() }
