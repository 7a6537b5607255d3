package idempotency

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/work"
	"github.com/weir/weir/store"
)

// settle gives the work's outcome to the store, in the background if that fails.
// It returns an error only if the result must reach nobody.
func (h *holder) settle(o op, value string) (err error) {
	if result := h.cutShort.Load(); o == opFail && result != nil && h.Err() != nil {
		o, value = opComplete, *result
	}
	h.endWork()
	if o == opComplete {
		expected := h.runner.memory.expectation(h.claim.Scope)
		expected.Store((expected.Load() + int64(len(value)) + 1) / 2)
	}
	if !h.Expose() {
		var committed bool
		if committed, err = h.endTransaction(o, value); committed {
			h.settled(o, true)
			return nil
		} else if err != nil {
			o = opFail
		}
	}
	if o != opComplete {
		value = ""
	}
	h.reserve(int64(len(value)))
	if saved, saveErr := h.save(o, value, 2); saveErr == nil {
		h.settled(o, saved)
	} else {
		h.settleLater(o, value)
	}
	return err
}

// endTransaction commits or rolls back the transaction that the work began. With
// no commit and no error, the record is settled as if there had been none.
func (h *holder) endTransaction(o op, value string) (committed bool, err error) {
	r, ctx := h.runner, context.WithoutCancel(h.values)
	switch {
	case o != opComplete, h.writes == work.WritesUndone:
		h.tx.Rollback(ctx)
		return false, nil
	case errors.Is(context.Cause(h), ErrLeaseLost):
		h.tx.Rollback(ctx)
		return false, fmt.Errorf("%w: %w", ErrNotCommitted, ErrLeaseLost)
	}
	began := r.began()
	err = h.tx.Commit(ctx, value)
	if errors.Is(err, store.ErrAborted) && h.writes != work.WritesNeeded {
		return false, nil
	}
	r.emitCall(ctx, "commit", began, err) // a constraint that fails is no outage
	if err == nil {
		return true, nil
	}
	if r.commitLog.Due(time.Second) {
		r.cfg.Logger.ErrorContext(ctx, "idempotency: the work's transaction did not commit", "name", r.cfg.Name, "error", err)
	}
	return false, fmt.Errorf("%w: %w", ErrNotCommitted, err)
}

// save makes up to tries calls within one Timeout. A second one gets past a
// connection that broke.
func (h *holder) save(o op, value string, tries int) (saved bool, err error) {
	r := h.runner
	if len(value) > largeResult {
		done, err := r.send(len(value))
		if err != nil {
			return false, err
		}
		defer done()
	}
	ctx, cancel := r.detach(h.values)
	defer cancel()
	for range tries {
		if saved, err = r.write(ctx, o, h.claim, value); err == nil || ctx.Err() != nil {
			break
		}
	}
	return saved, err
}

func (h *holder) settleLater(o op, value string) {
	h.reserve(int64(len(value)) + taskWeight)
	saved := false
	h.runner.tasks.retry(h.runner.cfg.MaxSave, func() bool {
		var err error
		saved, err = h.save(o, value, 1)
		return err == nil
	}, func() { h.settled(o, saved) })
}

func (h *holder) settled(o op, saved bool) {
	h.lease.Stop()
	h.release()
	if o == opComplete && !saved {
		h.report(KindResultLost, "idempotency: a result was not saved, so duplicates will not get it")
	}
}
