package ratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/weir/weir/internal/mend"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

// An Algorithm is the way that a [Limit] counts.
type Algorithm = store.Algorithm

const (
	// TokenBucket holds Burst tokens, and gains Count of them evenly over each
	// Period. It starts full, so its first period can admit nearly Burst + Count.
	TokenBucket = store.TokenBucket

	// FixedWindow admits Count in each Period, counted from the Unix epoch, so a
	// day resets at UTC midnight. Twice Count can pass around a window's edge.
	FixedWindow = store.FixedWindow

	// SlidingWindow is FixedWindow, with the window before counted in proportion
	// to how much of it lies within the last Period. That smooths the edge.
	SlidingWindow = store.SlidingWindow

	// SlidingLog admits Count in any span of one Period, exactly. It keeps a
	// timestamp for each unit of cost, so its Count is at most 10,000.
	SlidingLog = store.SlidingLog
)

// A Limit is an allowance for one key. The zero Limit is not valid.
//
// What a key has used stays when Count, Burst, Zone, Name or the lockout changes.
// Another Period, Algorithm, PerRequest or BillingDay starts fresh. A bucket that
// is lowered below what a key has used makes the excess good at its old rate.
//
// As text, a Limit is what [ParseLimit] reads, so it works with flag.TextVar and
// as a JSON string.
type Limit struct {
	// Count is how much passes in each Period, up to 10^15. Zero refuses everything.
	Count int64
	// Period is up to 10 years, and is rounded up to a microsecond.
	Period time.Duration
	// Burst is a TokenBucket's capacity. Zero means Count.
	Burst int64
	// Algorithm is TokenBucket when zero.
	Algorithm Algorithm
	// Name tells a key's limits apart in headers and events: up to 64 printable
	// ASCII characters. It may be empty.
	Name string
	// PerRequest counts each request as 1 whatever its cost, so that one decision
	// can cover both requests and tokens.
	PerRequest bool

	unlimited, monthly bool

	// BillingDay, from 1 to 31, is when the month of a limit from [PerMonth]
	// starts. A month that is too short uses its last day. Zero means 1.
	BillingDay int
	// Zone is the IANA time zone, such as "Europe/Berlin", at whose midnight a
	// month starts, or a FixedWindow of 24 hours. Empty means UTC. A system with
	// no zone data needs an import of time/tzdata.
	Zone string

	// Lockout is how long a refusal by this limit locks the key, for all limits of
	// its Limiter. Asking meanwhile does not lengthen it. Zero means no lockout.
	Lockout time.Duration
	// MaxLockout is up to where each further lockout doubles. The doubling is
	// forgotten MaxLockout plus Period after one has ended. Zero means Lockout.
	MaxLockout time.Duration
}

const (
	maxLimitName = 64
	day          = 24 * time.Hour
)

// PerSecond returns a token bucket of n a second.
func PerSecond(n int64) Limit { return Limit{Count: n, Period: time.Second} }

// PerMinute returns a token bucket of n a minute.
func PerMinute(n int64) Limit { return Limit{Count: n, Period: time.Minute} }

// PerHour returns a token bucket of n an hour.
func PerHour(n int64) Limit { return Limit{Count: n, Period: time.Hour} }

// PerDay returns a token bucket of n a day. For a quota that resets at UTC
// midnight, set its Algorithm to FixedWindow.
func PerDay(n int64) Limit { return Limit{Count: n, Period: day} }

// PerMonth returns a fixed window of n in each calendar month. Its Period is 30
// days, and only describes it: the store's clock and the calendar set each edge.
func PerMonth(n int64) Limit {
	return Limit{Count: n, Period: quota.Duration(quota.Month), Algorithm: FixedWindow, monthly: true}
}

// Unlimited returns the Limit that admits everything and counts nothing, unless the
// key is blocked: see [Limiter.Block]. Beside other limits it has no effect.
func Unlimited() Limit { return Limit{unlimited: true} }

// IsUnlimited reports whether l comes from [Unlimited].
func (l Limit) IsUnlimited() bool { return l.unlimited }

// Capacity returns the most that can pass at once: Burst if set, or else Count.
func (l Limit) Capacity() int64 {
	if l.Burst != 0 && l.Count != 0 {
		return l.Burst
	}
	return l.Count
}

func (l Limit) check() error {
	switch {
	case len(l.Name) > maxLimitName || strings.ContainsFunc(l.Name, func(r rune) bool { return r < ' ' || r > '~' }):
		return fmt.Errorf("the name must be at most %d printable ASCII characters", maxLimitName)
	case l.unlimited:
		if l != (Limit{Name: l.Name, unlimited: true}) {
			return mend.New("it is Unlimited but has other values set", "start from a new Limit")
		}
		return nil
	case l.Count < 0:
		return mend.New("the count is negative", "for no limit, use Unlimited")
	case l.Period == 0:
		return errors.New("the period is zero")
	case l.Period < 0:
		return errors.New("the period is negative")
	case l.Burst < 0:
		return errors.New("the burst is negative")
	case l.Burst != 0 && l.Algorithm != TokenBucket:
		return errors.New("a burst belongs to the token bucket only")
	case l.BillingDay != 0 && !l.monthly:
		return errors.New("a billing day belongs to a month only, as in 1000/month day=15, or to a Limit from PerMonth")
	case l.Count == 0:
		l.Count, l.Burst = 1, 0 // nothing is ever counted, but the rest must make sense
	}
	return l.values().Check()
}

func (l Limit) values() quota.Values {
	s := l.stored()
	return quota.Values{
		Count: l.Count, Period: quota.Micros(l.Period), Capacity: l.Capacity(),
		Algorithm: quota.Algorithm(l.Algorithm), PerRequest: l.PerRequest, BillingDay: s.BillingDay, Zone: l.Zone,
		Lockout: quota.Micros(l.Lockout), MaxLockout: quota.Micros(cmp.Or(l.MaxLockout, l.Lockout)),
	}
}

// stored returns l as a back end sees it.
func (l Limit) stored() store.Limit {
	if l.monthly {
		l.BillingDay = cmp.Or(l.BillingDay, 1)
	}
	return store.Limit{
		Algorithm: l.Algorithm, Count: l.Count, Period: l.Period, Burst: l.Burst, PerRequest: l.PerRequest,
		BillingDay: l.BillingDay, Zone: l.Zone, Lockout: l.Lockout, MaxLockout: l.MaxLockout,
	}
}
