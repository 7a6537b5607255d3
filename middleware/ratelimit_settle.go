package middleware

import (
	"cmp"
	"context"
	"net/http"
	"sync/atomic"

	"github.com/weir/weir/internal/relay"
	"github.com/weir/weir/internal/reqstate"
	"github.com/weir/weir/ratelimit"
)

// ReportCost gives a request's true cost, such as the tokens that a model used,
// to each wrapper around it that has HandlerReportsCost set. They settle at the
// last cost reported when the handler returns or panics, even if the client has
// gone. So a streaming handler can report its total as it goes.
//
// ctx is the request's context, or one derived from it. ReportCost returns false,
// and does nothing, if the cost is negative or no wrapper is waiting for it.
func ReportCost(ctx context.Context, cost int64) bool {
	reported, ok := ctx.Value(reportedCostKey{}).(*atomic.Int64)
	if ok && cost >= 0 {
		reported.Store(cost)
	}
	return ok && cost >= 0
}

type reportedCostKey struct{}

// costStands is a true cost that nobody has given.
const costStands = -1

func (g *rateGate) serveAndSettle(next http.Handler, w http.ResponseWriter, r *http.Request, d ratelimit.Decision) {
	ctx, cost := r.Context(), int64(costStands)
	reported, _ := ctx.Value(reportedCostKey{}).(*atomic.Int64)
	if g.HandlerReportsCost && reported == nil {
		reported = new(atomic.Int64)
		reported.Store(costStands)
		ctx = context.WithValue(ctx, reportedCostKey{}, reported)
	}
	defer func() {
		if g.HandlerReportsCost && reported.Load() != costStands {
			cost = reported.Load()
		}
		if cost != costStands {
			g.settle(ctx, &d, cost)
		}
	}()

	status := relay.Watch(ctx, next, w, r)
	// A handler that gave up looks like an empty 200, and hanging up must earn no refund.
	if gaveUp := status == 0 && ctx.Err() != nil; g.CountStatus != nil && !gaveUp && !g.CountStatus(cmp.Or(status, http.StatusOK)) {
		cost = 0
	}
}

func (g *rateGate) settle(ctx context.Context, d *ratelimit.Decision, cost int64) {
	if g.Shadow {
		ctx = reqstate.WithShadow(ctx)
	}
	if err := g.limiter.Settle(ctx, d, cost); err != nil {
		g.faults.report(ctx, "a request could not be settled at its true cost", err)
	}
}
