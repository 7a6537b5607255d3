package policy

import (
	"errors"
	"net/http"
	"slices"

	"github.com/weir/weir/internal/admit"
	"github.com/weir/weir/internal/refusal"
	"github.com/weir/weir/ratelimit"
)

const codeKilled = "route_disabled"

// Wrap applies the rules to each request on its way to next. It fits chi's Use, and
// goes around a whole [http.ServeMux]. Put it behind whatever identifies the caller
// or rewrites the path, and pass each request through it once.
//
// A request that matches no rule passes.
func (p *Policy) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.env.Skip != nil && p.env.Skip(r) {
			next.ServeHTTP(w, r)
			return
		}
		c := caller{p: p, s: p.current.Load(), r: r}
		rules := c.s.match(make([]*ruling, 0, 4), r)
		if u := killed(rules); u != nil {
			p.emit(r.Context(), Event{Outcome: OutcomeKilled, Route: u.route})
			refusal.Before(p.gate.Write, w, r, &refusal.Error{
				Status: http.StatusServiceUnavailable, Code: codeKilled, Message: "This route is switched off for now.", RetryAfter: u.retryAfter,
			})
			return
		}
		claims := make([]claim, 0, 2)
		for _, u := range rules {
			claims = c.claims(claims, u)
		}
		p.gate.Serve(w, r, next, p.charges(make([]admit.Charge, 0, 2), claims))
	})
}

func killed(rules []*ruling) *ruling {
	if i := slices.IndexFunc(rules, func(u *ruling) bool { return u.kill }); i >= 0 {
		return rules[i]
	}
	return nil
}

// charges appends what the gate must do for claims. An allowance that several of
// them share is charged once, at the highest cost and under the strictest outage policy.
func (p *Policy) charges(list []admit.Charge, claims []claim) []admit.Charge {
	for i := range claims {
		cl := &claims[i]
		switch {
		case cl.err != nil:
			list = append(list, admit.Charge{Charge: ratelimit.Charge{Shadow: cl.u.shadow}})
			if !errors.Is(cl.err, errNoKey) { // which the gate sees for itself
				list[len(list)-1].Err = cl.err
			}
			continue
		case cl.limits != nil:
			if list = p.withLimits(list, cl, cl.counted, cl.u.label, cl.limits); cl.twin != "" {
				list = p.withLimits(list, cl, cl.twin, cl.u.label, cl.limits)
			}
		case !cl.u.shadow && !slices.ContainsFunc(claims, cl.limitedBy):
			// Only a limiter knows of a block, so a key with a cap alone asks one too.
			list = p.withLimits(list, cl, cl.own, cl.u.aside, noLimits[:])
		}
		if cl.most != nil {
			var c *admit.Charge
			list, c = cl.chargeIn(list, cl.own, cl.u.label, true)
			c.Cap, c.Max = stricter(&p.caps, c.Cap, cl.d.onOutage), cl.most
		}
	}
	return list
}

var noLimits = [1]ratelimit.Limit{ratelimit.Unlimited()}

func (cl *claim) limitedBy(other claim) bool {
	return other.limits != nil && other.key.id == cl.key.id && !other.u.shadow
}

// stricter returns chosen, which may be nil, or the one for o if that admits less in an outage.
func stricter[T any](byOutage *[ratelimit.OutageRefuse + 1]*T, chosen *T, o ratelimit.Outage) *T {
	if chosen == nil || chosen == byOutage[ratelimit.OutageAllow] || o == ratelimit.OutageRefuse {
		return byOutage[o]
	}
	return chosen
}

func (p *Policy) withLimits(list []admit.Charge, cl *claim, key, label string, limits []ratelimit.Limit) []admit.Charge {
	list, c := cl.chargeIn(list, key, label, false)
	if one, other := c.Counts, cl.d.counts; c.Limiter == nil || other == nil {
		c.Counts = other
	} else if one != nil {
		c.Counts = func(status int) bool { return one(status) || other(status) }
	}
	c.Limiter, c.Limits, c.Cost = stricter(&p.limiters, c.Limiter, cl.d.onOutage), limits, max(c.Cost, cl.cost)
	return list
}

// chargeIn returns list's charge for key's slot or limits, which it adds if there is none.
func (cl *claim) chargeIn(list []admit.Charge, key, label string, slot bool) ([]admit.Charge, *admit.Charge) {
	for i := range list {
		if c := &list[i]; c.Key == key && (c.Cap != nil) == slot {
			return list, c
		}
	}
	list = append(list, admit.Charge{})
	c := &list[len(list)-1]
	c.Key, c.Label, c.Shadow, c.Free = key, label, cl.u.shadow, true
	c.Rule, c.Plan, c.KeyName, c.RawKey, c.ShowKey = cl.u.route, cl.plan, cl.key.id, cl.value, cl.key.shown
	return list, c
}
