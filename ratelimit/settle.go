package ratelimit

import (
	"context"
	"errors"
	"fmt"

	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

// notCharged is the cost of a Decision from Peek.
const notCharged = -1

var errSkipped = fmt.Errorf("it is failing, and was not called: %w", store.ErrNotApplied)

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
	switch {
	case cost < 0:
		return ErrNegativeCost
	case d == nil || d.plan != nil && d.plan.owner != l:
		return errors.New("ratelimit: Settle needs a Decision from the same Limiter")
	case !d.Allowed || d.source < fromStore || d.cost == notCharged:
		return nil
	case !l.features.Settle:
		return unsupported("settle")
	}
	cost = min(cost, quota.MaxCount)
	change := store.SettleRequest{
		Limits: d.plan.set, Key: d.key, Cost: cost - min(d.cost, quota.MaxCount), UnixMicro: d.at, Timeout: l.timeout,
	}
	if change.Cost == 0 {
		return nil
	}

	var call storeCall
	var err error
	if d.source == fromStore {
		call, err = l.guarded(context.WithoutCancel(ctx), d.key, func(ctx context.Context) error { return l.store.Settle(ctx, change) })
		if l.local != nil && l.local.followSettlement(change, err) {
			err = nil
		}
	} else {
		l.local.settle(change, d.source == fromReplicaUnsent)
	}
	if !errors.Is(err, store.ErrNotApplied) {
		d.cost = cost // also when in doubt: a second try could apply it twice
	}
	l.emit(ctx, OutcomeSettled, d, change.Cost, call, err)
	return err
}

// Reset gives key its whole allowance back, at every limit under the Limiter's name.
func (l *Limiter) Reset(ctx context.Context, key string) error {
	if !l.features.Reset {
		return unsupported("reset")
	}
	req := store.ResetRequest{Name: l.name, Key: key, Timeout: l.timeout}
	if l.local != nil {
		l.local.reset(req)
	}
	call, err := l.guarded(ctx, key, func(ctx context.Context) error { return l.store.Reset(ctx, req) })
	l.emit(ctx, OutcomeReset, &Decision{}, 0, call, err)
	return err
}

// guarded makes a store call that no outage policy can stand in for.
func (l *Limiter) guarded(ctx context.Context, key string, do func(context.Context) error) (call storeCall, err error) {
	err = errSkipped
	if pass := l.guard.enter(key); !pass.skip {
		call = l.call(ctx, do)
		if err = call.err; !l.guard.leave(ctx, pass, key, err) {
			call.err = nil
		}
	}
	if err != nil {
		err = fmt.Errorf("ratelimit: the store failed: %w", err)
	}
	return call, err
}
