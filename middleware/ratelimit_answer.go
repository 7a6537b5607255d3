package middleware

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/refusal"
	"github.com/weir/weir/ratelimit"
)

// A DecisionWriter answers as [RateLimit] would, for a handler that asks a
// limiter itself. It takes what the limiter returned and sets the headers. Then
// it either reports true, or writes the refusal and reports false.
type DecisionWriter func(w http.ResponseWriter, r *http.Request, d ratelimit.Decision, err error) (proceed bool)

// NewDecisionWriter returns the writer of limiter's decisions. Of cfg it uses
// Headers, Shadow, ErrorWriter and Logger. It panics if limiter is nil.
func NewDecisionWriter(limiter *ratelimit.Limiter, cfg RateLimitConfig) DecisionWriter {
	g := newRateGate("NewDecisionWriter", limiter, cfg)
	return func(w http.ResponseWriter, r *http.Request, d ratelimit.Decision, err error) bool {
		return g.answer(w, r, &d, 0, err)
	}
}

// answer writes what the client is told of d, and reports whether the handler may run.
func (g *rateGate) answer(w http.ResponseWriter, r *http.Request, d *ratelimit.Decision, cost int64, err error) bool {
	limit, counted := d.Limit()
	// Some errors come beside a refusal, which is then the answer.
	if err != nil && (d.Allowed || !counted && !d.Unavailable()) {
		e := g.faults.public(r, err)
		if !g.Shadow {
			refusal.Before(g.ErrorWriter, w, r, e)
		}
		return g.Shadow
	}
	if g.Shadow {
		return true
	}
	if counted {
		g.describe(w.Header(), d, &limit, cost)
	}
	if !d.Allowed {
		g.refuse(w, r, d, &limit, err)
	}
	return d.Allowed
}

func (g *rateGate) refuse(w http.ResponseWriter, r *http.Request, d *ratelimit.Decision, limit *ratelimit.Limit, err error) {
	switch {
	case d.Unavailable():
		refusal.Before(g.ErrorWriter, w, r, limitUnavailable(d.RetryAfter))
	case d.RetryAfter > 0:
		g.limited.Before(g.ErrorWriter, w, r, d.RetryAfter)
	case errors.Is(err, ratelimit.ErrCostTooHigh) && limit.Count > 0:
		refuseForGood(g.ErrorWriter, w, r, "cost_too_high",
			fmt.Sprintf("The request costs more than the limit's capacity of %d, so waiting will not help.", limit.Capacity()))
	default:
		refuseForGood(g.ErrorWriter, w, r, "rate_limited", "The limit allows no requests, so waiting will not help.")
	}
}

func rateLimited(wait time.Duration) *Error {
	return &Error{Status: http.StatusTooManyRequests, Code: "rate_limited", RetryAfter: wait,
		Message: "Too many requests. Try again after the seconds in Retry-After."}
}

// describe writes the rate-limit fields, and the Retry-After of a refusal.
func (g *rateGate) describe(h http.Header, d *ratelimit.Decision, limit *ratelimit.Limit, cost int64) {
	var a headers.Allowance // a literal would be built and then copied
	a.Capacity, a.Remaining, a.ResetAt, a.ResetAfter = limit.Capacity(), d.Remaining, d.ResetAt(), d.ResetAfter
	a.Refused, a.RetryAfter, a.Cost = !d.Allowed, d.RetryAfter, cost
	if limit.PerRequest {
		a.Cost = 1
	}
	// Write follows the style of an outer wrapper's fields too.
	if g.Headers&(headers.StyleDraft11|headers.StyleDraft12) != 0 || len(h) > 0 && h["Ratelimit"] != nil {
		a.Policies = g.policies(d, limit)
	}
	g.fields.Write(h, &a)
}

// policies lists d's limits, the tightest first. One with no name goes by the
// limiter's, followed by its position if there are several.
func (g *rateGate) policies(d *ratelimit.Decision, tightest *ratelimit.Limit) []headers.Policy {
	list, first := make([]headers.Policy, 0, 2), 0
	for limit := range d.Limits() {
		if limit == *tightest {
			first = len(list)
		}
		list = append(list, headers.Policy{Name: limit.Name, Count: limit.Count, Period: limit.Period})
	}
	for i := range list {
		if list[i].Name == "" && len(list) == 1 {
			list[i].Name = g.limiter.Name()
		} else if list[i].Name == "" {
			list[i].Name = fmt.Sprint(g.limiter.Name(), "-", i+1)
		}
	}
	list[0], list[first] = list[first], list[0]
	return list
}
