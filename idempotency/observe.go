package idempotency

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir/internal/work"
	"github.com/weir/weir/store"
)

// began reads the clock only for a hook.
func (r *Runner) began() time.Time {
	if len(r.cfg.Hooks) == 0 {
		return time.Time{}
	}
	return time.Now()
}

func (r *Runner) emitCall(ctx context.Context, operation string, began time.Time, err error) {
	if len(r.cfg.Hooks) > 0 {
		r.emit(ctx, Event{Kind: KindStoreCall, Operation: operation, StoreTime: time.Since(began), StoreErr: err})
	}
}

func (c *call) emitOutcome(ctx context.Context) {
	if !work.IsAside(ctx) {
		c.runner.emit(ctx, Event{Kind: KindOutcome, Outcome: c.outcome, Waited: c.waited, Attempt: c.attempt})
	}
}

// observe reports a store call: to the hooks each time, and to the log when the
// store starts or stops failing. Only a call that wrote shows that it has stopped,
// since a store that takes no writes may still be read.
func (r *Runner) observe(ctx context.Context, operation string, began time.Time, wrote bool, err error) {
	r.emitCall(ctx, operation, began, err)
	switch {
	case err == nil:
		if wrote && r.failing.Load() && r.failing.CompareAndSwap(true, false) {
			r.cfg.Logger.InfoContext(ctx, "idempotency: the store works again", "name", r.cfg.Name)
		}
	case isRefusal(err):
		// The store still serves other keys, so its state would change with every call.
		if r.refusalLog.Due(time.Minute) {
			r.cfg.Logger.ErrorContext(ctx, "idempotency: the store refuses some keys", "name", r.cfg.Name, "operation", operation, "error", err)
		}
	case r.failing.CompareAndSwap(false, true):
		r.cfg.Logger.ErrorContext(ctx, "idempotency: the store is failing", "name", r.cfg.Name, "operation", operation, "error", err)
	}
}

// isRefusal reports whether err comes from a store that works, and has said no.
func isRefusal(err error) bool {
	return errors.Is(err, store.ErrRecordsFull) || errors.Is(err, store.ErrRecordUnreadable) ||
		errors.Is(err, store.ErrRecordsAtRisk) || errors.Is(err, store.ErrBusy)
}

// observeLoss reports each loss of records once.
func (r *Runner) observeLoss(ctx context.Context, at time.Time) {
	if known := r.lastLoss.Load(); at.UnixNano() > known && r.lastLoss.CompareAndSwap(known, at.UnixNano()) {
		r.cfg.Logger.ErrorContext(ctx, "idempotency: the store has lost records, so a retry may run again; see Attempt.MayHaveRun", "name", r.cfg.Name)
		r.emit(ctx, Event{Kind: KindRecordsLost})
	}
}
