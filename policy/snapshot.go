package policy

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// A snapshot is a whole policy. A request uses one from start to end. It holds no
// state of any limit: that is in the store, under names that outlive a reload.
type snapshot struct {
	plans   map[string]*plan
	rules   map[string]*rule
	targets map[string]*target

	targetOrder []string // of two targets with one URL, the first gets its requests

	arrangement
	moves map[holder]move // by the term whose quota has moved

	text     []byte // of the file, as last read
	loadedAt time.Time
	outline  []string // of the last document that had no problem

	warnedOfPlan atomic.Bool
}

// next returns the policy that follows last. A clean document replaces it. One with
// problems is laid over it, block by block, so that nothing goes missing.
func (r *reader) next(last *snapshot, d *document) *snapshot {
	s := &snapshot{plans: map[string]*plan{}, rules: map[string]*rule{}, targets: map[string]*target{}, text: d.text, loadedAt: time.Now(), outline: d.outline}
	if r.failures > 0 {
		s.outline = last.outline
		maps.Copy(s.plans, last.plans)
		maps.Copy(s.rules, last.rules)
		maps.Copy(s.targets, last.targets)
		s.targetOrder = slices.Clone(last.targetOrder)
	}
	overlay(r, s.plans, d.plans, func(*block[plan]) bool { return true })
	r.overlayRules(s, d.rules)
	r.overlayTargets(s, d.targets)
	s.arrangement = arrange(r.env.Name, s.rules, s.plans)
	s.moves = s.movesFrom(last)
	return s
}

// overlayRules is overlay, less the rules that would do harm beside those that next
// has kept, or without those that are set aside.
func (r *reader) overlayRules(next *snapshot, s section[rule]) {
	kept := slices.SortedFunc(maps.Values(next.rules), func(a, b *rule) int { return strings.Compare(a.id, b.id) })
	lacksPlan := func(t term) bool {
		return t.plan != "" && next.plans[t.plan] == nil && (t.plan != autoPlan || len(next.plans) == 0)
	}
	var absent []pattern // of the rules that are new and set aside
	for _, b := range s.blocks {
		if u := b.value; u != nil && (lacksPlan(u.term) || slices.ContainsFunc(u.also, lacksPlan)) {
			b.value = nil // its plan is new and malformed, which is reported
		}
		if b.value == nil && next.rules[b.id] == nil {
			if p, f := r.pattern(b.name); f == nil {
				absent = append(absent, p)
			}
		}
	}
	overlay(r, next.rules, s, func(b *block[rule]) bool {
		u := b.value
		if next.rules[b.id] != nil {
			return true
		}
		if i := slices.IndexFunc(kept, func(old *rule) bool { return old.pattern.conflicts(&u.pattern) }); i >= 0 {
			r.failConflict(b.at, quote(kept[i].route)+", which stays while the file has problems")
			return false
		}
		// A new exemption for /public/ must not take /public/login from the rule that
		// has it today, just because the new rule for that is malformed.
		return u.kill || u.shadow || !slices.ContainsFunc(absent, u.pattern.contains) ||
			!slices.ContainsFunc(kept, func(old *rule) bool { return old.pattern.contains(u.pattern) })
	})
}

// overlay puts the good blocks that fit into current.
func overlay[T any](r *reader, current map[string]*T, s section[T], fits func(*block[T]) bool) {
	for _, b := range s.blocks {
		if b.value != nil && fits(b) && (current[b.id] != nil || r.hasRoom(b.at, len(current)+1)) {
			current[b.id] = b.value
		}
	}
}

// hasRoom reports whether a section may grow to n blocks.
func (r *reader) hasRoom(at value, n int) bool {
	return n <= maxBlocks ||
		r.fail(at, "with those that stay while the file has problems, there are more than 1,000 entries", "mend the other problems")
}

// removed lists the rules of s that next lacks.
func (s *snapshot) removed(next *snapshot) (routes []string) {
	for id, u := range s.rules {
		if next.rules[id] == nil {
			routes = append(routes, u.route)
		}
	}
	slices.Sort(routes)
	return routes
}
