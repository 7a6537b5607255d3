package quota

// A lock refuses a key whatever its allowance. Times in the past mean nothing.
//
//	free       → locked out   a limit with a Lockout refuses: for that long
//	locked out → watched      the time is up; requests meanwhile changed nothing
//	watched    → locked out   another such refusal: for twice as long, up to MaxLockout
//	watched    → free         MaxLockout and a Period pass without one
//
// A block runs beside all of these.
type lock struct {
	lockedUntil, length, watchedUntil int64
	blockedUntil                      int64
}

func (l *lock) holds(now int64) bool { return now < max(l.lockedUntil, l.blockedUntil) }

func (l *lock) keepUntil() int64 { return max(l.watchedUntil, l.blockedUntil) }

// strike locks the key out, if a limit that refused has a Lockout, and reports whether it did.
func (l *lock) strike(rules []Rule, standings []Standing, now int64) bool {
	var last, length, watch int64
	if now < l.watchedUntil {
		last = l.length
	}
	for i := range rules {
		if r := &rules[i]; r.Lockout > 0 && standings[i].Wait > 0 {
			length, watch = max(length, min(max(2*last, r.Lockout), r.MaxLockout)), max(watch, r.MaxLockout+r.Period)
		}
	}
	if length > 0 {
		l.lockedUntil, l.length, l.watchedUntil = now+length, length, now+length+watch
	}
	return length > 0
}

// note adds the lock to standings. A lockout's wait goes to the limits that have one, if any do.
func (l *lock) note(set *Set, standings []Standing, now int64) {
	for i := range standings {
		st := &standings[i]
		if now < l.lockedUntil {
			st.Notes |= LockedOut
			if set.rules[i].Lockout > 0 || !set.locksOut {
				st.Wait = max(st.Wait, l.lockedUntil-now)
			}
		}
		if now < l.blockedUntil {
			st.Wait, st.Notes = max(st.Wait, l.blockedUntil-now), st.Notes|Blocked
		}
	}
}

// Block refuses the key for at least length microseconds, up to MaxPeriod. With
// no length it lifts the block and the lockout.
func (b *Book) Block(now, length int64) {
	if length > 0 {
		b.lock.blockedUntil = max(b.lock.blockedUntil, now+min(length, MaxPeriod))
	} else {
		b.lock = lock{}
	}
	b.save(now)
}

// Watched reports whether a lockout now would be longer for an earlier one.
func (b *Book) Watched(now int64) bool { return now < b.lock.watchedUntil }

// Locks returns the microseconds that are left of the key's lockout and of its block.
func (b *Book) Locks(now int64) (lockedOut, blocked int64) {
	return max(b.lock.lockedUntil-now, 0), max(b.lock.blockedUntil-now, 0)
}
