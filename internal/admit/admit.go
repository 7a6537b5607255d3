// Package admit is the one step by which a request gets past its limits and caps:
//
//	charge → take slots → write headers, or refuse → handler → settle → release
//
// RateLimit, Concurrency and the policy file only work out the charges.
package admit

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"sync/atomic"

	"github.com/weir/weir/headers"
	"github.com/weir/weir/internal/refusal"
	"github.com/weir/weir/ratelimit"
)

// A Charge is what a request asks of one key: an allowance, a slot or both. One
// that is Shadow is counted, but refuses nothing, waits for nothing and sets no header.
type Charge struct {
	ratelimit.Charge // with a nil Limiter, it asks for no allowance

	Cap *ratelimit.Cap // nil asks for no slot
	Max *int           // in place of the Cap's own

	// Counts says whether a response with this status keeps its charge. Nil means that all do.
	Counts func(status int) bool

	// Err is why the charge could not be worked out. It refuses the request, as an empty Key does.
	Err error

	// These are for the Gate's Refusals alone. An empty RawKey means Key.
	Rule, Plan, KeyName, RawKey string
	ShowKey                     bool

	decision ratelimit.Decision
	slot     ratelimit.Slot
	askedCap bool // the slot is the latest answer
}

// A Gate is what all the requests of one wrapper share. It must not be copied.
type Gate struct {
	Name        string       // for the log and the Refusals
	Log         *slog.Logger // nil means the default at the time
	Fields      headers.Writer
	Write       refusal.Writer
	ReportsCost bool // the handler may call ReportCost
	Refusals    []ratelimit.RefusalHook

	loggedAt atomic.Int64 // the epoch second of the last line
	bodies   [64]atomic.Pointer[body]
}

// Serve calls next if every charge passes, and otherwise refuses the request. The
// charges serve one request, and Serve writes to them.
func (g *Gate) Serve(w http.ResponseWriter, r *http.Request, next http.Handler, charges []Charge) {
	ctx := r.Context()
	refused := g.charge(ctx, charges)
	if refused == nil {
		defer release(charges)
		refused = g.takeSlots(ctx, charges)
	}
	settles := false
	for i := range charges {
		c := &charges[i]
		if refused != nil && !c.Shadow && c.decision.Allowed {
			g.settled(ctx, c.Limiter.Refund(ctx, &c.decision))
		}
		g.describe(w.Header(), c)
		settles = settles || c.decision.Allowed && (g.ReportsCost || c.Counts != nil)
	}
	switch {
	case refused != nil:
		release(charges) // a refusal may wait for the request's body
		g.refuse(w, r, refused)
	case settles:
		g.serveAndSettle(w, r, next, charges)
	default:
		next.ServeHTTP(w, r)
	}
}

// charge spends each allowance, and returns the charge that refuses the request, if any.
func (g *Gate) charge(ctx context.Context, charges []Charge) *Charge {
	for i := range charges {
		c := &charges[i]
		if c.Err == nil && c.Key == "" {
			c.Err = &refusal.Error{Status: http.StatusBadRequest, Code: "missing_key", Message: "The request does not say which client it comes from."}
		}
		if c.Shadow {
			c.MaxWait = 0
		}
		if c.Err == nil && c.Limiter != nil {
			c.decision, c.Err = c.Allow(ctx)
		}
		if g.stops(ctx, c, c.Err == nil && (c.Limiter == nil || c.decision.Allowed)) {
			return c
		}
	}
	return nil
}

func (g *Gate) takeSlots(ctx context.Context, charges []Charge) *Charge {
	for i := range charges {
		if c := &charges[i]; c.Cap != nil && c.Err == nil {
			req := ratelimit.SlotRequest{Cap: c.Cap, Key: c.Key, Max: c.Max, Shadow: c.Shadow, Label: c.Label, MaxWait: c.MaxWait}
			c.askedCap = true
			if c.slot, c.Err = req.Acquire(ctx); g.stops(ctx, c, c.slot.Allowed) {
				return c
			}
		}
	}
	return nil
}

// stops reports whether c ends the request, and tells of a refusal or a shadow charge's fault.
func (g *Gate) stops(ctx context.Context, c *Charge, passed bool) bool {
	switch {
	case passed:
		return false
	case c.failed() && c.Shadow:
		g.public(ctx, c.Err)
	case len(g.Refusals) > 0 && !c.failed() && !c.unavailable():
		g.tell(ctx, c)
	}
	return !c.Shadow
}

func (g *Gate) tell(ctx context.Context, c *Charge) {
	var r ratelimit.Refusal // a literal would be built and then copied
	r.Name, r.Rule, r.Plan, r.KeyName, r.Key = g.Name, c.Rule, c.Plan, c.KeyName, cmp.Or(c.RawKey, c.Key)
	r.ShowKey, r.Shadow = c.ShowKey, c.Shadow
	if d := &c.decision; c.askedCap {
		r.Max, r.Wait, r.Degraded = c.slot.Max, c.slot.RetryAfter, c.slot.Degraded
	} else {
		r.Limit, _ = d.Limit()
		r.Wait, r.Degraded = d.RetryAfter, d.Degraded
	}
	for _, hook := range g.Refusals {
		hook(ctx, r)
	}
}

func release(charges []Charge) {
	for i := range charges {
		charges[i].slot.Release()
	}
}
