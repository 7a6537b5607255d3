package quota

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
)

// A Set is the limits of one decision, in one namespace. It never changes.
// Its fields are unexported because store.LimitSet shares them.
type Set struct {
	space, hash uint64
	plain       *Rule
	rules       []Rule
	shares      []int
	locksOut    bool
	quota       int
	name        string
	maxCost     int64
	leaseLength int64
}

// NewSet checks and prepares limits, which must differ from each other.
func NewSet(name string, limits ...Values) (*Set, error) {
	if len(limits) == 0 || len(limits) > MaxLimits {
		return nil, fmt.Errorf("a key takes from 1 to %d limits, not %d", MaxLimits, len(limits))
	}
	rules := make([]Rule, len(limits))
	for i, v := range limits {
		if err := v.Check(); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(limits[:i], v.SameState) {
			return nil, errors.New("the same limit is listed twice")
		}
		rules[i] = newRule(v)
		if v.BillingDay != 0 || v.Zone != "" {
			rules[i].zone, _ = loadZone(v.Zone) // Check has loaded it
		}
		for j := range i {
			if v.akin(&limits[j]) {
				rules[i].crowded, rules[j].crowded = true, true
			}
		}
	}
	return newSet(name, rules, nil), nil
}

func newSet(name string, rules []Rule, shares []int) *Set {
	s := &Set{name: name, space: Space(name), rules: rules, shares: shares, quota: -1, maxCost: math.MaxInt64, leaseLength: leaseLength(rules)}
	text := fmt.Append([]byte(name), shares)
	for i, r := range rules {
		if r.IsQuota() && (s.quota < 0 || r.Period > rules[s.quota].Period) {
			s.quota = i
		}
		if !r.PerRequest {
			s.maxCost = min(s.maxCost, r.Capacity)
		}
		s.locksOut = s.locksOut || r.Lockout > 0
		text = appendInts(append(append(text, ';'), r.ID...), ',', r.Lockout, r.MaxLockout)
	}
	s.hash = digest(text)
	if len(rules) == 1 && rules[0].Algorithm != SlidingLog && !s.locksOut && shares == nil {
		s.plain = &rules[0]
	}
	return s
}

// Name returns the namespace.
func (s *Set) Name() string { return s.name }

// Rules returns the limits, which the caller must not change.
func (s *Set) Rules() []Rule { return s.rules }

// Plain returns s's only limit if a State is all that it needs, or else nil.
func (s *Set) Plain() *Rule { return s.plain }

// Quota returns the index of s's longest quota, or -1 if it has none.
func (s *Set) Quota() int { return s.quota }

// IsQuota reports whether v is a fixed window of a day or more.
func (v *Values) IsQuota() bool { return v.Algorithm == FixedWindow && v.Period >= Day }

// Space is a hash of the namespace.
func (s *Set) Space() uint64 { return s.space }

// Hash is a hash of the namespace, the limits and the shares.
func (s *Set) Hash() uint64 { return s.hash }

// MaxCost is the largest cost that can ever pass.
func (s *Set) MaxCost() int64 { return s.maxCost }

// Single returns the Set of s's i-th limit alone. It addresses the same state.
func (s *Set) Single(i int) *Set {
	if len(s.rules) == 1 {
		return s
	}
	return s.rules[i].Alone(s.name)
}

// Alone returns a Set of only r, which addresses the state that r has in its own Set.
func (r *Rule) Alone(name string) *Set { return newSet(name, []Rule{*r}, nil) }

// Adopts reports whether s's limits may take over the state of others. One that
// was taken out of a Set must not, if that state may be its neighbour's.
func (s *Set) Adopts() bool { return len(s.rules) > 1 || !s.rules[0].crowded }

// Space returns the Space of every Set with this name.
func Space(name string) uint64 { return digest([]byte(name)) }

func digest(text []byte) uint64 {
	sum := sha256.Sum256(text)
	return binary.BigEndian.Uint64(sum[:])
}
