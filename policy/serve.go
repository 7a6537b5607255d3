package policy

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/middleware"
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
		s := p.current.Load()
		rules := s.match(make([]*rule, 0, 4), r)
		if i := slices.IndexFunc(rules, func(u *rule) bool { return u.kill }); i >= 0 {
			p.kill(w, r, rules[i])
			return
		}
		if rules = slices.DeleteFunc(rules, (*rule).admitsAll); len(rules) == 0 {
			next.ServeHTTP(w, r)
			return
		}
		pass := &passage{next: next}
		pass.charges = pass.one[:0]
		for _, u := range rules {
			pass.add(p.price(s, u, r))
		}
		p.proceed(pass, w, r)
	})
}

func (p *Policy) kill(w http.ResponseWriter, r *http.Request, u *rule) {
	p.emit(r.Context(), Event{Outcome: OutcomeKilled, Route: u.route})
	w.Header().Set("Retry-After", strconv.FormatInt(int64((u.retryAfter+time.Second-1)/time.Second), 10))
	p.writeError(w, r, &middleware.Error{
		Status: http.StatusServiceUnavailable, Code: "route_disabled", Message: "This route is switched off for now.", RetryAfter: u.retryAfter,
	})
}

// admitsAll reports whether u is an exemption, which asks a request for no key.
func (u *rule) admitsAll() bool {
	return u.plan == "" && u.concurrency == noCap && !slices.ContainsFunc(u.limits, func(l ratelimit.Limit) bool { return !l.IsUnlimited() })
}

// price works out what u asks of r, by calling the program's functions.
func (p *Policy) price(s *snapshot, u *rule, r *http.Request) charge {
	c := charge{rule: u, name: u.eventName, allowance: u.allowance, cost: u.cost}
	if c.key, c.err = u.key.of(r); c.err != nil || c.key == "" {
		return c // the gate refuses it
	}
	owner := u.id
	if u.plan != "" {
		pl, err := p.planOf(s, u, r)
		if err != nil {
			c.err = err
			return c
		}
		// A plan's allowance is shared by its rules, so a shadow rule must not spend it.
		if c.allowance, owner = pl.allowance, pl.owner; u.shadow {
			owner = "shadow " + owner
		}
	}
	// Only the last part can hold a line break, so different parts never make one key.
	c.key = owner + "\n" + u.key.id + "\n" + c.key
	if u.costOf != nil && c.limits != nil {
		c.cost, c.err = u.costOf(r)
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
	return nil, &middleware.Error{Status: http.StatusServiceUnavailable, Code: "unknown_plan", RetryAfter: time.Second,
		Message: "The server has no limits for this caller's plan."}
}

// A passage is one request's way through its charges: the limits of each, and then
// the concurrency of each.
type passage struct {
	next    http.Handler
	charges []charge
	done    int
	one     [1]charge // room for the usual number
}

// add lists c, unless another charge on the same allowance asks as much.
func (pass *passage) add(c charge) {
	c.passage = pass
	for i := range pass.charges {
		switch other := &pass.charges[i]; {
		case c.err != nil || other.err != nil || c.key != other.key:
		case other.includes(&c):
			return
		case c.includes(other):
			*other = c
			return
		}
	}
	pass.charges = append(pass.charges, c)
}

func (c *charge) includes(other *charge) bool {
	mine, theirs := c.rule.onOutage, other.rule.onOutage
	return c.cost >= other.cost && (mine == theirs || mine == ratelimit.OutageRefuse || theirs == ratelimit.OutageAllow)
}

// proceed takes r to its next gate, or after the last to the handler.
func (p *Policy) proceed(pass *passage, w http.ResponseWriter, r *http.Request) {
	for n := len(pass.charges); pass.done < 2*n; {
		c, limiting := &pass.charges[pass.done%n], pass.done < n
		pass.done++
		var gate http.Handler
		switch usable := c.err == nil && c.key != ""; {
		case limiting && (c.limits != nil || !usable):
			gate = p.gates.of(c.rule).limits
		case !limiting && c.concurrency != noCap && usable:
			gate = p.gates.of(c.rule).concurrency
		default:
			continue
		}
		if chargeOf(r.Context()) != c {
			if c.Context != nil { // it is further up this context already
				again := *c
				c = &again
			}
			c.Context = r.Context()
			r = r.WithContext(c)
		}
		gate.ServeHTTP(w, r)
		return
	}
	pass.next.ServeHTTP(w, r)
}
