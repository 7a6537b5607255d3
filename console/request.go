package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
)

type requestView struct {
	Watches bool     `json:"-"`
	Plans   []string `json:"-"`
	Plan    string   `json:"-"`
	Key     string   `json:"-"`

	Method   string    `json:"method"`
	Path     string    `json:"path"`
	Verdicts []verdict `json:"verdicts"`
}

// A verdict is what one Policy, Limiter or Cap would say.
type verdict struct {
	Name string `json:"name"`
	// IsPolicy is false for a part whose routes only the program knows.
	IsPolicy   bool     `json:"is_policy"`
	Rules      []string `json:"rules,omitempty"`
	Status     int      `json:"status,omitempty"`
	Code       string   `json:"code,omitempty"`
	RetryAfter span     `json:"retry_after_seconds"`
	// Needs is the field without which there is no Status: "key" or "plan".
	Needs  string  `json:"needs,omitempty"`
	Checks []check `json:"checks,omitempty"`
	Error  string  `json:"error,omitempty"`
}

type check struct {
	Rule    string    `json:"rule,omitempty"`
	KeyName string    `json:"key_name,omitempty"`
	Cost    int64     `json:"cost"`
	Allowed bool      `json:"allowed"`
	Reason  string    `json:"reason,omitempty"`
	Usage   allowance `json:"usage"`
}

func (c *Console) requestPage(v visit, p *page) {
	parts, ctx := c.parts(), v.Context()
	view := &requestView{
		Watches: len(parts.policies)+len(parts.limiters)+len(parts.caps) > 0, Plan: trim(v.form.Get("plan")), Key: trim(v.form.Get("key")),
		Method: cmp.Or(trim(v.form.Get("method")), http.MethodGet), Path: trim(v.form.Get("path")), Verdicts: []verdict{},
	}
	for _, pol := range parts.policies {
		view.Plans = append(view.Plans, pol.Status().Plans...)
	}
	if p.Request = view; view.Path == "" {
		p.askFor(v, "path")
		return
	}

	add := func(name string, judge func(*verdict) error) {
		verdict := verdict{Name: name}
		if err := judge(&verdict); errors.Is(err, policy.ErrBadQuery) {
			verdict.Error, p.status = errorText(err), http.StatusBadRequest
		} else if err != nil {
			verdict.Error = errorText(err)
			p.partlyFailed()
		}
		view.Verdicts = append(view.Verdicts, verdict)
	}
	for _, pol := range parts.policies {
		add(pol.Name(), func(v *verdict) error {
			return v.ofPolicy(ctx, pol, policy.Query{Method: view.Method, Path: view.Path, Key: view.Key, Plan: view.Plan})
		})
	}
	for _, l := range parts.limiters {
		add(l.Name(), func(v *verdict) error { return v.ofLimiter(ctx, l, view.Key) })
	}
	for _, cp := range parts.caps {
		add(cp.Name(), func(v *verdict) error { return v.ofCap(ctx, cp, view.Key) })
	}
}

func (v *verdict) ofPolicy(ctx context.Context, p *policy.Policy, q policy.Query) error {
	e, err := p.Explain(ctx, q)
	v.IsPolicy, v.Rules, v.Status, v.Code, v.RetryAfter, v.Needs = true, e.Rules, e.Status, e.Code, span(e.RetryAfter), e.Needs
	for _, c := range e.Checks {
		v.Checks = append(v.Checks, check{Rule: c.Rule, KeyName: c.KeyName, Cost: c.Cost, Allowed: c.Allowed, Reason: c.Reason, Usage: policyAllowance(&c.Usage)})
	}
	return err
}

func (v *verdict) ofLimiter(ctx context.Context, l *ratelimit.Limiter, key string) error {
	if key == "" {
		v.Needs = "key"
		return nil
	}
	usage, err := l.Usage(ctx, key) // it fails in an outage, where Peek would guess
	if err != nil {
		return err
	}
	d, err := l.Peek(ctx, key)
	if err != nil {
		return err
	}
	limit, _ := d.Limit()
	v.decide(d.Allowed, &ratelimit.Refusal{Limit: limit, Blocked: d.Blocked, Wait: d.RetryAfter}, allowanceOf(usage))
	return nil
}

func (v *verdict) ofCap(ctx context.Context, cp *ratelimit.Cap, key string) error {
	if key == "" {
		v.Needs = "key"
		return nil
	}
	held, most, err := cp.Usage(ctx, key)
	if err == nil {
		v.decide(held < most, &ratelimit.Refusal{Max: most}, allowance{Slots: &slots{held, most}})
	}
	return err
}

func (v *verdict) decide(allowed bool, otherwise *ratelimit.Refusal, usage allowance) {
	v.Status, v.Checks = http.StatusOK, []check{{Cost: 1, Allowed: allowed, Usage: usage}}
	if !allowed {
		v.Status, v.RetryAfter, v.Checks[0].Reason = http.StatusTooManyRequests, span(otherwise.Wait), otherwise.Reason()
	}
}
