package limittable

// A full shard chooses the key to drop in bounded time. The last quarter of its
// entries is a queue of newcomers, which are left alone, so that a flood cannot
// take a guesser's first tries. Each new key pushes out the oldest of them. That
// one and a sample of the other entries compete, and the one with the lowest
// worth goes. So a flood mostly displaces itself.
const (
	samples = 6
	// moreSamples are taken while none has turned up that is worth less than spentOut.
	moreSamples = 24
	// stride spreads the samples. It is a prime above a shard's usual size.
	stride = 100_003
)

// A worth is what forgetting a key would give away. Up to spentOut it is how much
// of an allowance is gone: 0 only if none, and spentOut only if all.
type worth uint8

const (
	spentOut  worth = 64
	inUse     worth = 64 // added for a key that was used lately
	lockedOut worth = 254
	blocked   worth = 255 // above all that a flood can earn
)

func spent(used, capacity int64) worth {
	if used == 0 {
		return 0
	}
	return worth(1 + min(used, capacity)*int64(spentOut-1)/capacity)
}

func (s *shard) worth(e *entry, now int64) (w worth) {
	if e.book == nil {
		w = spent(e.rule.Used(e.state, now), e.rule.Capacity)
	} else {
		switch lockout, block := e.book.Locks(now); {
		case block > 0:
			return blocked
		case lockout > 0:
			return lockedOut
		case e.book.Watched(now):
			w = spentOut
		}
		for i := range e.book.Meters {
			m := &e.book.Meters[i]
			w = max(w, spent(m.Used(now), m.Rule.Capacity))
		}
	}
	if w > 0 && s.added-e.seen < uint32(len(s.entries)/8) {
		w += inUse
	}
	return w
}

// displace drops a key to make room for e, and returns its worth. The shard must not be empty.
func (s *shard) displace(e entry, now int64) worth {
	newcomers := max(len(s.entries)/4, 1)
	others := len(s.entries) - newcomers
	s.cursor = (s.cursor + 1) % newcomers
	oldest := others + s.cursor

	victim, least := oldest, s.worth(&s.entries[oldest], now)
	for i := 0; i < min(others, moreSamples) && least > 0 && (i < samples || least >= spentOut); i++ {
		s.hand = (s.hand + stride) % others
		w := s.worth(&s.entries[s.hand], now)
		if w < least || w == least && s.added-s.entries[s.hand].seen > s.added-s.entries[victim].seen {
			victim, least = s.hand, w
		}
	}
	s.unlink(victim)
	if victim != oldest {
		s.unlink(oldest)
		s.put(victim, s.entries[oldest])
	}
	s.put(oldest, e)
	return least
}
