package admit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/refusal"
	"github.com/weir/weir/ratelimit"
)

// Answer is Serve's answer to a decision that the caller has made itself. It
// reports whether the request may go on.
func (g *Gate) Answer(w http.ResponseWriter, r *http.Request, c *Charge, d ratelimit.Decision) bool {
	c.decision, c.Key = d, d.Key()
	g.describe(w.Header(), c)
	stopped := (!d.Allowed || c.Err != nil) && g.stops(r.Context(), c)
	if stopped {
		g.refuse(w, r, c)
	}
	return !stopped
}

// failed reports whether c has no answer. Some errors come beside a refusal, which is then the answer.
func (c *Charge) failed() bool {
	d := &c.decision
	return c.Err != nil && (c.askedCap || d.Allowed || d.RetryAfter == 0 && !errors.Is(c.Err, ratelimit.ErrCostTooHigh))
}

func (c *Charge) unavailable() bool { return c.decision.Unavailable() || c.slot.Unavailable() }

// describe writes c's rate-limit fields unless tighter ones are there, and the Retry-After of a refusal.
func (g *Gate) describe(h http.Header, c *Charge) {
	d := &c.decision
	limit, counted := d.Limit()
	if !counted || c.Shadow {
		return
	}
	var a headers.Allowance // a literal would be built and then copied
	a.Capacity, a.Remaining, a.ResetAt, a.ResetAfter = limit.Capacity(), d.Remaining, d.ResetAt(), d.ResetAfter
	if a.Refused, a.RetryAfter, a.Cost = !d.Allowed, d.RetryAfter, c.Cost; limit.PerRequest || c.Cost == 0 && !c.Free {
		a.Cost = 1
	}
	// Write follows the style of an outer wrapper's fields too.
	if g.Fields.Style&(headers.StyleDraft11|headers.StyleDraft12) != 0 || len(h) > 0 && h["Ratelimit"] != nil {
		a.Policies = policies(c.Limiter.Name(), d, limit)
	}
	g.Fields.Write(h, &a)
}

// policies lists d's limits, the one described first. One with no name goes by the
// limiter's, followed by its position if there are several.
func policies(limiter string, d *ratelimit.Decision, described ratelimit.Limit) []headers.Policy {
	list, first := make([]headers.Policy, 0, 2), 0
	for limit := range d.Limits() {
		if limit == described {
			first = len(list)
		}
		list = append(list, headers.Policy{Name: limit.Name, Count: limit.Count, Period: limit.Period})
	}
	for i := range list {
		if list[i].Name == "" && len(list) == 1 {
			list[i].Name = limiter
		} else if list[i].Name == "" {
			list[i].Name = fmt.Sprint(limiter, "-", i+1)
		}
	}
	list[0], list[first] = list[first], list[0]
	return list
}

// refuse sends the refusal of c.
func (g *Gate) refuse(w http.ResponseWriter, r *http.Request, c *Charge) {
	limit, _ := c.decision.Limit()
	e := refusal.Error{Status: http.StatusTooManyRequests, Code: "rate_limited"}
	switch {
	case c.failed():
		e = *g.public(r.Context(), c.Err)
	case c.unavailable():
		e = *unavailable()
	case c.askedCap:
		e.Code, e.RetryAfter, e.Limit = "concurrency_limited", c.slot.RetryAfter, (&ratelimit.Refusal{Max: c.slot.Max}).Reason()
		if e.Message = fmt.Sprintf("Too many requests at once: the concurrency limit is %d.", c.slot.Max); e.RetryAfter == 0 {
			e.Message = forGood(w, "The concurrency limit is 0")
		}
	case c.decision.HadRoom(): // a handler's own AllowAll, of which it passed on another key's decision
		e.RetryAfter, e.Message = c.decision.RetryAfter, "Too many requests."
	case c.decision.Blocked:
		e.RetryAfter, e.Limit = c.decision.RetryAfter, "blocked"
		e.Message = "This client is blocked. Try again after the seconds in Retry-After."
	case c.decision.RetryAfter > 0:
		g.bodyFor(&limit).Before(g.Write, w, r, c.decision.RetryAfter)
		return
	case limit.Count > 0:
		e.Code, e.Limit = "cost_too_high", limit.Label()
		e.Message = forGood(w, fmt.Sprintf("The request costs more than the limit's capacity of %d", limit.Capacity()))
	default:
		e.Limit, e.Message = limit.Label(), forGood(w, "The limit allows no requests")
	}
	refusal.Before(g.Write, w, r, new(e))
}

// forGood tells SDKs not to retry, and returns the message for a refusal with this cause.
func forGood(w http.ResponseWriter, cause string) string {
	w.Header().Set("X-Should-Retry", "false")
	return cause + ", so waiting will not help."
}

// A body is one limit's 429, kept because a flood is all 429s.
type body struct {
	limit ratelimit.Limit
	*refusal.Prepared
}

func (g *Gate) bodyFor(limit *ratelimit.Limit) *body {
	slot := &g.bodies[(uint64(limit.Count)*31+uint64(limit.Period))*0x9e3779b97f4a7c15>>58] // Fibonacci hashing
	b := slot.Load()
	if b == nil || b.limit != *limit {
		b = &body{*limit, refusal.Prepare(refusal.Error{Status: http.StatusTooManyRequests, Code: "rate_limited", Limit: limit.Label(),
			Message: "Too many requests for the limit " + limit.Label() + ". Try again after the seconds in Retry-After."})}
		slot.Store(b)
	}
	return b
}

func unavailable() *refusal.Error {
	return &refusal.Error{Status: http.StatusServiceUnavailable, Code: "limit_unavailable", RetryAfter: time.Second,
		Message: "The server could not check its limits, and did not process the request."}
}

// public returns what the client may see of err, and logs what it may not.
func (g *Gate) public(ctx context.Context, err error) *refusal.Error {
	if e, ok := errors.AsType[*refusal.Error](err); ok && e != nil {
		return e
	}
	switch ended := ctx.Err(); {
	case errors.Is(ended, context.DeadlineExceeded) && errors.Is(err, ended):
		return &refusal.Error{Status: http.StatusGatewayTimeout, Code: "deadline_exceeded", Message: "The request ran out of time."}
	case ended != nil && errors.Is(err, ended):
		return unavailable() // if anyone still listens, it must not look like an empty 200
	}
	g.report(ctx, "a request could not be checked against its limit", err)
	if errors.Is(err, ratelimit.ErrNoLimits) {
		return unavailable()
	}
	return refusal.Public(err)
}

// report logs at most one line a second, since clients set the pace.
func (g *Gate) report(ctx context.Context, message string, err error) {
	if g.line.Due(time.Second) {
		cmp.Or(g.Log, slog.Default()).ErrorContext(ctx, message, "name", g.Name, "error", err)
	}
}
