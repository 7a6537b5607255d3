package quota

import (
	"fmt"
	"slices"
)

// MaxShares bounds the shares of a Set, so that those of MaxLimits limits fit 64 bits.
const MaxShares = 4

// WithShares returns s with shares of its fixed windows, in percent, that Take
// reports once in each window.
func (s *Set) WithShares(percents []int) (*Set, error) {
	last := 0
	for _, p := range percents {
		if p <= last || p > 100 || len(percents) > MaxShares {
			return nil, fmt.Errorf("the shares are %v; give up to %d rising percentages from 1 to 100", percents, MaxShares)
		}
		last = p
	}
	if last == 0 || !slices.ContainsFunc(s.rules, func(r Rule) bool { return r.Algorithm == FixedWindow }) {
		return newSet(s.name, s.rules, nil), nil
	}
	return newSet(s.name, s.rules, slices.Clone(percents)), nil
}

// Shares returns the shares that s reports: none if it has no fixed window.
func (s *Set) Shares() []int { return s.shares }

// Share returns the least use that reaches a percentage of r.
func (r *Rule) Share(percent int) int64 {
	n, rest := mulDiv(r.Count, int64(percent), 100)
	return n + min(rest, 1)
}

// pass returns the shares that m has reached and not yet reported, and marks
// them reported. The mark is an amount, so that the shares of a raised count are
// new ones. Credit that is held may still come back, and does not count.
func (m *Meter) pass(shares []int) (passed Notes) {
	if m.Rule.Algorithm != FixedWindow {
		return 0
	}
	reported, used := m.State.C, m.State.B-m.held()
	for i, p := range shares {
		if share := m.Rule.Share(p); reported < share && share <= used {
			passed, m.State.C = passed|1<<i, share
		}
	}
	return passed
}

// nextShare returns the use at which m has a share to report, or else its capacity.
func (m *Meter) nextShare(shares []int) int64 {
	for _, p := range shares {
		if share := m.Rule.Share(p); m.Rule.Algorithm == FixedWindow && share > m.State.C {
			return share
		}
	}
	return m.Rule.Capacity
}
