// Package quota is the arithmetic of rate limits: pure integer functions of
// state, time and cost. Times are microseconds since the Unix epoch.
//
// The Lua of redisstore mirrors it name for name. Lua has only doubles, so the
// bounds here keep every value below 2^53, and every product goes through mulDiv.
package quota

import (
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"time"

	"github.com/weir/weir/internal/mend"
)

const (
	year = 366 * Day

	// MaxCount bounds a count, a burst and one settlement.
	MaxCount = 1_000_000_000_000_000
	// MaxLogCount bounds a sliding log, which keeps a timestamp for each unit of cost.
	MaxLogCount = 10_000
	// MaxLimits bounds the limits of one decision.
	MaxLimits = 16
	// MaxPeriod bounds a period.
	MaxPeriod = 10 * year

	maxFill = 50 * year             // the time that an empty bucket takes to fill
	ceiling = 3_000_000_000_000_000 // where debts and quotients stop growing
)

// An Algorithm is a way to count.
type Algorithm uint8

// The values are those of store.Algorithm.
const (
	TokenBucket Algorithm = iota
	FixedWindow
	SlidingWindow
	SlidingLog
)

// Values are a limit as it is given.
type Values struct {
	Count, Period int64
	Capacity      int64 // a bucket's burst, or else Count
	Algorithm     Algorithm
	PerRequest    bool

	BillingDay int    // above 0 for a calendar month, whose Period is Month
	Zone       string // of a calendar month or day; empty for UTC

	Lockout, MaxLockout int64 // the first lock and the longest; 0 for none
}

// Check reports why the arithmetic cannot hold v.
func (v Values) Check() error {
	if err := v.checkRate(); err != nil {
		return err
	}
	switch {
	case v.Lockout < 0 || v.MaxLockout > MaxPeriod:
		return errors.New("a lockout must be from a microsecond to 10 years")
	case v.MaxLockout < v.Lockout || v.Lockout == 0 && v.MaxLockout != 0:
		return errors.New("a lockout goes from its first length up to its longest, as in lockout=15m..1h")
	}
	return v.checkCalendar()
}

func (v Values) checkRate() error {
	switch {
	case v.Algorithm > SlidingLog:
		return fmt.Errorf("algorithm %d does not exist", v.Algorithm)
	case v.Count < 1 || v.Count > MaxCount:
		return fmt.Errorf("the count must be from 1 to %d, the largest allowed", int64(MaxCount))
	case v.Capacity < 1 || v.Capacity > MaxCount:
		return fmt.Errorf("the burst must be from 1 to %d, the largest allowed", int64(MaxCount))
	case v.Period < 1 || v.Period > MaxPeriod:
		return errors.New("the period must be from a microsecond to 10 years")
	case v.Algorithm != TokenBucket && v.Capacity != v.Count:
		return errors.New("a burst belongs to the token bucket only")
	case v.Algorithm == SlidingLog && v.Count > MaxLogCount:
		return mend.New(fmt.Sprintf("a sliding log holds a count of at most %d", MaxLogCount), "use a sliding window")
	}
	if fill, _ := mulDiv(v.Capacity, v.Period, v.Count); fill > maxFill {
		return mend.New("the bucket would take over 50 years to fill", "lower the burst")
	}
	return nil
}

// SameState reports whether v and o differ at most in their lockout. They then
// have one state, and cannot be in one Set.
func (v Values) SameState(o Values) bool {
	return v.akin(&o) && v.Count == o.Count && v.Capacity == o.Capacity && v.Zone == o.Zone
}

// akin reports whether usage carries over between v and o.
func (v *Values) akin(o *Values) bool {
	return v.Algorithm == o.Algorithm && v.Period == o.Period && v.PerRequest == o.PerRequest && v.BillingDay == o.BillingDay
}

// A Rule is a valid limit, with what every decision needs worked out once.
type Rule struct {
	Values
	// A bucket gains Tokens every Ticks microseconds: its rate in lowest terms.
	Tokens, Ticks int64
	// ID spells Values but for the lockout, and names the limit's stored state.
	ID string

	step, fill span           // the time in which a bucket gains one token, and its capacity
	zone       *time.Location // nil unless the windows follow the calendar
	crowded    bool           // it came from a Set that has another Rule akin to it
}

// letters start an ID: by Algorithm, and in capitals if it counts requests.
const letters = "bfwlBFWL"

func newRule(v Values) Rule {
	g := gcd(v.Count, v.Period)
	r := Rule{Values: v, Tokens: v.Count / g, Ticks: v.Period / g}
	r.step.whole, r.step.part = mulDiv(1, r.Ticks, r.Tokens)
	r.fill = r.timeFor(v.Capacity)

	letter := v.Algorithm
	if v.PerRequest {
		letter += 4
	}
	r.ID = string(letters[letter]) + strconv.FormatInt(v.Count, 10) + "/" + strconv.FormatInt(v.Period, 10)
	if v.Capacity != v.Count {
		r.ID += "/" + strconv.FormatInt(v.Capacity, 10)
	}
	if v.BillingDay != 0 {
		r.ID += "d" + strconv.Itoa(v.BillingDay)
	}
	if v.Zone != "" {
		r.ID += "@" + v.Zone
	}
	return r
}

// An Amount is what some requests count for. Each rule reads one of its fields.
type Amount struct{ Cost, Requests int64 }

// Request returns the Amount of one request.
func Request(cost int64) Amount { return Amount{Cost: cost, Requests: 1} }

// Of returns the part of a that r counts.
func (r *Rule) Of(a Amount) int64 {
	if r.PerRequest {
		return a.Requests
	}
	return a.Cost
}

// Only returns the Amount that counts n at r.
func (r *Rule) Only(n int64) Amount {
	if r.PerRequest {
		return Amount{Requests: n}
	}
	return Amount{Cost: n}
}

// mulDiv divides a×b by c exactly. The quotient stops at ceiling.
func mulDiv(a, b, c int64) (quotient, rest int64) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	if hi >= uint64(c) {
		return ceiling, 0
	}
	q, r := bits.Div64(hi, lo, uint64(c))
	if q >= ceiling {
		return ceiling, 0
	}
	return int64(q), int64(r)
}

func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// Micros returns d in microseconds, rounded up.
func Micros(d time.Duration) int64 {
	return d.Microseconds() + min(max(int64(d%time.Microsecond), 0), 1)
}

// Duration is the inverse of Micros.
func Duration(micros int64) time.Duration { return time.Duration(micros) * time.Microsecond }

// Times returns a×n for a positive n, held within ±MaxCount.
func Times(a, n int64) int64 { return min(max(a, -MaxCount/n), MaxCount/n) * n }
