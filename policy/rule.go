package policy

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v4"

	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/ratelimit"
)

const (
	defaultKillPause = time.Minute
	maxAlso          = 4
)

// A term is one thing that a rule asks of a request: an allowance of one key.
type term struct {
	key       *key
	allowance        // its own, if it has no plan
	plan      string // in lower case

	cost     int64
	costOf   func(*http.Request) (int64, error) // nil for a fixed cost
	counts   func(status int) bool              // nil for every status
	onOutage ratelimit.Outage

	names []string // the fields that the file gives
	owner string   // of its own state in the store
	route string   // of the rule that has it, as the file spells that

	places map[string]value // of those fields, until the reader has checked them
}

// A rule is as the file has it. It never changes once it is read.
type rule struct {
	pattern pattern
	id      string // pattern.String()
	term
	also []term

	shadow     bool
	kill       bool
	retryAfter time.Duration
}

func (t *term) has(field string) bool { return slices.Contains(t.names, field) }

// limited reports whether t names an allowance.
func (t *term) limited() bool { return t.gives != 0 || t.plan != "" }

// dormant reports whether u is only a kill switch, and that is off.
func (u *rule) dormant() bool {
	return u.has("kill") && !u.kill && !slices.ContainsFunc(u.names, func(f string) bool { return f != "kill" && f != "retry_after" })
}

// termFields are the fields of the term in a T.
func termFields[T any](in func(*T) *term) []field[T] {
	return slices.Concat(
		[]field[T]{{"key", func(r *reader, v value, t *T) { in(t).key = r.key(v) }}},
		allowanceFields(func(t *T) *allowance { return &in(t).allowance }),
		[]field[T]{
			{"plan", func(r *reader, v value, t *T) {
				name, _ := r.text(v, "a plan's name, or auto")
				in(t).plan = strings.ToLower(name)
			}},
			{"cost", func(r *reader, v value, t *T) { r.cost(v, in(t)) }},
			{"count_status", func(r *reader, v value, t *T) { in(t).counts = r.statuses(v) }},
			{"on_outage", func(r *reader, v value, t *T) { in(t).onOutage = r.outage(v) }},
		})
}

func alsoFields() []field[term] { return termFields(func(t *term) *term { return t }) }

func ruleFields() []field[rule] {
	return append(termFields(func(u *rule) *term { return &u.term }), []field[rule]{
		{"also", (*reader).also},
		{"shadow", func(r *reader, v value, u *rule) { u.shadow = r.boolean(v) }},
		{"kill", func(r *reader, v value, u *rule) { u.kill = r.boolean(v) }},
		{"retry_after", func(r *reader, v value, u *rule) { u.retryAfter = r.duration(v) }},
	}...)
}

// pattern parses each good route once.
func (r *reader) pattern(text string) (p pattern, f *fault) {
	p, known := r.patterns[text]
	if !known {
		if p, f = parsePattern(text); f == nil {
			r.patterns[text] = p
		}
	}
	return p, f
}

func (r *reader) routeID(name string) string {
	if p, f := r.pattern(name); f == nil {
		return p.String()
	}
	return name
}

func (r *reader) rule(e entry) *rule {
	u := &rule{id: e.id, retryAfter: defaultKillPause, term: term{
		key: r.env.keys["ip"], allowance: allowance{concurrency: noCap}, cost: 1, owner: e.id, route: strings.Join(strings.Fields(e.name), " "),
	}}
	var f *fault
	if u.pattern, f = r.pattern(e.name); f != nil && hide(e.name) != e.name {
		r.fail(e.value, quote(e.name)+" is not a host's name and a path", "write the route with no scheme, user or port")
	} else if f != nil {
		r.fail(e.value, f.message, f.mend)
	}
	r.finish(&u.term, readFields(r, e.value, ruleFields(), u))
	return u
}

// finish notes the fields that t was read from.
func (r *reader) finish(t *term, given map[string]value) {
	if t.names, t.places = slices.Collect(maps.Keys(given)), given; t.gives != 0 && t.plan != "" {
		r.fail(given["plan"], "the rule has both a plan and its own limits or concurrency", "keep one, or move them into a plan")
	}
}

func (r *reader) also(v value, u *rule) {
	r.nested = true
	items := r.items(v)
	if len(items) > maxAlso {
		r.fail(v, "there are more than 4 further charges", "remove some; one key can have a list of limits")
		return
	}
	for _, item := range items {
		t, before := term{allowance: allowance{concurrency: noCap}, route: u.route}, r.failures
		if item.node.Kind == yaml.ScalarNode {
			r.expect(item, yaml.MappingNode, "a charge such as {key: org, limits: 1000/day}, or [] for none")
		} else if r.finish(&t, readFields(r, item, alsoFields(), &t)); r.failures > before {
			continue
		} else if t.key == nil || !t.limited() {
			r.fail(item, "a further charge needs a key, and limits, concurrency or a plan", "write it as in {key: org, limits: 1000/day}")
		} else {
			// Its place among those of its key, and not in the list, so that the list can be reordered.
			same := slices.DeleteFunc(slices.Clone(u.also), func(other term) bool { return other.key.id != t.key.id })
			t.owner = fmt.Sprint(u.id, " also ", len(same)+1)
			u.also = append(u.also, t)
		}
	}
}

func (r *reader) cost(v value, t *term) {
	text := tidy(v.node.Value)
	if len(r.env.Costs) == 0 || isNull(v.node) || !strings.ContainsFunc(text, unicode.IsLetter) {
		t.cost = r.number(v, 0, quota.MaxCount)
		return
	}
	if t.costOf = r.env.Costs[strings.ToLower(text)]; t.costOf == nil {
		r.failUnknown(v, "cost", text, slices.Sorted(maps.Keys(r.env.Costs)))
	}
}

// checkRules finds the problems that lie between blocks.
func (r *reader) checkRules(d *document) {
	var checked []*block[rule]
	var patterns []*pattern
	planNames := append(d.plans.ids(), autoPlan)
	for _, b := range d.rules.blocks {
		u, before := b.value, r.failures
		if u == nil {
			continue
		}
		r.checkPlanOf(&u.term, &d.plans, planNames)
		for i := range u.also {
			r.checkPlanOf(&u.also[i], &d.plans, planNames)
		}
		if i := slices.IndexFunc(patterns, u.pattern.conflicts); i >= 0 {
			r.failConflict(b.at, fmt.Sprintf("%s on line %d", quote(checked[i].name), checked[i].at.place.Line))
			checked[i].value = nil
		}
		if checked, patterns = append(checked, b), append(patterns, &u.pattern); r.failures > before {
			b.value = nil
		}
	}

	good := d.rules.good()
	for _, u := range arrange("", good, d.plans.good()).rulings {
		b, before := d.rules.byID[u.id], r.failures
		r.checkCosts(b, u)
		switch {
		case u.limited() || len(u.also) > 0 || b.value.has("kill"):
		case u.broader != nil && !u.shadow && (u.has("cost") || u.has("count_status") || u.key.id != u.broader.key.id || u.onOutage != u.broader.onOutage):
		case len(good) < len(d.rules.blocks) && len(b.value.names) > 0:
			b.value = nil // the broader rule may be among those that are reported
		default:
			r.fail(b.at, "the rule has no limits", `add limits or a plan; to admit everything, write "limits: unlimited"`)
		}
		if r.failures > before {
			b.value = nil
		}
	}
	for _, u := range good { // or they would keep the file's nodes alive
		u.places = nil
		for i := range u.also {
			u.also[i].places = nil
		}
	}
}

func (r *reader) checkCosts(b *block[rule], u *ruling) {
	for _, d := range u.demands() {
		limit, ok := d.affords(d.cost)
		if ok || d.costOf != nil || d.may&limitsPart == 0 {
			continue
		}
		message := fmt.Sprintf("a cost of %d can never pass the limit %q", d.cost, limit)
		if b.value.has("cost") {
			r.fail(b.value.places["cost"], message, "lower the cost or raise the limit")
		} else if d.route == u.route { // or else the broader rule has this problem
			r.fail(b.at, message, "give it a lower cost of its own, or raise the limit")
		}
	}
}

func (r *reader) failConflict(at value, other string) {
	r.fail(at, "some requests match both this route and "+other+", and neither is the more specific",
		"narrow one of them, such as by giving both a method")
}

func (r *reader) checkPlanOf(t *term, plans *section[plan], names []string) {
	switch at := t.places["plan"]; {
	case t.plan == "" || plans.byID[t.plan] != nil:
	case len(plans.blocks) == 0:
		r.fail(at, "the file has no plans", `add them under "plans", or give the rule limits`)
	case t.plan != autoPlan:
		r.failUnknown(at, "plan", t.plan, names)
	case r.env.Plan == nil:
		r.fail(at, "the program does not choose plans", "name a plan here, or set policy.Config.Plan")
	}
}
