package policy

import (
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/weir/weir/internal/refusal"
	"github.com/weir/weir/ratelimit"
)

var (
	errNoKey  = errors.New("the caller lacks the key")
	errNoPlan = errors.New("the query names no plan")
)

// A caller is whoever the rules are applied to: a request, or an operator's Query.
// It remembers the program's latest answers, which may be dear.
type caller struct {
	p *Policy
	s *snapshot
	r *http.Request
	q *Query // nil for a request

	keyID, raw      string
	plan            *plan
	keyErr, planErr error
}

// A claim is what one demand comes to for one caller.
type claim struct {
	u   *ruling
	d   *demand
	err error // why the rest could not be worked out

	key    *key // the one that the caller has, and its value
	value  string
	plan   string
	limits []ratelimit.Limit // nil for none
	cost   int64
	most   *int // nil for no cap

	// Keys in the store. Slots are held at own. Limits are charged at counted, and at
	// twin too unless that is empty.
	own, counted, twin string
}

// claims appends what u asks of c.
func (c *caller) claims(list []claim, u *ruling) []claim {
	wanted := limitsPart | capPart
	for i := range u.stack {
		if d := &u.stack[i]; wanted&d.may != 0 {
			list, wanted = c.claim(list, u, d, wanted)
		}
	}
	for i := range u.further {
		list, _ = c.claim(list, u, &u.further[i], limitsPart|capPart)
	}
	return list
}

// claim appends the wanted parts of d, and returns those that are still wanted.
func (c *caller) claim(list []claim, u *ruling, d *demand, wanted parts) ([]claim, parts) {
	if d.plan == "" && (wanted&limitsPart == 0 || d.unlimited()) && (wanted&capPart == 0 || d.concurrency == noCap) {
		return list, wanted &^ d.gives // an exemption asks for no key
	}
	cl, a := claim{u: u, d: d, cost: d.cost}, &d.allowance
	var pl *plan
	if cl.err = c.findKey(d.key); cl.err != nil && d.optional {
		return list, wanted &^ d.sure
	} else if cl.err == nil && d.plan != "" {
		pl, cl.err = c.planOf(u, d)
	}
	if cl.err != nil {
		return append(list, cl), wanted &^ d.sure
	}
	if cl.key, cl.value = d.key.leaf(c.raw); pl != nil {
		cl.plan, a = pl.name, pl.of(cl.value)
	}
	if wanted&capPart != 0 && a.concurrency != noCap {
		cl.most = &a.concurrency
	}
	if wanted&limitsPart != 0 && a.limits != nil {
		if cl.limits = a.limits; d.costOf != nil && c.q == nil {
			cl.cost, cl.err = d.costOf(c.r)
		}
	}
	if cl.limits != nil || cl.most != nil {
		c.place(&cl, pl, a)
		list = append(list, cl)
	}
	return list, wanted &^ a.gives
}

func (c *caller) findKey(k *key) error {
	switch {
	case c.keyID == k.id:
	case c.q != nil:
		c.raw, c.keyErr = k.spell(c.q), nil
	default:
		c.raw, c.keyErr = k.of(c.r)
	}
	if c.keyID = k.id; c.raw == "" && c.keyErr == nil {
		c.keyErr = errNoKey
	}
	return c.keyErr
}

func (c *caller) planOf(u *ruling, d *demand) (*plan, error) {
	switch {
	case d.plan != autoPlan:
		return c.s.plans[d.plan], nil
	case c.plan != nil || c.planErr != nil:
	case c.q != nil:
		c.planErr = errNoPlan
	default:
		c.plan, c.planErr = c.askPlan(u)
	}
	return c.plan, c.planErr
}

func (c *caller) askPlan(u *ruling) (*plan, error) {
	name, err := c.p.env.Plan(c.r)
	if err != nil {
		return nil, err
	}
	if pl := c.s.planNamed(name); pl != nil {
		return pl, nil
	}
	c.p.emit(c.r.Context(), Event{Outcome: OutcomeUnknownPlan, Route: u.route})
	if !c.s.warnedOfPlan.Swap(true) {
		c.p.env.Logger.ErrorContext(c.r.Context(), "policy: Config.Plan named a plan that the policy file lacks; add it there, or have the function return a default",
			"file", c.p.path, "plan", name[:min(len(name), 120)], "route", u.route)
	}
	return nil, &refusal.Error{Status: http.StatusServiceUnavailable, Code: "unknown_plan", RetryAfter: time.Second,
		Message: "The server has no limits for this caller's plan."}
}

func (s *snapshot) planNamed(name string) *plan {
	return s.plans[strings.ToLower(strings.TrimSpace(name))]
}
