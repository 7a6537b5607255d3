package policy

import (
	"maps"
	"net/http"
	"slices"
	"sync/atomic"
)

// A snapshot is a whole policy. A request uses one from start to end. It holds no
// state of any limit: that is in the store, under names that outlive a reload.
type snapshot struct {
	plans   map[string]*plan
	rules   map[string]*rule
	targets map[string]*target

	targetOrder []string // of two targets with one URL, the first gets its requests

	all, enforced routes // with and without the shadow rules

	warnedOfPlan atomic.Bool
}

// next returns the policy that follows last. A clean document replaces it. One with
// problems is laid over it, block by block, so that nothing goes missing.
func (r *reader) next(last *snapshot, d *document) *snapshot {
	s := &snapshot{plans: map[string]*plan{}, rules: map[string]*rule{}, targets: map[string]*target{}}
	var kept []*rule
	if r.failures > 0 {
		maps.Copy(s.plans, last.plans)
		maps.Copy(s.rules, last.rules)
		maps.Copy(s.targets, last.targets)
		s.targetOrder = slices.Clone(last.targetOrder)
		for _, id := range slices.Sorted(maps.Keys(last.rules)) {
			kept = append(kept, last.rules[id])
		}
	}
	overlay(r, s.plans, d.plans, func(*block[plan]) bool { return true })
	overlay(r, s.rules, d.rules, func(b *block[rule]) bool {
		u := b.value
		if u.plan == autoPlan && len(s.plans) == 0 || u.plan != autoPlan && u.plan != "" && s.plans[u.plan] == nil {
			return false // its plan is new and malformed, which is reported
		}
		i := slices.IndexFunc(kept, func(old *rule) bool { return old.id != u.id && old.pattern.conflicts(u.pattern) })
		if i >= 0 {
			r.failConflict(b.at, quote(kept[i].route)+", which stays while the file has problems")
		}
		return i < 0
	})
	r.overlayTargets(s, d.targets)
	for _, u := range s.rules {
		if u.dormant {
			continue
		}
		s.all.add(u)
		if !u.shadow || u.kill {
			s.enforced.add(u)
		}
	}
	return s
}

// match appends r's rules to found. A shadow rule gets the requests that it would
// get if enforced, but does not take them from the rule that has them today.
func (s *snapshot) match(found []*rule, r *http.Request) []*rule {
	found = s.all.match(found, r)
	if slices.ContainsFunc(found, func(u *rule) bool { return u.shadow }) {
		found = s.enforced.match(found, r)
	}
	return found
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
