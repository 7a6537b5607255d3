package ratelimit

import (
	"context"
	"errors"

	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

// notCharged is the cost of a Decision from Peek, or after Refund.
const notCharged = -1

// Settle corrects an allowed decision to its true cost, once that is known, in
// the store that made it. It goes ahead even if ctx has ended.
//
// A higher cost is charged now, and can put the key in debt: a bucket repays that
// as it refills, and a window keeps it until it ends. A lower cost is refunded,
// but never to a later window or above the capacity. A bucket takes a refund for
// one fill time, and only if it has not been full since. PerRequest limits keep
// their charge.
//
// Settle records the new cost in d, so repeating it with the same d changes
// nothing; a copy of d would be settled again. It does nothing for a decision
// that charged nothing. After an error the correction may have been lost.
func (l *Limiter) Settle(ctx context.Context, d *Decision, cost int64) error {
	if cost < 0 {
		return ErrNegativeCost
	}
	return l.settle(ctx, d, min(cost, quota.MaxCount))
}

// Refund is Settle for a request that never ran: PerRequest limits give their
// charge back too. It adds the refund to d.Remaining.
func (l *Limiter) Refund(ctx context.Context, d *Decision) error { return l.settle(ctx, d, notCharged) }

func (l *Limiter) settle(ctx context.Context, d *Decision, cost int64) (err error) {
	switch {
	case d == nil || d.plan != nil && d.plan.owner != l:
		return errors.New("ratelimit: the Decision to settle must come from the same Limiter")
	case !d.Allowed || d.source < fromStore || d.cost == notCharged:
		return nil
	case !l.features.Settle:
		return unsupported("settle")
	case d.cost == cost:
		return nil
	}
	change := store.SettleRequest{
		Limits: d.plan.set, Key: d.key, Cost: max(cost, 0) - min(d.cost, quota.MaxCount), UnixMicro: d.at, Timeout: l.guard.timeout,
	}
	if cost == notCharged && !d.repeat {
		change.Requests = -1
	}
	refund := quota.Amount{Cost: -change.Cost, Requests: -change.Requests}

	var call storeCall
	if d.source == fromStore {
		err = l.mustCall(context.WithoutCancel(ctx), d.key, &call, func(ctx context.Context) error { return l.store.Settle(ctx, change) })
	}
	switch {
	case d.source != fromStore:
		l.local.settle(d, d.cost, change)
	case l.local == nil:
	case err == nil && !l.guard.inProcess:
		l.local.mirrorSettle(d, refund)
	case errors.Is(err, store.ErrNotApplied) && change.Cost > 0 && l.guard.fleet != nil:
		l.local.settle(d, 0, change)
		err = nil
	}
	if !errors.Is(err, store.ErrNotApplied) {
		d.cost = cost // also when in doubt: a second try could apply it twice
	}
	if rule := &(*quota.Set)(d.plan.set).Rules()[d.index]; err == nil && cost == notCharged {
		d.Remaining = min(d.Remaining+rule.Of(refund), rule.Capacity)
	}
	l.emit(ctx, OutcomeSettled, d, change.Cost, &call, err)
	return err
}
