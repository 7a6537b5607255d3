package policy

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/ratelimit"
)

const (
	autoPlan = "auto" // a rule's plan when Config.Plan chooses it
	noCap    = -1
)

// An allowance is what one key may do.
type allowance struct {
	limits      []ratelimit.Limit // nil for none
	concurrency int               // or noCap
	gives       parts             // those that the file names, if only as unlimited

	window time.Duration // of its longest calendar quota, a fixed window of a day or more; zero for none
	dated  bool          // a limit is a month, or has a zone
}

// parts is a set of an allowance's two halves.
type parts uint8

const (
	limitsPart parts = 1 << iota
	capPart
)

type plan struct {
	id, name string // in lower case, and as the file has it
	owner    string // of its state in the store; no route is spelled like it
	allowance
	overrides map[string]*allowance // by a key's value
}

// of returns the allowance of the key with this value.
func (p *plan) of(value string) *allowance { return cmp.Or(p.overrides[value], &p.allowance) }

// affords reports whether cost can ever pass a's limits, and if not names one that it cannot.
func (a *allowance) affords(cost int64) (_ ratelimit.Limit, ok bool) {
	for _, l := range a.limits {
		if !l.PerRequest && l.Count > 0 && cost > l.Capacity() {
			return l, false
		}
	}
	return ratelimit.Limit{}, true
}

// allowanceFields are the fields of the allowance in a T.
func allowanceFields[T any](in func(*T) *allowance) []field[T] {
	return []field[T]{
		{"limits", func(r *reader, v value, t *T) { in(t).setLimits(r.limits(v)) }},
		{"concurrency", func(r *reader, v value, t *T) { in(t).setCap(r.concurrency(v)) }},
	}
}

func (a *allowance) setCap(most int) { a.concurrency, a.gives = most, a.gives|capPart }

func (a *allowance) setLimits(limits []ratelimit.Limit) {
	a.limits, a.gives, a.window, a.dated = limits, a.gives|limitsPart, 0, false
	for _, l := range limits {
		if l.Algorithm == ratelimit.FixedWindow && l.Period >= 24*time.Hour {
			a.window, a.dated = max(a.window, l.Period), a.dated || l.Zone != "" || isMonth(l)
		}
	}
}

func isMonth(l ratelimit.Limit) bool {
	l.Name, l.PerRequest, l.BillingDay, l.Lockout, l.MaxLockout = "", false, 0, 0, 0
	return l == ratelimit.PerMonth(l.Count)
}

// unlimited reports whether a's limits, if it has any, admit everything.
func (a *allowance) unlimited() bool {
	return !slices.ContainsFunc(a.limits, func(l ratelimit.Limit) bool { return !l.IsUnlimited() })
}

func (r *reader) concurrency(v value) int {
	if strings.EqualFold(tidy(v.node.Value), "unlimited") {
		return noCap
	}
	if r.env.slots == nil {
		r.fail(v, "the store cannot count requests in flight", "remove this, or use a store that has slots")
	}
	return int(r.number(v, 0, math.MaxInt32))
}

func planFields() []field[plan] {
	return append(allowanceFields(func(p *plan) *allowance { return &p.allowance }), field[plan]{name: "overrides"})
}

func overrideFields() []field[allowance] {
	return allowanceFields(func(a *allowance) *allowance { return a })
}

const addLimits = `add limits or concurrency; to admit everything, write "limits: unlimited"`

func (r *reader) plan(e entry) *plan {
	p := &plan{id: e.id, name: e.name, owner: "plan " + e.id, allowance: allowance{concurrency: noCap}}
	r.checkName(e)
	if e.id == autoPlan {
		r.fail(e.value, `"auto" stands for the plan that the program chooses`, "give this plan another name")
	}
	before := r.failures
	given := readFields(r, e.value, planFields(), p)
	if p.gives == 0 && r.failures == before {
		r.fail(e.value, "the plan has no limits", addLimits)
	}
	if v := given["overrides"]; v.node != nil {
		p.overrides = r.overrides(v, p.allowance)
	}
	return p
}

// overrides reads the allowances of single customers, each laid over the plan's.
func (r *reader) overrides(v value, base allowance) map[string]*allowance {
	r.nested = true
	byValue, places := map[string]*allowance{}, map[string]value{}
	for _, e := range r.entries(v, `a mapping with entries such as "acme: {limits: 5000/month}"`, strings.Clone) {
		e.path = v.path + "[…]" // a key's value may be a credential
		a, before := base, r.failures
		if first, twice := places[e.id]; twice {
			r.failTwice(e.value, first)
		} else if len(readFields(r, e.value, overrideFields(), &a)) == 0 && r.failures == before {
			r.fail(e.value, "the override has no limits", addLimits)
		}
		byValue[e.id], places[e.id] = &a, e.value
	}
	return byValue
}
