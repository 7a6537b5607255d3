package quota

import "slices"

// maxMeters bounds the limits that one key remembers, its past ones included.
const maxMeters = 64

// A Book is all that a store keeps for one key: its lock, and a Meter for each
// limit, the one used last at the end. A Meter whose allowance is whole may be left
// out. The zero Book is a key never seen.
type Book struct {
	Meters []Meter
	lock   lock
	now    int64 // of the last operation

	// Changed is set by each operation that leaves something to store. What any
	// other does to the Book can be forgotten.
	Changed bool
}

// open returns the Meters of set's limits, in place and advanced to now.
// It reports whether one has passed to another limit, which needs storing.
func (b *Book) open(set *Set, now int64) (meters []Meter, carried bool) {
	b.now = now
	rules := set.rules
	from := len(b.Meters) - len(rules)
	for i := range rules {
		if from < 0 || b.Meters[from+i].Rule != &rules[i] {
			carried = b.arrange(set, now)
			break
		}
	}
	meters = b.Meters[len(b.Meters)-len(rules):]
	for i := range meters {
		meters[i].advance(now)
	}
	return meters, carried
}

// arrange makes the Book end with a Meter for each of set's limits, in order.
func (b *Book) arrange(set *Set, now int64) (carried bool) {
	var buf [4]Meter
	var missing [MaxLimits]bool
	meters := buf[:0]
	for i := range set.rules {
		r := &set.rules[i]
		m, found := b.remove(func(m *Meter) bool { return m.Rule.Is(r) })
		m.Rule, missing[i] = r, !found
		meters = append(meters, m)
	}
	b.dropWhole()
	// Going backwards pairs limits in order, and prefers the state that was used last.
	for i := len(meters) - 1; i >= 0 && set.Adopts(); i-- {
		r := meters[i].Rule
		if old, found := b.remove(func(m *Meter) bool { return missing[i] && m.Rule.akin(&r.Values) }); found {
			carried = old.carry(r, now) || carried
			meters[i] = old
		}
	}
	if over := len(b.Meters) + len(meters) - maxMeters; over > 0 {
		b.Meters = slices.Delete(b.Meters, 0, over) // the ones longest unused
	}
	b.Meters = append(b.Meters, meters...)
	return carried
}

// remove takes out the last Meter that is wanted.
func (b *Book) remove(wanted func(*Meter) bool) (m Meter, found bool) {
	for i := len(b.Meters) - 1; i >= 0; i-- {
		if wanted(&b.Meters[i]) {
			m = b.Meters[i]
			b.Meters = slices.Delete(b.Meters, i, i+1)
			return m, true
		}
	}
	return m, false
}

// Is reports whether r and o have the same state.
func (r *Rule) Is(o *Rule) bool { return r == o || r.Period == o.Period && r.ID == o.ID }

func (b *Book) dropWhole() {
	b.Meters = slices.DeleteFunc(b.Meters, func(m Meter) bool { return m.keepUntil() <= b.now })
}

// tidy drops what had run out by the last operation.
func (b *Book) tidy() {
	if b.dropWhole(); b.lock.keepUntil() <= b.now {
		b.lock = lock{}
	}
}

func (b *Book) save(now int64) {
	b.now, b.Changed = now, true
	b.tidy()
}

// KeepUntil returns when the Book can be forgotten.
func (b *Book) KeepUntil() int64 {
	until := b.lock.keepUntil()
	for i := range b.Meters {
		until = max(until, b.Meters[i].keepUntil())
	}
	return until
}

// Only returns the Book's one Meter if its State is all that the Book needs, or else nil.
func (b *Book) Only() *Meter {
	b.tidy()
	if len(b.Meters) != 1 || b.lock != (lock{}) || b.Meters[0].Rule.Algorithm == SlidingLog || len(b.Meters[0].leases) > 0 {
		return nil
	}
	return &b.Meters[0]
}

// Take admits as many as fit of n requests of this cost, each at every limit or
// at none. With n zero it only looks. It appends each limit's Standing to out.
func (b *Book) Take(out []Standing, set *Set, now, cost, n int64) (admitted int64, _ []Standing) {
	meters, carried := b.open(set, now)
	first, request, locked := len(out), Request(cost), b.lock.holds(now)
	if !locked {
		admitted = n
	}
	for i := range meters {
		room, each := meters[i].room(now), meters[i].Rule.Of(request)
		if out = append(out, Standing{Room: room}); room < each {
			admitted = 0
		} else if each > 0 && admitted > 1 {
			admitted = min(admitted, room/each)
		}
	}

	standings, changed := out[first:], admitted > 0 || carried
	for i := range meters {
		m, st := &meters[i], &standings[i]
		each := m.Rule.Of(request)
		if admitted > 0 {
			m.charge(now, admitted*each)
			st.Room -= admitted * each
		}
		if st.Room < each && (admitted < n || n == 0) {
			st.Wait = m.waitFor(now, st.Room, each)
		}
		if n > 0 && set.shares != nil {
			st.Notes = m.pass(set.shares)
			changed = changed || st.Notes != 0
		}
		st.Reset = max(m.wholeAt()-now, 0)
	}
	if admitted < n && !locked && set.locksOut && b.lock.strike(set.rules, standings, now) {
		locked, changed = true, true
	}
	if locked {
		b.lock.note(set, standings, now)
	}
	b.Changed = b.Changed || changed
	return admitted, out
}

// Settle corrects a charge made at the time at. What is positive in change is
// charged now, into debt if need be; what is negative is refunded.
func (b *Book) Settle(set *Set, now, at int64, change Amount) {
	meters, _ := b.open(set, now)
	for i := range meters {
		if n := meters[i].Rule.Of(change); n >= 0 {
			meters[i].charge(now, n)
		} else {
			meters[i].refund(now, at, -n)
		}
	}
	b.save(now)
}
