package policy

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
)

// A ruling is a rule with all that it keeps of the broader ones: it replaces only
// what it names. Limits and caps that it keeps are shared with the rule that has them.
type ruling struct {
	rule
	broader *ruling  // nil if there is none
	kept    []string // the fields that it has from there

	// A request takes its limits from the first in stack that gives any, and its cap
	// likewise. With "plan: auto", only the request can tell which that is.
	stack   []demand
	further []demand // those of "also"

	label, aside string // its name in events; see withoutAsides
}

// A demand is a term as one ruling makes it.
type demand struct {
	term
	may      parts // what it gives under some plan, and no earlier one in its stack is sure to
	sure     parts // what it gives under every plan
	optional bool  // a request without its key is not held to it
}

// An arrangement is a set of rules, ready to match requests.
type arrangement struct {
	rulings       []*ruling // the broader before the narrower
	all, enforced routes    // with and without the shadow rules

	// homes has, for each plan that a rule names for a key, the owner that stays when
	// the file names another plan there.
	homes map[planOfKey]string
	keys  map[string]*key // those in use that a caller can have, by keyID
}

type planOfKey struct {
	plan, key string
	shadow    bool
}

// arrange needs rules of which no two conflict.
func arrange(name string, rules map[string]*rule, plans map[string]*plan) arrangement {
	a := arrangement{homes: map[planOfKey]string{}, keys: map[string]*key{}}
	gives := partsOf(plans)
	for _, written := range slices.SortedFunc(maps.Values(rules), func(u, v *rule) int {
		return cmp.Or(u.pattern.narrowness()-v.pattern.narrowness(), cmp.Compare(u.id, v.id))
	}) {
		if written.dormant() {
			continue
		}
		u := &ruling{rule: *written, broader: a.enforced.around(written.pattern)}
		u.label = name + " " + u.route
		u.aside = u.label + asideMark
		u.inherit(plans)
		u.lay(gives, plans)
		a.rulings = append(a.rulings, u)
		if a.all.add(u); !u.shadow || u.kill {
			a.enforced.add(u)
		}
		for _, d := range u.demands() {
			d.key.addLeaves(a.keys)
			if id := (planOfKey{d.plan, d.key.id, u.shadow}); d.plan != "" && d.plan != autoPlan && a.homes[id] == "" {
				a.homes[id] = d.owner
			}
		}
	}
	return a
}

// partsOf returns what a term may and is sure to give, by its plan's name.
func partsOf(plans map[string]*plan) map[string]demand {
	gives, auto := map[string]demand{}, demand{sure: limitsPart | capPart}
	for id, p := range plans {
		d := demand{may: p.gives, sure: p.gives}
		for _, override := range p.overrides {
			d.may |= override.gives
		}
		gives[id], auto.may, auto.sure = d, auto.may|d.may, auto.sure&d.sure
	}
	gives[autoPlan] = auto
	return gives
}

// match appends r's rules to found. A shadow rule gets the requests that it would
// get if enforced, but does not take them from the rule that has them today.
func (a *arrangement) match(found []*ruling, r *http.Request) []*ruling {
	found = a.all.match(found, r)
	if slices.ContainsFunc(found, func(u *ruling) bool { return u.shadow }) {
		found = a.enforced.match(found, r)
	}
	return found
}

func (u *ruling) demands() []demand { return slices.Concat(u.stack, u.further) }

// exempt reports whether u itself says "limits: unlimited".
func (u *ruling) exempt() bool { return u.gives&limitsPart != 0 && u.unlimited() }

// inherit fills in the fields that u does not name, but for its allowance.
func (u *ruling) inherit(plans map[string]*plan) {
	b := u.broader
	if b == nil {
		return
	}
	keeps := func(field string, matters bool) bool {
		if matters && !u.has(field) {
			u.kept = append(u.kept, field)
		}
		return !u.has(field)
	}
	// An exemption is often a health check, which must outlive a kill switch.
	limits := !u.exempt()
	if keeps("key", b.key.id != "ip" && (limits || u.concurrency != noCap)) {
		u.key = b.key
	}
	if u.fits(b.cost, plans) && keeps("cost", limits && (b.cost != 1 || b.costOf != nil)) {
		u.cost, u.costOf = b.cost, b.costOf
	}
	if keeps("count_status", limits && b.counts != nil) {
		u.counts = b.counts
	}
	if keeps("on_outage", limits && b.onOutage != 0) {
		u.onOutage = b.onOutage
	}
	if limits && !u.shadow && keeps("also", len(b.also) > 0) {
		u.also = b.also
	}
	if limits && !u.shadow && keeps("kill", b.kill) {
		u.kill = b.kill
	}
	if keeps("retry_after", false) {
		u.retryAfter = b.retryAfter
	}
}

// lay works out u's demands.
func (u *ruling) lay(gives map[string]demand, plans map[string]*plan) {
	demandOf := func(t term) demand {
		d := demand{may: t.gives, sure: t.gives}
		if t.plan != "" {
			d = gives[t.plan]
		}
		d.term, d.places = t, nil
		return d
	}
	for _, t := range u.also {
		u.further = append(u.further, demandOf(t.chargedAs(&u.term, func(field string) bool { return !t.has(field) })))
	}
	var settled parts
	if u.limited() {
		u.stack = []demand{demandOf(u.term)}
		settled = u.stack[0].sure
	}
	// What a shadow rule would keep is enforced already.
	if u.shadow || u.broader == nil || u.broader.shadow {
		return
	}
	for _, d := range u.broader.stack {
		if d.may &^= settled; d.may == 0 || d.plan != "" && d.plan == u.plan {
			continue
		}
		// A cost that stands beside a rule's own allowance or kill switch may be meant for that alone.
		ownCost := u.has("cost") && (u.limited() || u.has("kill")) && d.may&limitsPart != 0 && !d.fits(u.cost, plans)
		if d.term = d.chargedAs(&u.term, func(field string) bool { return u.has(field) && (field != "cost" || !ownCost) }); u.has("key") && !u.limited() {
			d.key = u.key
		}
		if ownCost && !slices.Contains(u.kept, "cost") {
			u.kept = append(u.kept, "cost")
		}
		// A login with limits by address has no account to count a cap by.
		d.optional = d.optional || d.may == capPart && (u.exempt() || d.key.id != u.key.id)
		u.stack = append(u.stack, d)
		if d.may&limitsPart != 0 && !slices.Contains(u.kept, "limits") {
			u.kept = append(u.kept, "limits")
		}
		if d.may&capPart != 0 && !slices.Contains(u.kept, "concurrency") {
			u.kept = append(u.kept, "concurrency")
		}
	}
}

// fits reports whether cost can pass the limits of t, or of the plan that it names. A
// rule keeps neither a cost nor limits in such a way that all its requests are refused.
func (t *term) fits(cost int64, plans map[string]*plan) bool {
	a := &t.allowance
	if pl := plans[t.plan]; pl != nil {
		a = &pl.allowance
	}
	_, ok := a.affords(cost)
	return ok
}

// chargedAs returns t with those of other's cost, count_status and on_outage that takes picks.
func (t term) chargedAs(other *term, takes func(field string) bool) term {
	if takes("cost") {
		t.cost, t.costOf = other.cost, other.costOf
	}
	if takes("count_status") {
		t.counts = other.counts
	}
	if takes("on_outage") {
		t.onOutage = other.onOutage
	}
	return t
}
