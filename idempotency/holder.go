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
//	settling → over      the transaction committed, the store answered, or MaxSave passed
//
// The lease is renewed in both. Losing it cancels the work, but the outcome is
// still offered to the store, which alone knows whether another call took over.
// A holder is also the work's context.
type holder struct {
	workContext

	runner   *Runner
	claim    store.RecordClaim
	attempt  int
	unsure   bool      // an earlier run cannot be ruled out
	overrun  time.Time // MaxRun after the claim
	lease    lease.Lease
	returned atomic.Bool            // the work is over
	cutShort atomic.Pointer[string] // see IfCutShort

	tx     store.Transaction // nil unless the store offers one
	writes work.Writes

	payload, reserved int64 // what it holds of the runner's memory; the second is for its result
	hadTurn           bool  // it has waited for memory, and does not again
}

// newHolder reports false if there is no memory for the work. The holder then holds none.
func (c *call) newHolder(ctx context.Context, record store.Record) (*holder, bool) {
	r := c.runner
	h := &holder{runner: r, claim: c.claim, attempt: record.Attempts, overrun: c.asked.Add(r.cfg.MaxRun)}
	h.values, h.deadline, h.unsure = ctx, h.overrun, h.attempt != 1 || c.lostSince(record)
	if deadline, ok := reqstate.ServerDeadline(ctx); ok && deadline.Before(h.deadline) {
		h.deadline = deadline
	}
	expected := r.memory.expectation(c.claim.Scope).Load()
	if !r.memory.take(c.claim.Scope, c.size+expected) {
		if r.memoryLog.Due(time.Minute) {
			r.cfg.Logger.WarnContext(ctx, "idempotency: refusing new work until results are saved", "name", r.cfg.Name, "error", errNoMemory)
		}
		return h, false
	}
	h.payload, h.reserved = c.size, expected
	return h, true
}

func (h *holder) release() { h.runner.memory.add(h.claim.Scope, -h.payload-h.reserved) }

func (h *holder) Value(key any) any {
	if key == (work.Key{}) {
		return h
	}
	return h.workContext.Value(key)
}

// run runs the work under a claim that was granted.
func (c *call) run(ctx context.Context, record store.Record, work func(context.Context) (string, error)) (result Result, err error) {
	h, hasRoom := c.newHolder(ctx, record)
	c.runner.tasks.enter()
	defer c.runner.tasks.leave()
	h.lease.Start(h, c.asked, c.claim.Lease)

	o := opRelease
	defer func() {
		if commitErr := h.settle(o, result.Value); commitErr != nil {
			result, err, c.outcome = Result{}, commitErr, OutcomeFailed
		}
	}()

	// A slow claim can use up the deadline or the lease. Work that starts then
	// would be cut short at best, and at worst would run beside a successor.
	switch took := time.Since(c.asked); {
	case took >= h.deadline.Sub(c.asked):
		return c.answer(record, context.DeadlineExceeded)
	case took >= c.claim.Lease:
		return c.answer(record, errSlowClaim)
	case !hasRoom:
		return c.answer(record, errNoMemory)
	}
	ctx = h
	if c.runner.transactor != nil {
		ctx, h.tx = c.runner.transactor.OfferTransaction(h, c.claim)
	}
	o, c.outcome, c.attempt = opFail, OutcomeFailed, h.attempt // they stay so through a panic or Goexit
	if result.Value, err = work(ctx); err == nil {
		o, c.outcome = opComplete, OutcomeCompleted
	} else if refuses(err) {
		o, c.outcome = opRelease, OutcomeRefused
	}
	return result, err
}

func (c *call) runUnprotected(ctx context.Context, work func(context.Context) (string, error)) (Result, error) {
	if expired(ctx) {
		return c.answer(store.Record{}, context.DeadlineExceeded)
	}
	c.asked = time.Now()
	h, hasRoom := c.newHolder(ctx, store.Record{})
	if !hasRoom {
		return c.answer(store.Record{}, errNoMemory)
	}
	c.outcome = OutcomeUnprotected
	c.runner.tasks.enter()
	defer c.runner.tasks.leave()
	defer h.release()
	defer h.endWork()
	value, err := work(h)
	return Result{Value: value}, err
}

func (h *holder) endWork() {
	h.returned.Store(true)
	h.cancel(context.Canceled)
}

// Expose implements work.Control.
func (h *holder) Expose() bool { return h.tx == nil || h.tx.Forgo() }

// SetWrites implements work.Control.
func (h *holder) SetWrites(w work.Writes) { h.writes = w }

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

func (h *holder) report(kind Kind, message string) {
	r := h.runner
	r.cfg.Logger.ErrorContext(h.values, message, "name", r.cfg.Name, "scoped_key", hex.EncodeToString(h.claim.Key[:]), "attempt", h.attempt)
	r.emit(h.values, Event{Kind: kind, Attempt: h.attempt})
}
