package quota

// carry puts m, which was kept under a limit akin to r, under r, with what it has
// used. It reports whether that needs storing.
func (m *Meter) carry(r *Rule, now int64) bool {
	from := m.Rule
	switch {
	case r.Algorithm == TokenBucket:
		m.advance(now)
		if from.Count > r.Count && from.used(m.State, now) > r.Capacity {
			// At a much lower rate, the excess could take years to make good. So the
			// bucket keeps its old rate, and its old ID, until it is within r's capacity.
			interim := *from
			interim.Capacity, interim.fill = r.Capacity, from.timeFor(r.Capacity)
			m.Rule = &interim
			return false
		}
		m.State = r.convert(m.State, from, now)
	case from.Zone != r.Zone && now < m.State.A+r.Period:
		m.State.A = r.Window(now)
	}
	m.Rule = r
	return true
}

// convert returns the State in which r's bucket lacks what from's lacks in s,
// down to the fraction of a token, so that going to and fro loses no refill.
func (r *Rule) convert(s State, from *Rule, now int64) State {
	tokens, parts := mulDiv(s.A-now, from.Tokens, from.Ticks)
	parts += s.B
	t := r.timeFor(tokens + parts/from.Ticks)
	parts, rest := mulDiv(parts%from.Ticks, r.Ticks, from.Ticks)
	parts += min(rest, 1) + t.part
	return State{A: now + min(t.whole+parts/r.Tokens, ceiling), B: parts % r.Tokens, C: s.C}
}
