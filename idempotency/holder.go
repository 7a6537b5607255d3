package idempotency

import (
	"context"
	"encoding/hex"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/lease"
	"github.com/weir/weir/internal/reqstate"
	"github.com/weir/weir/internal/work"
	"github.com/weir/weir/store"
)

// A holder is an attempt from its claim until its outcome is saved or given up:
//
//	working → settling   the work returned, panicked or called Goexit
//	settling → over      the store answered, or MaxSave passed
//
// The lease is renewed in both. Losing it cancels the work, but the outcome is
// still offered to the store, which alone knows whether another call took over.
// A holder is also the work's context.
type holder struct {
	workContext

	runner   *Runner
	claim    store.RecordClaim
	attempt  int
	overrun  time.Time // MaxRun after the claim
	lease    lease.Lease
	returned atomic.Bool            // the work is over
	cutShort atomic.Pointer[string] // see IfCutShort
}

func (c *call) newHolder(ctx context.Context, attempt int) *holder {
	c.attempt = attempt
	h := &holder{runner: c.runner, claim: c.claim, attempt: attempt, overrun: c.asked.Add(c.runner.cfg.MaxRun)}
	h.values, h.deadline = ctx, h.overrun
	if deadline, ok := reqstate.ServerDeadline(ctx); ok && deadline.Before(h.deadline) {
		h.deadline = deadline
	}
	return h
}

func (h *holder) Value(key any) any {
	if key == (work.Key{}) {
		return h
	}
	return h.workContext.Value(key)
}

// run runs the work under a claim that was granted.
func (c *call) run(ctx context.Context, attempt int, work func(context.Context) (string, error)) (Result, error) {
	h := c.newHolder(ctx, attempt)
	c.runner.tasks.enter()
	defer c.runner.tasks.leave()
	h.lease.Start(h, c.asked, c.claim.Lease)

	var value string
	o := opFail // stays so through a panic or Goexit
	c.outcome = OutcomeFailed
	defer func() {
		if result := h.cutShort.Load(); o == opFail && result != nil && h.Err() != nil {
			o, value = opComplete, *result
		}
		h.settle(o, value)
	}()

	// A slow claim can use up the deadline or the lease. Work that starts then
	// would be cut short at best, and at worst would run beside a successor.
	if took := time.Since(c.asked); took >= h.deadline.Sub(c.asked) {
		o, c.outcome, c.attempt = opRelease, OutcomeExpired, 0
		return Result{}, context.DeadlineExceeded
	} else if took >= c.claim.Lease {
		o, c.outcome, c.attempt = opRelease, OutcomeUnavailable, 0
		return Result{}, errSlowClaim
	}
	value, err := work(h)
	if err == nil {
		o, c.outcome = opComplete, OutcomeCompleted
	} else if refuses(err) {
		o, c.outcome = opRelease, OutcomeRefused
	}
	return Result{Value: value}, err
}

func (c *call) runUnprotected(ctx context.Context, work func(context.Context) (string, error)) (Result, error) {
	if expired(ctx) {
		return c.answer(store.Record{}, context.DeadlineExceeded)
	}
	c.outcome = OutcomeUnprotected
	c.runner.tasks.enter()
	defer c.runner.tasks.leave()
	h := c.newHolder(ctx, 0)
	defer h.endWork()
	value, err := work(h)
	return Result{Value: value}, err
}

func (h *holder) endWork() {
	h.returned.Store(true)
	h.cancel(context.Canceled)
}

// IfCutShort implements work.Control.
func (h *holder) IfCutShort(result string) {
	if result == "" {
		h.cutShort.Store(nil)
	} else {
		h.cutShort.Store(&result)
	}
}

// Renew implements lease.Holder.
func (h *holder) Renew(context.Context) (bool, error) {
	if h.returned.Load() || time.Now().Before(h.overrun) {
		return h.runner.writeDetached(h.values, opRenew, h.claim, "")
	}
	if result := h.cutShort.Load(); result != nil {
		return h.runner.writeDetached(h.values, opComplete, h.claim, *result)
	}
	return false, errOverrun // the lease runs out, which leaves the work some time to stop
}

// Lost implements lease.Holder.
func (h *holder) Lost() {
	if !h.returned.Load() {
		h.cancel(ErrLeaseLost)
		h.report(KindLeaseLost, "idempotency: work lost its lease, and a duplicate may run it again")
	}
}

// settle gives the work's outcome to the store, in the background if it fails.
func (h *holder) settle(o op, value string) {
	h.endWork()
	r := h.runner
	if o != opComplete {
		value = ""
	}
	ctx, cancel := r.detach(h.values)
	defer cancel()
	saved, err := r.write(ctx, o, h.claim, value)
	if err != nil && ctx.Err() == nil { // as when a connection broke
		saved, err = r.write(ctx, o, h.claim, value)
	}
	if err == nil {
		h.settled(o, saved)
		return
	}
	h.settleLater(o, value)
}

func (h *holder) settleLater(o op, value string) {
	r, saved := h.runner, false
	r.tasks.retry(h.values, task{
		weight: taskWeight + len(value), share: maxTaskBytes, limit: r.cfg.MaxSave,
		try: func(ctx context.Context) bool {
			var err error
			saved, err = r.writeDetached(ctx, o, h.claim, value)
			return err == nil
		},
		done: func() { h.settled(o, saved) },
	})
}

func (h *holder) settled(o op, saved bool) {
	h.lease.Stop()
	if o == opComplete && !saved {
		h.report(KindResultLost, "idempotency: a result was not saved, so duplicates will not get it")
	}
}

func (h *holder) report(kind Kind, message string) {
	r := h.runner
	r.cfg.Logger.ErrorContext(h.values, message, "name", r.cfg.Name, "scoped_key", hex.EncodeToString(h.claim.Key[:]), "attempt", h.attempt)
	r.emit(h.values, Event{Kind: kind, Attempt: h.attempt})
}
