package policy

import (
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/ratelimit"
)

const (
	autoPlan         = "auto" // a rule's plan when Config.Plan chooses it
	noCap            = -1
	defaultKillPause = time.Minute
)

// An allowance is what one key may do.
type allowance struct {
	limits      []ratelimit.Limit // nil for none
	concurrency int               // or noCap
}

type plan struct {
	owner string // of its state in the store; no route is spelled like it
	allowance
}

// A rule never changes once it is read.
type rule struct {
	pattern   pattern
	id        string // pattern.String()
	route     string // as the file has it
	eventName string
	key       key

	allowance        // its own, if it has no plan
	plan      string // in lower case
	planAt    value  // until the reader has checked it

	cost   int64
	costOf func(*http.Request) (int64, error) // nil for a fixed cost

	onOutage   ratelimit.Outage
	shadow     bool
	kill       bool
	retryAfter time.Duration
	dormant    bool // only a kill switch, and that is off
}

func planFields() []field[plan] {
	return []field[plan]{
		{"limits", func(r *reader, v value, p *plan) { p.limits = r.limits(v) }},
		{"concurrency", func(r *reader, v value, p *plan) { p.concurrency = r.concurrency(v) }},
	}
}

func (r *reader) plan(e entry) *plan {
	p := &plan{owner: "plan " + strings.ToLower(e.name), allowance: allowance{concurrency: noCap}}
	r.checkName(e)
	if strings.EqualFold(e.name, autoPlan) {
		r.fail(e.value, `"auto" stands for the plan that the program chooses`, "give this plan another name")
	}
	before := r.failures
	if given := readFields(r, e.value, planFields(), p); len(given) == 0 && r.failures == before {
		r.fail(e.value, "the plan has no limits", `add limits or concurrency; to admit everything, write "limits: unlimited"`)
	}
	return p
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

func ruleFields() []field[rule] {
	return []field[rule]{
		{"key", func(r *reader, v value, u *rule) { u.key = r.key(v) }},
		{"limits", func(r *reader, v value, u *rule) { u.limits = r.limits(v) }},
		{"concurrency", func(r *reader, v value, u *rule) { u.concurrency = r.concurrency(v) }},
		{"plan", func(r *reader, v value, u *rule) {
			name, _ := r.text(v, "a plan's name, or auto")
			u.plan, u.planAt = strings.ToLower(name), v
		}},
		{"cost", (*reader).cost},
		{"on_outage", func(r *reader, v value, u *rule) { u.onOutage = r.outage(v) }},
		{"shadow", func(r *reader, v value, u *rule) { u.shadow = r.boolean(v) }},
		{"kill", func(r *reader, v value, u *rule) { u.kill = r.boolean(v) }},
		{"retry_after", func(r *reader, v value, u *rule) { u.retryAfter = r.duration(v) }},
	}
}

func routeID(name string) string {
	if p, f := parsePattern(name); f == nil {
		return p.String()
	}
	return name
}

func (r *reader) rule(e entry) *rule {
	u := &rule{
		route: strings.Join(strings.Fields(e.name), " "), key: key{id: "ip", of: r.env.keys["ip"]},
		allowance: allowance{concurrency: noCap}, cost: 1, retryAfter: defaultKillPause,
	}
	var f *fault
	if u.pattern, f = parsePattern(e.name); f != nil && hide(e.name) != e.name {
		r.fail(e.value, quote(e.name)+" is not a host's name and a path", "write the route with no scheme, user or port")
	} else if f != nil {
		r.fail(e.value, f.message, f.mend)
	}
	u.id, u.eventName = u.pattern.String(), r.env.name+" "+u.route

	before := r.failures
	given := readFields(r, e.value, ruleFields(), u)
	own := given["limits"].node != nil || given["concurrency"].node != nil
	switch {
	case own && u.plan != "":
		r.fail(given["plan"], "the rule has both a plan and its own limits or concurrency", "keep one, or move them into a plan")
	case r.failures > before:
	case own || u.plan != "":
		r.checkCost(given["cost"], u)
	case given["kill"].node != nil:
		u.dormant = !u.kill
	default:
		r.fail(e.value, "the rule has no limits", `add limits or a plan; to admit everything, write "limits: unlimited"`)
	}
	return u
}

func (r *reader) cost(v value, u *rule) {
	text := tidy(v.node.Value)
	if len(r.env.costs) == 0 || isNull(v.node) || !strings.ContainsFunc(text, unicode.IsLetter) {
		u.cost = r.number(v, 0, quota.MaxCount)
		return
	}
	if u.costOf = r.env.costs[strings.ToLower(text)]; u.costOf == nil {
		r.failUnknown(v, "cost", text, slices.Sorted(maps.Keys(r.env.costs)))
	}
}

func (r *reader) checkCost(at value, u *rule) {
	for _, l := range u.limits {
		if !l.PerRequest && l.Count > 0 && u.cost > l.Capacity() {
			r.fail(at, fmt.Sprintf("a cost of %d can never pass the limit %q", u.cost, l), "lower the cost or raise the limit")
		}
	}
}

// checkRules finds the problems that lie between blocks.
func (r *reader) checkRules(d *document) {
	var checked []*block[rule]
	var patterns []pattern
	for _, b := range d.rules.blocks {
		u := b.value
		if u == nil {
			continue
		}
		if !r.checkPlanOf(u, &d.plans) {
			b.value = nil
		}
		u.planAt = value{} // or the rule would keep the file's nodes alive
		if i := slices.IndexFunc(patterns, u.pattern.conflicts); i >= 0 {
			r.failConflict(b.at, fmt.Sprintf("%s on line %d", quote(checked[i].name), checked[i].at.place.Line))
			b.value, checked[i].value = nil, nil
		}
		checked, patterns = append(checked, b), append(patterns, u.pattern)
	}
}

func (r *reader) failConflict(at value, other string) {
	r.fail(at, "some requests match both this route and "+other+", and neither is the more specific",
		"narrow one of them, such as by giving both a method")
}

func (r *reader) checkPlanOf(u *rule, plans *section[plan]) bool {
	switch {
	case u.plan == "" || plans.byID[u.plan] != nil:
		return true
	case len(plans.blocks) == 0:
		return r.fail(u.planAt, "the file has no plans", `add them under "plans", or give the rule limits`)
	case u.plan != autoPlan:
		return r.failUnknown(u.planAt, "plan", u.plan, append(plans.ids(), autoPlan))
	case r.env.plan == nil:
		return r.fail(u.planAt, "the program does not choose plans", "name a plan here, or set policy.Config.Plan")
	}
	return true
}
