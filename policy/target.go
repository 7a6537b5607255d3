package policy

import (
	"slices"
	"strings"
)

const maxFallbacks = 16

// A target never changes once it is read.
type target struct {
	name string // as the file has it
	allowance
	provider    string
	fallbacks   []string // in lower case
	fallbacksAt []value  // until the reader has checked them
}

func targetFields() []field[target] {
	return []field[target]{
		{"limits", func(r *reader, v value, t *target) { t.limits = r.limits(v) }},
		{"concurrency", func(r *reader, v value, t *target) { t.concurrency = r.concurrency(v) }},
		{"provider", func(r *reader, v value, t *target) {
			name, _ := r.text(v, "a provider's name")
			t.provider = strings.ToLower(name)
		}},
		{"fallbacks", (*reader).fallbacks},
	}
}

func (r *reader) target(e entry) *target {
	t := &target{name: e.name, allowance: allowance{concurrency: noCap}}
	r.checkName(e)
	readFields(r, e.value, targetFields(), t)
	return t
}

func (r *reader) fallbacks(v value, t *target) {
	items := r.items(v)
	if len(items) > maxFallbacks {
		r.fail(v, "there are more than 16 fallbacks", "remove some")
		return
	}
	for _, item := range items {
		name, _ := r.text(item, "a target's name")
		t.fallbacks, t.fallbacksAt = append(t.fallbacks, strings.ToLower(name)), append(t.fallbacksAt, item)
	}
}

// checkTargets finds the problems that lie between blocks.
func (r *reader) checkTargets(d *document) {
	for _, b := range d.targets.blocks {
		t := b.value
		if t == nil {
			continue
		}
		for i, name := range t.fallbacks {
			if d.targets.byID[name] == nil {
				r.failUnknown(t.fallbacksAt[i], "target", name, d.targets.ids())
				b.value = nil
			}
		}
		t.fallbacksAt = nil // or the target would keep the file's nodes alive
	}
}

// overlayTargets is overlay, less the targets that would fall back on one that is new
// and set aside.
func overlayTargets(r *reader, current map[string]*target, s section[target]) {
	missing := func(name string) bool { return current[name] == nil && s.byID[name].value == nil }
	for again := true; again; {
		again = false
		for _, b := range s.blocks {
			if b.value != nil && slices.ContainsFunc(b.value.fallbacks, missing) {
				b.value, again = nil, true
			}
		}
	}
	overlay(r, current, s, func(*block[target]) bool { return true })
}
