package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/ratelimit"
)

// A Query describes a request to [Policy.Explain].
type Query struct {
	// Method is GET when empty. Path is such as "/v1/search", or a whole URL.
	Method, Path string
	// Keys has the values of the caller's keys, by name. Key is the value of any other.
	Keys map[string]string
	Key  string
	// Plan is what Config.Plan would name.
	Plan string

	_ [0]func()
}

// An Explanation says what the Policy would do with a request.
type Explanation struct {
	// Rules are the routes of the rules that apply. There are several for a shadow
	// rule, a rule with a host, or a path that routers read in different ways.
	Rules []string
	// Status is 200 if the request would pass, and else that of its refusal, which Code
	// and RetryAfter describe. It is 0 if there is no telling without what Needs names.
	Status     int
	Code       string
	RetryAfter time.Duration
	// Needs is "key" or "plan" if the Query lacks one that a rule asks for.
	Needs string
	// Checks has an entry for each allowance that could be looked at.
	Checks []Check

	_ [0]func()
}

// A Check is what one allowance would decide.
type Check struct {
	// Rule is the route of the rule that has the allowance, which may be a broader one.
	Rule, Plan, KeyName string
	// Shadow says that it would not be enforced.
	Shadow bool
	// Cost is what the request would spend. One of Config.Costs is taken to be 1.
	Cost    int64
	Allowed bool
	// Reason names what refuses, as [ratelimit.Refusal.Reason] does, and RetryAfter for
	// how long. It is zero if no wait can help.
	Reason     string
	RetryAfter time.Duration
	Usage      Usage

	code string
}

// Explain says which rules apply to a request and what they would decide now. It spends
// nothing, takes no slot and starts no lockout. It does not ask Config.Skip, Plan or
// Costs, which need a real request. While the store fails it returns an error.
func (p *Policy) Explain(ctx context.Context, q Query) (Explanation, error) {
	c, err := p.callerOf(p.current.Load(), q)
	if err != nil {
		return Explanation{}, err
	}
	c.q.Keys["global"] = cmp.Or(c.q.Keys["global"], "global")
	r, err := http.NewRequestWithContext(context.Background(), strings.ToUpper(strings.TrimSpace(q.Method)), strings.TrimSpace(q.Path), nil)
	if err != nil || r.Host == "" && !strings.HasPrefix(r.URL.Path, "/") {
		return Explanation{}, fmt.Errorf("%w: give a method such as POST, and a path that starts with a slash or a whole URL", ErrBadQuery)
	}
	if r.URL.Scheme == "" && r.Host != "" { // as a server reads "//login"
		r.Host, r.URL.Path, r.URL.RawPath = "", "//"+r.Host+r.URL.Path, ""
	}
	e, rules := Explanation{Status: http.StatusOK}, c.s.match(nil, r)
	var claims []claim
	for _, u := range rules {
		e.Rules, claims = append(e.Rules, u.route), c.claims(claims, u)
	}
	if u := killed(rules); u != nil {
		e.Status, e.Code, e.RetryAfter = http.StatusServiceUnavailable, codeKilled, u.retryAfter
		return e, nil
	}
	for i := range claims {
		if cl := &claims[i]; cl.err == nil {
			check, err := p.check(ctx, cl)
			if err != nil {
				return Explanation{}, err
			}
			e.add(check)
		} else if !cl.u.shadow && e.Needs == "" {
			if e.Needs = "key"; errors.Is(cl.err, errNoPlan) {
				e.Needs = "plan"
			}
		}
	}
	if e.Needs != "" {
		e.Status, e.Code, e.RetryAfter = 0, "", 0
	}
	return e, nil
}

const codeNoSlot = "concurrency_limited"

// add takes c for the answer if the gate would: limits come before slots, and then the longest wait.
func (e *Explanation) add(c Check) {
	if e.Checks = append(e.Checks, c); c.Allowed || c.Shadow {
		return
	}
	if e.Code == "" || c.code != codeNoSlot && (e.Code == codeNoSlot || e.RetryAfter > 0 && (c.RetryAfter == 0 || c.RetryAfter > e.RetryAfter)) {
		e.Status, e.Code, e.RetryAfter = http.StatusTooManyRequests, c.code, c.RetryAfter
	}
}

func (p *Policy) check(ctx context.Context, cl *claim) (Check, error) {
	c := Check{Rule: cl.d.route, Plan: cl.plan, KeyName: cl.key.id, Shadow: cl.u.shadow, Cost: cl.cost, Usage: Usage{Rules: []string{cl.u.route}}}
	if err := p.measure(ctx, cl, &c.Usage); err != nil {
		return c, err
	}
	var ds []ratelimit.Decision
	for _, charge := range p.limitCharges(cl) {
		d, err := charge.Peek(ctx)
		if err != nil && !errors.Is(err, ratelimit.ErrCostTooHigh) {
			return c, err
		}
		ds = append(ds, d)
	}
	if i := ratelimit.Tightest(ds); i >= 0 && !ds[i].Allowed {
		limit, _ := ds[i].Limit()
		c.code, c.RetryAfter = "rate_limited", ds[i].RetryAfter
		if c.Reason = (&ratelimit.Refusal{Limit: limit, Blocked: ds[i].Blocked}).Reason(); c.RetryAfter == 0 && limit.Count > 0 {
			c.code = "cost_too_high"
		}
	} else if u := &c.Usage; u.MaxSlots != noCap && u.Slots >= u.MaxSlots {
		c.code, c.Reason, c.RetryAfter = codeNoSlot, (&ratelimit.Refusal{Max: u.MaxSlots}).Reason(), time.Duration(min(u.MaxSlots, 1))*time.Second
	}
	c.Allowed = c.code == ""
	return c, nil
}

// callerOf checks q against s.
func (p *Policy) callerOf(s *snapshot, q Query) (*caller, error) {
	c := &caller{p: p, s: s, q: &Query{Key: q.Key, Keys: map[string]string{}}, plan: s.planNamed(q.Plan)}
	if c.plan == nil && q.Plan != "" {
		return nil, fmt.Errorf("%w: the file has no plan %s; %s", ErrBadQuery, quote(q.Plan), choose(q.Plan, slices.Sorted(maps.Keys(s.plans))))
	}
	for name, value := range q.Keys {
		if s.keys[keyID(name)] == nil {
			return nil, fmt.Errorf("%w: no rule uses a key named %s; %s", ErrBadQuery, quote(name), choose(name, slices.Sorted(maps.Keys(s.keys))))
		}
		c.q.Keys[keyID(name)] = value
	}
	return c, nil
}

func choose(word string, known []string) string {
	if len(known) == 0 {
		return "it has none"
	}
	return suggest(word, known)
}
