package quota

// State is one key's standing at a limit that needs only three numbers. The
// zero State is a whole allowance.
//
//	                A                    B                 C
//	token bucket    when it is full      and B/Tokens µs   when it was last seen full
//	fixed window    the window's start   used in it        the use last reported as a share
//	sliding window  the window's start   used in it        used in the one before
//
// A calendar's windows vary in length, so there A is one Period before the end.
//
// The functions below expect a State that has been advanced to now. When the
// clock steps back, A simply lies further ahead: nothing is granted, and no
// wait grows by more than the step.
type State struct{ A, B, C int64 }

// A span is whole + part/Tokens microseconds.
type span struct{ whole, part int64 }

// timeFor returns how long a bucket takes to gain n tokens.
func (r *Rule) timeFor(n int64) span {
	if n == 1 {
		return r.step
	}
	whole, part := mulDiv(n, r.Ticks, r.Tokens)
	return span{whole, part}
}

// refill brings a bucket to now. Credit that replicas hold keeps its place in
// the bucket, or it would sit on top of a full one.
func (r *Rule) refill(s State, now int64, held span) State {
	if top := now + held.whole; s.A < top || s.A == top && s.B <= held.part {
		return State{top, held.part, now}
	}
	return s
}

// tokensIn returns the tokens that a bucket gains in parts/Tokens microseconds, rounded up.
func (r *Rule) tokensIn(parts int64) int64 {
	if parts > r.Ticks {
		return (parts + r.Ticks - 1) / r.Ticks
	}
	return min(parts, 1)
}

// drain takes from a bucket what it gains in t.
func (r *Rule) drain(s State, t span) State {
	s.A, s.B = s.A+t.whole, s.B+t.part
	if s.B >= r.Tokens {
		s.A, s.B = s.A+1, s.B-r.Tokens
	}
	return s
}

// filledTo returns when a bucket holds what it gains in t.
func (r *Rule) filledTo(s State, t span) int64 {
	at, part := s.A-r.fill.whole+t.whole, s.B-r.fill.part+t.part
	if part > r.Tokens {
		return at + 2
	}
	return at + min(max(part, 0), 1)
}

func (r *Rule) advance(s State, now int64) State {
	if r.Algorithm == TokenBucket {
		return r.refill(s, now, span{})
	}
	return r.roll(s, now)
}

// roll moves a window's State on to the window of now.
func (r *Rule) roll(s State, now int64) State {
	switch {
	case now < s.A+r.Period:
		return s
	case r.Algorithm == SlidingWindow && now < s.A+2*r.Period:
		return State{A: s.A + r.Period, C: s.B}
	default:
		return State{A: r.Window(now)}
	}
}

// used returns how much of the allowance is gone, rounded up. In debt it exceeds Capacity.
func (r *Rule) used(s State, now int64) int64 {
	switch r.Algorithm {
	case TokenBucket:
		n, rest := mulDiv(s.A-now, r.Tokens, r.Ticks)
		return n + r.tokensIn(rest+s.B)
	case FixedWindow:
		return s.B
	default:
		n, rest := mulDiv(s.C, min(s.A+r.Period-now, r.Period), r.Period)
		return s.B + n + min(rest, 1)
	}
}

func (r *Rule) charge(s State, now, n int64) State {
	if r.Algorithm != TokenBucket {
		s.B = min(s.B+n, ceiling)
		return s
	}
	s = r.drain(s, r.timeFor(n))
	s.A = min(s.A, now+ceiling)
	return s
}

// giveBack returns n of what was charged at the time at, to its own window only.
// A bucket must be refilled afterwards, which holds it to its capacity.
func (r *Rule) giveBack(s State, at, n int64) State {
	switch {
	case r.Algorithm == TokenBucket:
		t := r.timeFor(n)
		s.A, s.B = s.A-t.whole, s.B-t.part
		if s.B < 0 {
			s.A, s.B = s.A-1, s.B+r.Tokens
		}
	case at >= s.A+r.Period: // charged to a window that the clock has stepped back from
	case at >= s.A:
		s.B = max(s.B-n, 0)
	case at >= s.A-r.Period && r.Algorithm == SlidingWindow:
		s.C = max(s.C-n, 0)
	}
	return s
}

// refundable reports whether a charge made at the time at can still be in the
// State. A bucket that has since been full, or had the time to fill, has already
// made it good, and a refund would come out of later charges.
func (r *Rule) refundable(s State, now, at int64) bool {
	return r.Algorithm != TokenBucket || s.C <= at && now-at <= r.fill.whole
}

// readyAt returns when there is room for n, given that there is none now.
func (r *Rule) readyAt(s State, n int64) int64 {
	switch r.Algorithm {
	case TokenBucket:
		return r.filledTo(s, r.timeFor(n))
	case FixedWindow:
		return s.A + r.Period
	default:
		if s.B+n > r.Count { // the next window, once this one has faded enough
			s = State{A: s.A + r.Period, C: s.B}
		}
		early, _ := mulDiv(r.Count-s.B-n, r.Period, s.C)
		return s.A + r.Period - early
	}
}

// WholeAt returns when the allowance is whole again. It needs no advance.
func (r *Rule) WholeAt(s State) int64 {
	switch {
	case r.Algorithm == TokenBucket:
		return s.A + min(s.B, 1)
	case s.B > 0 && r.Algorithm == SlidingWindow:
		return s.A + 2*r.Period
	case s.B > 0 || s.C > 0:
		return s.A + r.Period
	}
	return 0
}

// Used returns how much of the allowance is gone at now. It needs no advance.
func (r *Rule) Used(s State, now int64) int64 { return r.used(r.advance(s, now), now) }

// Take decides one request at the Plain rule of a Set, and changes state only if
// it charges. It is Book.Take for a key that has nothing else.
func (r *Rule) Take(state *State, now, cost int64, peek bool) Standing {
	n, s := r.Of(Request(cost)), *state
	if r.Algorithm == TokenBucket && n == 1 && !peek {
		return r.takeToken(state, now)
	}
	s = r.advance(s, now)
	st := Standing{Room: r.Capacity - r.used(s, now)}
	if st.Room < n {
		st.Wait = r.readyAt(s, n) - now
	} else if !peek {
		s = r.charge(s, now, n)
		*state, st.Room = s, st.Room-n
	}
	st.Reset = max(r.WholeAt(s)-now, 0)
	return st
}

// takeToken is Take for the commonest request, in parts that the compiler inlines.
func (r *Rule) takeToken(state *State, now int64) Standing {
	s := r.refill(*state, now, span{})
	n, rest := mulDiv(s.A-now, r.Tokens, r.Ticks)
	room := r.Capacity - n - r.tokensIn(rest+s.B)
	if room < 1 {
		return Standing{Room: room, Reset: s.A + min(s.B, 1) - now, Wait: r.filledTo(s, r.step) - now}
	}
	s = r.drain(s, r.step)
	*state = s
	return Standing{Room: room - 1, Reset: s.A + min(s.B, 1) - now}
}
