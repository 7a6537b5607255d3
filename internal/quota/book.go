package quota

import "slices"

// maxMeters bounds the limits that one key remembers, its past ones included.
const maxMeters = 64

// A Book is all that a store keeps for one key: a Meter for each limit whose
// allowance is not whole. The zero Book is a key never seen.
type Book struct{ Meters []Meter }

// open appends to buf a copy of the Meter of each of set's limits, advanced to now.
func (b *Book) open(buf []Meter, set *Set, now int64) []Meter {
	for i := range set.rules {
		m := Meter{Rule: &set.rules[i]}
		if at := find(b.Meters, m.Rule); at >= 0 {
			m = b.Meters[at]
		}
		m.advance(now)
		buf = append(buf, m)
	}
	return buf
}

func find(meters []Meter, r *Rule) int {
	for i := range meters {
		if meters[i].Rule == r || meters[i].Rule.Values == r.Values {
			return i
		}
	}
	return -1
}

// save puts meters back, and keeps those of other limits until they are whole.
func (b *Book) save(meters []Meter, now int64) {
	b.Meters = slices.DeleteFunc(b.Meters, func(m Meter) bool {
		return find(meters, m.Rule) >= 0 || m.keepUntil() <= now
	})
	if over := len(b.Meters) + len(meters) - maxMeters; over > 0 {
		b.Meters = slices.Delete(b.Meters, 0, over) // the ones longest unused
	}
	for i := range meters {
		if meters[i].keepUntil() > now {
			b.Meters = append(b.Meters, meters[i])
		}
	}
}

// KeepUntil returns when the Book can be forgotten.
func (b *Book) KeepUntil() (until int64) {
	for i := range b.Meters {
		until = max(until, b.Meters[i].keepUntil())
	}
	return until
}

// Take admits as many as fit of n requests of this cost, each at every limit or
// at none. With n zero it only looks. It appends each limit's Standing to out.
func (b *Book) Take(out []Standing, set *Set, now, cost, n int64) (admitted int64, _ []Standing) {
	var buf [4]Meter
	meters, request := b.open(buf[:0], set, now), Request(cost)
	admitted = n
	for i := range meters {
		if room, each := meters[i].room(now), meters[i].Rule.Of(request); room < each {
			admitted = 0
		} else if each > 0 && admitted > 1 {
			admitted = min(admitted, room/each)
		}
	}
	for i := range meters {
		m := &meters[i]
		each := m.Rule.Of(request)
		m.charge(now, admitted*each)
		if n > 0 && admitted == n {
			each = -1
		}
		out = append(out, m.standing(now, each))
	}
	if admitted > 0 {
		b.save(meters, now)
	}
	return admitted, out
}

// Settle corrects a charge made at the time at. What is positive in change is
// charged now, into debt if need be; what is negative is refunded.
func (b *Book) Settle(set *Set, now, at int64, change Amount) {
	var buf [4]Meter
	meters := b.open(buf[:0], set, now)
	for i := range meters {
		if n := meters[i].Rule.Of(change); n >= 0 {
			meters[i].charge(now, n)
		} else {
			meters[i].refund(now, at, -n)
		}
	}
	b.save(meters, now)
}

// Tightest returns the index of the limit with the least remaining and then the
// latest reset, and its Standing with the longest Wait of all.
func Tightest(standings []Standing) (index int, tightest Standing) {
	var wait int64
	for i, st := range standings {
		st.Room, wait = max(st.Room, 0), max(wait, st.Wait)
		if i == 0 || st.Room < tightest.Room || st.Room == tightest.Room && st.Reset > tightest.Reset {
			index, tightest = i, st
		}
	}
	tightest.Wait = wait
	return index, tightest
}

// Before returns the Standing that st was before an admission of a. Its Reset
// may be a microsecond late.
func (r *Rule) Before(st Standing, a Amount) Standing {
	n := r.Of(a)
	if r.Algorithm == TokenBucket && n > 0 {
		st.Reset = max(st.Reset-r.timeFor(n).whole, 0)
	}
	return Standing{Room: st.Room + n, Reset: st.Reset}
}

// Soonest returns a time, in microseconds from st, before which requests that
// count n in all cannot have passed. Unlike a cost, n may exceed the capacity.
// st.Wait is the time until there is room for one more, or 0 if that is not known.
func (r *Rule) Soonest(st Standing, n int64) int64 {
	if n <= st.Room {
		return 0
	}
	const rounding = 2
	switch r.Algorithm {
	case TokenBucket:
		return max(st.Reset+r.timeFor(n).whole-r.fill.whole-rounding, 0)
	case FixedWindow:
		periods, _ := mulDiv((n-st.Room-1)/r.Count, r.Period, 1)
		return st.Reset + periods
	case SlidingWindow: // out of debt, it frees no faster than a bucket
		if st.Room > 0 {
			st.Wait = 0 // spending that room first makes the window fade faster
		}
		return max(st.Wait+r.timeFor(n-st.Room-1).whole-rounding, 0)
	}
	periods, _ := mulDiv((n-1)/r.Count, r.Period, 1)
	switch last := (n-1)%r.Count + 1; { // its place in the log
	case last == r.Count:
		return periods + st.Reset
	case last > st.Room:
		return periods + st.Wait
	}
	return periods
}
