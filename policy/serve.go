package policy

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/admit"
	"github.com/weir/weir/internal/refusal"
	"github.com/weir/weir/ratelimit"
)

// Wrap applies the rules to each request on its way to next. It fits chi's Use, and
// goes around a whole [http.ServeMux]. Put it behind whatever identifies the caller
// or rewrites the path, and pass each request through it once.
//
// A request that matches no rule passes.
func (p *Policy) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.skip != nil && p.skip(r) {
			next.ServeHTTP(w, r)
			return
		}
		s, charges := p.current.Load(), make([]admit.Charge, 0, 2)
		rules := s.match(make([]*rule, 0, 4), r)
		if i := slices.IndexFunc(rules, func(u *rule) bool { return u.kill }); i >= 0 {
			p.emit(r.Context(), Event{Outcome: OutcomeKilled, Route: rules[i].route})
			refusal.Before(p.gate.Write, w, r, &refusal.Error{
				Status: http.StatusServiceUnavailable, Code: "route_disabled", Message: "This route is switched off for now.", RetryAfter: rules[i].retryAfter,
			})
			return
		}
		for _, u := range slices.DeleteFunc(rules, (*rule).admitsAll) {
			charges = p.join(charges, p.price(s, u, r))
		}
		p.gate.Serve(w, r, next, charges)
	})
}

// admitsAll reports whether u is an exemption, which asks a request for no key.
func (u *rule) admitsAll() bool {
	return u.plan == "" && u.concurrency == noCap && !slices.ContainsFunc(u.limits, func(l ratelimit.Limit) bool { return !l.IsUnlimited() })
}

// price works out what u asks of r, by calling the program's functions.
func (p *Policy) price(s *snapshot, u *rule, r *http.Request) (c admit.Charge) {
	c.Label, c.Shadow, c.Cost, c.Free, c.Rule, c.KeyName = u.eventName, u.shadow, u.cost, true, u.route, u.key.id
	if c.RawKey, c.Err = u.key.of(r); c.Err != nil || c.RawKey == "" {
		return c // the gate refuses it
	}
	a, owner := &u.allowance, u.id
	if u.plan != "" {
		var pl *plan
		if pl, c.Err = p.planOf(s, u, r); c.Err != nil {
			return c
		}
		// A plan's allowance is shared by its rules, so a shadow rule must not spend it.
		if a, owner = &pl.allowance, pl.owner; u.shadow {
			owner = "shadow " + owner
		}
	}
	// Only the last part can hold a line break, so different parts never make one key.
	c.Key = owner + "\n" + u.key.id + "\n" + c.RawKey
	if a.concurrency != noCap {
		c.Cap, c.Max = p.caps[u.onOutage], &a.concurrency
	}
	if a.limits != nil {
		if c.Limiter, c.Limits = p.limiters[u.onOutage], a.limits; u.costOf != nil {
			c.Cost, c.Err = u.costOf(r)
		}
	}
	return c
}

func (p *Policy) planOf(s *snapshot, u *rule, r *http.Request) (*plan, error) {
	if u.plan != autoPlan {
		return s.plans[u.plan], nil
	}
	name, err := p.env.plan(r)
	if err != nil {
		return nil, err
	}
	if pl := s.plans[strings.ToLower(strings.TrimSpace(name))]; pl != nil {
		return pl, nil
	}
	p.emit(r.Context(), Event{Outcome: OutcomeUnknownPlan, Route: u.route})
	if !s.warnedOfPlan.Swap(true) {
		p.env.log.ErrorContext(r.Context(), "policy: Config.Plan named a plan that the policy file lacks; add it there, or have the function return a default",
			"file", p.path, "plan", name[:min(len(name), 120)], "route", u.route)
	}
	return nil, &refusal.Error{Status: http.StatusServiceUnavailable, Code: "unknown_plan", RetryAfter: time.Second,
		Message: "The server has no limits for this caller's plan."}
}

// join adds c to charges. An allowance is charged once, at the highest cost and
// under the strictest outage policy.
func (p *Policy) join(charges []admit.Charge, c admit.Charge) []admit.Charge {
	for i := range charges {
		if other := &charges[i]; c.Err == nil && other.Err == nil && c.Key == other.Key {
			if c.Limiter == p.limiters[ratelimit.OutageRefuse] || other.Limiter == p.limiters[ratelimit.OutageAllow] {
				other.Limiter = c.Limiter
			}
			if c.Cap == p.caps[ratelimit.OutageRefuse] || other.Cap == p.caps[ratelimit.OutageAllow] {
				other.Cap = c.Cap
			}
			other.Cost = max(other.Cost, c.Cost)
			return charges
		}
	}
	return append(charges, c)
}
