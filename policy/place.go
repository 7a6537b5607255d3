package policy

import (
	"cmp"
	"time"
)

// autoOwner has the calendar quotas of all the plans that "auto" may choose.
const autoOwner = "plan " + autoPlan

// place names cl's state in the store.
//
// A plan's rules share what is kept under its name. But a calendar quota must outlive
// a change of plan, so it is counted at a home, with the plan's name as its twin: one
// home for all the plans that "auto" may choose, or else that of the rule which names a
// dated plan. The tighter of the two decides. The home alone is enough for a dated plan
// that no rule names, since no replica of any release counts that under its name.
//
// A quota with no twin that a reload has moved is counted where it was too, until its window has ended.
func (c *caller) place(cl *claim, pl *plan, a *allowance) {
	owner, shadow := cl.d.owner, ""
	if pl != nil {
		if owner = pl.owner; cl.u.shadow {
			shadow = "shadow " // it must not spend what the plan's other rules share
		}
	}
	// Only the last part can hold a line break, so different parts never make one key.
	keyOf := func(owner string) string { return shadow + owner + "\n" + c.keyID + "\n" + c.raw }
	cl.own = keyOf(owner)
	if cl.counted = cl.own; cl.limits == nil || a.window == 0 {
		return
	}
	if pl != nil {
		switch home := c.s.homes[planOfKey{pl.id, c.keyID, cl.u.shadow}]; {
		case cl.d.plan != autoPlan && a.dated:
			cl.counted, cl.twin = keyOf(home), cl.own
		case cl.d.plan != autoPlan:
		case home == "" && a.dated:
			cl.counted = keyOf(autoOwner)
		default:
			cl.counted, cl.twin = keyOf(autoOwner), cl.own
		}
	}
	if m, moved := c.s.moves[holder{cl.d.owner, c.keyID}]; moved && cl.twin == "" && !cl.u.shadow && m.matters(a.window) {
		cl.counted, cl.twin = keyOf(m.from), cl.counted
	}
}

// isTwin reports whether d has c's quota counted at key as a twin, under any plan that it may give.
func (c *caller) isTwin(key string, u *ruling, d *demand, value string) bool {
	twin := func(pl *plan, a *allowance) bool {
		cl := claim{u: u, d: d, limits: a.limits}
		c.place(&cl, pl, a)
		return cl.twin == key
	}
	for _, pl := range c.s.plans {
		if d.mayGive(pl) && twin(pl, pl.of(value)) {
			return true
		}
	}
	return twin(nil, &d.allowance)
}

func (t *term) mayGive(pl *plan) bool { return t.plan == pl.id || t.plan == autoPlan }

// A holder is an owner of state in the store, for one kind of key.
type holder struct{ owner, key string }

// A move is a reload's change of where a rule's quota is counted, as from one plan to another.
type move struct {
	from   string // the owner
	at     time.Time
	window time.Duration // of the quota that it had
}

// matters reports whether a window of this length that was open at the move may still be.
func (m move) matters(window time.Duration) bool {
	window = min(window, m.window)
	return time.Since(m.at) < window+window/10 // the calendar's are up to a day in 30 longer, or an hour in 24
}

// counters returns where each enforced term's quota is counted, as a move with no time,
// and all the holders that s uses.
func (s *snapshot) counters() (of map[holder]move, used map[holder]bool) {
	of, used = map[holder]move{}, map[holder]bool{}
	for _, u := range s.rulings {
		if u.shadow {
			continue
		}
		for _, d := range u.demands() {
			m := move{from: d.owner, window: d.window}
			for _, pl := range s.plans {
				if !d.mayGive(pl) {
					continue
				}
				m.from, m.window, used[holder{pl.owner, d.key.id}] = pl.owner, max(m.window, pl.window), true
				if d.plan == autoPlan {
					m.from = autoOwner
				} else if pl.dated {
					m.from = s.homes[planOfKey{plan: pl.id, key: d.key.id}]
				}
			}
			if used[holder{m.from, d.key.id}] = true; m.window > 0 {
				of[holder{d.owner, d.key.id}] = m
			}
		}
	}
	return of, used
}

// movesFrom finds the quotas that s counts elsewhere than last did. Their old place
// must have no other use, and no other heir.
func (s *snapshot) movesFrom(last *snapshot) map[holder]move {
	was, _ := last.counters()
	if len(was) == 0 {
		return nil
	}
	is, used := s.counters()
	moves, heirs := map[holder]move{}, map[holder]string{}
	for term, now := range is {
		m, had := was[term]
		if earlier, ok := last.moves[term]; ok && earlier.matters(earlier.window) && (earlier.from == now.from || !used[holder{earlier.from, term.key}]) {
			m = earlier // which has been counting all along
		} else {
			m.at = time.Now()
		}
		if old := (holder{m.from, term.key}); had && !used[old] {
			moves[term], heirs[old] = m, cmp.Or(heirs[old], now.from)
			used[old] = heirs[old] != now.from
		}
	}
	for term, m := range moves {
		if used[holder{m.from, term.key}] {
			delete(moves, term)
		}
	}
	return moves
}
