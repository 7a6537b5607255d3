package quota

import (
	"slices"
	"sort"
)

// A Meter is one key's standing at one limit of any kind.
type Meter struct {
	Rule  *Rule
	State State

	// log holds a sliding log's timestamps, one for each unit of cost, oldest
	// first. Debt can lengthen it to twice the count.
	log []int64

	// leases is the credit that replicas hold, in order of its end.
	leases []lease
}

// A Standing says where a key is at one limit, after an operation.
type Standing struct {
	Room  int64 // what would still pass; negative in debt
	Reset int64 // microseconds until the allowance is whole
	Wait  int64 // microseconds until a refused request would pass this limit; else 0
	Notes Notes
}

// Notes are the rest of what a request learns at one limit. The low MaxShares
// bits are the shares that it is the first to find passed.
type Notes uint8

// The notes of a lock are on every limit.
const (
	LockedOut Notes = 1 << (MaxShares + iota)
	Blocked

	Passed = LockedOut - 1
)

// advance brings m to now. It writes through none of m's slices, so that a
// copy of a Meter can be advanced and thrown away.
func (m *Meter) advance(now int64) {
	var held span
	if len(m.leases) > 0 {
		m.dropLeases(now)
		held = m.Rule.timeFor(m.held())
	}
	switch r := m.Rule; r.Algorithm {
	case SlidingLog:
		m.log = m.log[m.upTo(now-r.Period):]
	case TokenBucket:
		m.State = r.refill(m.State, now, held)
	default:
		m.State = r.roll(m.State, now)
	}
}

// upTo returns how many of the log's timestamps are at or before t.
func (m *Meter) upTo(t int64) int {
	return sort.Search(len(m.log), func(i int) bool { return m.log[i] > t })
}

func (m *Meter) used(now int64) int64 {
	if m.Rule.Algorithm == SlidingLog {
		return int64(len(m.log))
	}
	return m.Rule.used(m.State, now)
}

// Used returns how much of the allowance is gone at now.
func (m Meter) Used(now int64) int64 {
	m.advance(now)
	return m.used(now)
}

func (m *Meter) room(now int64) int64 { return m.Rule.Capacity - m.used(now) }

func (m *Meter) charge(now, n int64) {
	if m.Rule.Algorithm != SlidingLog {
		m.State = m.Rule.charge(m.State, now, n)
		return
	}
	if len(m.log) > 0 {
		now = max(now, m.log[len(m.log)-1]) // stay in order if the clock stepped back
	}
	most := max(2*m.Rule.Count, int64(len(m.log))) // it may have been filled under a higher count
	for range min(n, most) {
		m.log = append(m.log, now)
	}
	m.log = m.log[max(int64(len(m.log))-most, 0):]
}

func (m *Meter) refund(now, at, n int64) {
	switch r := m.Rule; {
	case r.Algorithm == SlidingLog:
		from, to := m.upTo(at-1), m.upTo(at)
		m.log = slices.Concat(m.log[:from], m.log[min(int64(from)+n, int64(to)):])
	case r.zone != nil:
		m.State = r.giveBack(m.State, r.Window(at), n)
	case r.refundable(m.State, now, at):
		m.State = r.giveBack(m.State, at, n)
		m.advance(now)
	}
}

func (m *Meter) readyAt(n int64) int64 {
	r, s := m.Rule, m.State
	switch {
	case r.Algorithm == SlidingLog:
		return m.log[int64(len(m.log))+n-r.Count-1] + r.Period
	case r.Algorithm == TokenBucket && m.held()+n > r.Capacity:
		s = State{A: m.keepUntil()} // no refill makes room while that credit is out
	}
	return r.readyAt(s, n)
}

func (m *Meter) wholeAt() int64 {
	switch {
	case m.Rule.Algorithm != SlidingLog:
		return m.Rule.WholeAt(m.State)
	case len(m.log) == 0:
		return 0
	}
	return m.log[len(m.log)-1] + m.Rule.Period
}
