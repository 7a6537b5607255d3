package admit

import (
	"cmp"
	"context"
	"net/http"
	"sync/atomic"

	"github.com/weir/weir/internal/relay"
)

type reportedCostKey struct{}

// costStands is a true cost that nobody has given.
const costStands = -1

// ReportCost gives a request's true cost to each Gate around it that has ReportsCost set.
func ReportCost(ctx context.Context, cost int64) bool {
	reported, ok := ctx.Value(reportedCostKey{}).(*atomic.Int64)
	if ok && cost >= 0 {
		reported.Store(cost)
	}
	return ok && cost >= 0
}

func (g *Gate) serveAndSettle(w http.ResponseWriter, r *http.Request, next http.Handler, charges []Charge) {
	ctx, status := r.Context(), 0
	reported, _ := ctx.Value(reportedCostKey{}).(*atomic.Int64)
	if g.ReportsCost && reported == nil {
		reported = new(atomic.Int64)
		reported.Store(costStands)
		ctx = context.WithValue(ctx, reportedCostKey{}, reported)
	}
	defer func() {
		for i := range charges {
			switch c := &charges[i]; {
			case !c.decision.Allowed:
			case g.ReportsCost && reported.Load() != costStands:
				g.settled(ctx, c.Limiter.Settle(ctx, &c.decision, reported.Load()))
			case status != 0 && c.Counts != nil && !c.Counts(status):
				g.settled(ctx, c.Limiter.Settle(ctx, &c.decision, 0))
			}
		}
	}()
	// A handler that gave up looks like an empty 200, and hanging up must earn no refund.
	if status = relay.Watch(ctx, next, w, r); ctx.Err() == nil {
		status = cmp.Or(status, http.StatusOK)
	}
}

func (g *Gate) settled(ctx context.Context, err error) {
	if err != nil {
		g.report(ctx, "a request could not be settled at its true cost", err)
	}
}
