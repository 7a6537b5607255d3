package quota

// Tightest returns the index of the limit that describes a decision, and its
// Standing: the one with the longest wait, then the least remaining, then the
// latest reset. So a refusal names a limit that refused.
func Tightest(standings []Standing) (index int, tightest Standing) {
	for i, st := range standings {
		st.Room = max(st.Room, 0)
		if i == 0 || st.Wait > tightest.Wait ||
			st.Wait == tightest.Wait && (st.Room < tightest.Room || st.Room == tightest.Room && st.Reset > tightest.Reset) {
			index, tightest = i, st
		}
	}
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
		periods, _ := mulDiv((n-st.Room-1)/r.Count, r.shortestWindow(), 1)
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
