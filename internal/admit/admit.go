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
	"github.com/weir/weir/internal/throttle"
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
	Name        string       // for the log
	Log         *slog.Logger // nil means the default at the time
	Fields      headers.Writer
	Write       refusal.Writer
	ReportsCost bool // the handler may call ReportCost
	Refusals    []ratelimit.RefusalHook

	line   throttle.Line
	bodies [64]atomic.Pointer[body]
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
	if refused != nil {
		release(charges) // a refusal may wait for the request's body
		g.turnAway(w, r, charges, refused)
		return
	}
	var h http.Header // nil if nothing was charged
	settles := false
	for i := range charges {
		if c := &charges[i]; c.decision.Allowed {
			h, settles = w.Header(), settles || g.ReportsCost || c.Counts != nil
			g.describe(h, c)
		}
	}
	if settles {
		g.serveAndSettle(w, r, next, charges)
	} else {
		next.ServeHTTP(w, r)
	}
	if values, ok := h[noSlot]; ok && len(values) == 0 && h[headers.NotProcessed] != nil {
		g.refund(ctx, charges)
	}
}

// noSlot is how a Gate tells those around it that a request found no slot, so that
// they refund it too. A header with no values is never sent.
const noSlot = "Weir-No-Slot"

func (g *Gate) turnAway(w http.ResponseWriter, r *http.Request, charges []Charge, refused *Charge) {
	h := w.Header()
	if refused.askedCap {
		h[noSlot] = nil
		g.refund(r.Context(), charges)
		for i := range charges {
			g.describe(h, &charges[i])
		}
	} else {
		g.describe(h, refused)
	}
	g.refuse(w, r, refused)
}

func (g *Gate) refund(ctx context.Context, charges []Charge) {
	for i := range charges {
		if c := &charges[i]; c.decision.Allowed {
			g.settled(ctx, c.Limiter.Refund(ctx, &c.decision))
		}
	}
}

// charge spends each allowance, and returns the charge that refuses the request, if any.
func (g *Gate) charge(ctx context.Context, charges []Charge) (refused *Charge) {
	shadows := false
	for i := range charges {
		c := &charges[i]
		if c.Err == nil && c.Key == "" {
			c.Err = &refusal.Error{Status: http.StatusBadRequest, Code: "missing_key", Message: "The request does not say which client it comes from."}
		}
		if c.Shadow {
			c.MaxWait, shadows = 0, true
		}
		if c.Err != nil && g.stops(ctx, c) && refused == nil {
			refused = c
		}
	}
	if shadows {
		g.chargeAll(ctx, charges, true)
	}
	if refused == nil {
		refused = g.chargeAll(ctx, charges, false)
	}
	return refused
}

// chargeAll spends the charges that are shadows, or those that are not: all of them, or none.
func (g *Gate) chargeAll(ctx context.Context, charges []Charge, shadow bool) *Charge {
	picked := make([]int, 0, 4)
	for i := range charges {
		if c := &charges[i]; c.Limiter != nil && c.Err == nil && c.Shadow == shadow {
			picked = append(picked, i)
		}
	}
	if len(picked) == 0 {
		return nil
	}
	c := &charges[picked[0]]
	if len(picked) == 1 { // AllowAll would allocate its answer
		c.decision, c.Err = c.Allow(ctx)
	} else {
		all := make([]ratelimit.Charge, 0, 4)
		for _, i := range picked {
			all = append(all, charges[i].Charge)
		}
		ds, err := ratelimit.AllowAll(ctx, all...)
		for j, i := range picked {
			charges[i].decision = ds[j]
		}
		c = &charges[picked[ratelimit.Tightest(ds)]]
		c.Err = err
	}
	if c.decision.Allowed || !g.stops(ctx, c) {
		return nil
	}
	return c
}

func (g *Gate) takeSlots(ctx context.Context, charges []Charge) *Charge {
	for i := range charges {
		if c := &charges[i]; c.Cap != nil && c.Err == nil {
			req := ratelimit.SlotRequest{Cap: c.Cap, Key: c.Key, Max: c.Max, Shadow: c.Shadow, Label: c.Label, MaxWait: c.MaxWait}
			c.askedCap = true
			if c.slot, c.Err = req.Acquire(ctx); !c.slot.Allowed && g.stops(ctx, c) {
				return c
			}
		}
	}
	return nil
}

// stops is told of a charge that did not pass, and reports whether that ends the request.
func (g *Gate) stops(ctx context.Context, c *Charge) bool {
	switch {
	case c.failed() && c.Shadow:
		_ = g.public(ctx, c.Err) // for the log alone
	case len(g.Refusals) > 0 && !c.failed() && !c.unavailable():
		g.tell(ctx, c)
	}
	return !c.Shadow
}

func (g *Gate) tell(ctx context.Context, c *Charge) {
	var r ratelimit.Refusal // a literal would be built and then copied
	r.Rule, r.Plan, r.KeyName, r.Key = c.Rule, c.Plan, c.KeyName, cmp.Or(c.RawKey, c.Key)
	r.ShowKey, r.Shadow = c.ShowKey, c.Shadow
	if d := &c.decision; c.askedCap {
		r.Name, r.Max, r.Wait, r.Degraded = c.Cap.Name(), c.slot.Max, c.slot.RetryAfter, c.slot.Degraded
	} else {
		r.Limit, _ = d.Limit()
		r.Name, r.Wait, r.Degraded, r.Locked, r.Blocked = c.Limiter.Name(), d.RetryAfter, d.Degraded, d.Locked, d.Blocked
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
