// Package quota is the arithmetic of rate limits: pure integer functions of
// state, time and cost. Times are microseconds since the Unix epoch.
//
// The Lua of redisstore mirrors it name for name. Lua has only doubles, so the
// bounds here keep every value below 2^53, and every product goes through mulDiv.
package quota

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"time"
)

const (
	year = 366 * 24 * 3600 * 1_000_000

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

// Values are what state belongs to: two limits with equal Values share it.
type Values struct {
	Count, Period int64
	Capacity      int64 // a bucket's burst, or else Count
	Algorithm     Algorithm
	PerRequest    bool
}

// Check reports why the arithmetic cannot hold v.
func (v Values) Check() error {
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
		return fmt.Errorf("a sliding log holds a count of at most %d; use a sliding window", MaxLogCount)
	}
	if fill, _ := mulDiv(v.Capacity, v.Period, v.Count); fill > maxFill {
		return errors.New("the bucket would take over 50 years to fill; lower the burst")
	}
	return nil
}

// A Rule is a valid limit, with what every decision needs worked out once.
type Rule struct {
	Values
	// A bucket gains Tokens every Ticks microseconds: its rate in lowest terms.
	Tokens, Ticks int64
	// ID spells Values, and names the limit's state in Redis.
	ID string

	step, fill span // the time in which a bucket gains one token, and its capacity
}

func newRule(v Values) Rule {
	g := gcd(v.Count, v.Period)
	r := Rule{Values: v, Tokens: v.Count / g, Ticks: v.Period / g}
	r.step.whole, r.step.part = mulDiv(1, r.Ticks, r.Tokens)
	r.fill = r.timeFor(v.Capacity)

	letters := "bfwl"
	if v.PerRequest {
		letters = "BFWL"
	}
	r.ID = string(letters[v.Algorithm]) + strconv.FormatInt(v.Count, 10) + "/" + strconv.FormatInt(v.Period, 10)
	if v.Capacity != v.Count {
		r.ID += "/" + strconv.FormatInt(v.Capacity, 10)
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

// A Set is the limits of one decision, in one namespace. It never changes.
// Its fields are unexported because store.LimitSet shares them.
type Set struct {
	name        string
	rules       []Rule
	space, hash uint64
	maxCost     int64
	leaseLength int64
}

// NewSet checks and prepares limits, which must differ from each other.
func NewSet(name string, limits ...Values) (*Set, error) {
	if len(limits) == 0 || len(limits) > MaxLimits {
		return nil, fmt.Errorf("a key takes from 1 to %d limits, not %d", MaxLimits, len(limits))
	}
	s := &Set{name: name, space: Space(name), maxCost: math.MaxInt64}
	ids := name
	for i, v := range limits {
		if err := v.Check(); err != nil {
			return nil, err
		}
		for _, earlier := range limits[:i] {
			if earlier == v {
				return nil, errors.New("the same limit is listed twice")
			}
		}
		if !v.PerRequest {
			s.maxCost = min(s.maxCost, v.Capacity)
		}
		s.rules = append(s.rules, newRule(v))
		ids += ";" + s.rules[i].ID
	}
	s.hash, s.leaseLength = digest(ids), leaseLength(s.rules)
	return s, nil
}

// Name returns the namespace.
func (s *Set) Name() string { return s.name }

// Rules returns the limits, which the caller must not change.
func (s *Set) Rules() []Rule { return s.rules }

// Space is a hash of the namespace.
func (s *Set) Space() uint64 { return s.space }

// Hash is a hash of the namespace and the limits.
func (s *Set) Hash() uint64 { return s.hash }

// MaxCost is the largest cost that can ever pass.
func (s *Set) MaxCost() int64 { return s.maxCost }

// Single returns the Set of s's i-th limit alone. It addresses the same state.
func (s *Set) Single(i int) *Set {
	if len(s.rules) == 1 {
		return s
	}
	single, _ := NewSet(s.name, s.rules[i].Values) // valid, as part of s
	return single
}

// Space returns the Space of every Set with this name.
func Space(name string) uint64 { return digest(name) }

func digest(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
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
