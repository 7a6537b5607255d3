package quota

import "slices"

// maxMeters bounds the limits that one key remembers, its past ones included.
const maxMeters = 64

// A Book is all that a store keeps for one key: its lock, and a Meter for each
// limit whose allowance is not whole, the one used last at the end. The zero
// Book is a key never seen.
type Book struct {
	Meters []Meter
	lock   lock

	// Changed is set by each operation that leaves something to store.
	Changed bool
}

// places has a bit for each of a Book's Meters.
type places uint64

// A use says which of a Book's Meters an operation has opened.
type use struct {
	places
	carried bool // one has passed to another limit, which needs storing
}

// open appends to buf a copy of the Meter of each of set's limits, advanced to now.
func (b *Book) open(buf []Meter, set *Set, now int64) (meters []Meter, u use) {
	meters = slices.Grow(buf, len(set.rules))[:len(set.rules)]
	var missing places
	for i := range meters {
		r := &set.rules[i]
		if at := b.find(r); at >= 0 {
			meters[i], u.places = b.Meters[at], u.places|1<<at
		} else {
			meters[i], missing = Meter{}, missing|1<<i
		}
		meters[i].Rule = r
	}
	// Going backwards pairs limits in order, and prefers the state that was used last.
	for i := len(meters) - 1; i >= 0; i-- {
		if missing&(1<<i) != 0 && set.Adopts() {
			b.adopt(&meters[i], &u, now)
		}
		meters[i].advance(now)
	}
	return meters, u
}

func (b *Book) find(r *Rule) int {
	for i := range b.Meters {
		if b.Meters[i].Rule.Is(r) {
			return i
		}
	}
	return -1
}

// Is reports whether r and o have the same state.
func (r *Rule) Is(o *Rule) bool { return r == o || r.Period == o.Period && r.ID == o.ID }

// adopt fills the empty m from a limit that is akin to its own and not in use, if there is one.
func (b *Book) adopt(m *Meter, u *use, now int64) {
	r := m.Rule
	for at := len(b.Meters) - 1; at >= 0; at-- {
		if old := &b.Meters[at]; u.places&(1<<at) == 0 && old.Rule.akin(&r.Values) && old.keepUntil() > now {
			*m, u.places = *old, u.places|1<<at
			u.carried = m.carry(r, now) || u.carried
			return
		}
	}
}

// save puts meters in place of those that were opened, and keeps the others until they are whole.
func (b *Book) save(meters []Meter, opened places, now int64) {
	kept := b.Meters[:0]
	for i := range b.Meters {
		if opened&(1<<i) == 0 && b.Meters[i].keepUntil() > now {
			kept = append(kept, b.Meters[i])
		}
	}
	if over := len(kept) + len(meters) - maxMeters; over > 0 {
		kept = slices.Delete(kept, 0, over) // the ones longest unused
	}
	for i := range meters {
		if meters[i].keepUntil() > now {
			kept = append(kept, meters[i])
		}
	}
	if len(kept) < len(b.Meters) {
		clear(b.Meters[len(kept):])
	}
	if b.lock.keepUntil() <= now {
		b.lock = lock{}
	}
	b.Meters, b.Changed = kept, true
}

// KeepUntil returns when the Book can be forgotten.
func (b *Book) KeepUntil() int64 {
	until := b.lock.keepUntil()
	for i := range b.Meters {
		until = max(until, b.Meters[i].keepUntil())
	}
	return until
}

// Only returns the Book's one Meter if its State is all that the Book holds, or else nil.
func (b *Book) Only() *Meter {
	if len(b.Meters) != 1 || b.lock != (lock{}) || b.Meters[0].Rule.Algorithm == SlidingLog || len(b.Meters[0].leases) > 0 {
		return nil
	}
	return &b.Meters[0]
}

// Take admits as many as fit of n requests of this cost, each at every limit or
// at none. With n zero it only looks. It appends each limit's Standing to out.
func (b *Book) Take(out []Standing, set *Set, now, cost, n int64) (admitted int64, _ []Standing) {
	var buf [4]Meter
	meters, u := b.open(buf[:0], set, now)
	out = slices.Grow(out, len(meters))[:len(out)+len(meters)]
	standings, request, locked := out[len(out)-len(meters):], Request(cost), b.lock.holds(now)
	if !locked {
		admitted = n
	}
	for i := range meters {
		room, each := meters[i].room(now), meters[i].Rule.Of(request)
		if standings[i] = (Standing{Room: room}); room < each {
			admitted = 0
		} else if each > 0 && admitted > 1 {
			admitted = min(admitted, room/each)
		}
	}

	changed := admitted > 0 || u.carried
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
	if admitted < n && !locked && b.lock.strike(set.rules, standings, now) {
		locked, changed = true, true
	}
	if locked {
		b.lock.note(set, standings, now)
	}
	if changed {
		b.save(meters, u.places, now)
	}
	return admitted, out
}

// Settle corrects a charge made at the time at. What is positive in change is
// charged now, into debt if need be; what is negative is refunded.
func (b *Book) Settle(set *Set, now, at int64, change Amount) {
	var buf [4]Meter
	meters, u := b.open(buf[:0], set, now)
	for i := range meters {
		if n := meters[i].Rule.Of(change); n >= 0 {
			meters[i].charge(now, n)
		} else {
			meters[i].refund(now, at, -n)
		}
	}
	b.save(meters, u.places, now)
}
