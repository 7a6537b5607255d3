package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// A slot freed on another replica, or a higher cap, is found by asking again,
// after a pause that doubles between these.
const (
	firstSlotPause = 10 * time.Millisecond
	lastSlotPause  = 100 * time.Millisecond
)

var errCapUnavailable = errors.New("ratelimit: no slot can be had: the store is failing, or the Cap has been shut down")

// Wait blocks until it has one of key's slots, or ctx ends: the context is what
// bounds the wait. On one replica, callers with the same key pass in order of
// arrival; Acquire does not queue behind them. A slot freed on this replica wakes
// the next at once, and one freed elsewhere is found within 100 ms.
//
// The error is nil only with a slot. [ErrQueueFull], and context.DeadlineExceeded
// after a wait, come beside a refusal. So does an error at once where waiting cannot
// help: [ErrCostTooHigh] for a cap of 0, and another after Shutdown or under OutageRefuse.
// The other errors are Acquire's.
func (c *Cap) Wait(ctx context.Context, key string) (Slot, error) {
	a := (&SlotRequest{Cap: c, Key: key}).begin(ctx)
	slot, err := a.finish(a.wait(ctx))
	switch {
	case err != nil || slot.Allowed:
		return slot, err
	case slot.unavailable:
		return slot, errCapUnavailable
	}
	return slot, fmt.Errorf("%w: the cap is 0", ErrCostTooHigh)
}

// decided reports whether to stop waiting. A store that is only busy is waited for.
func (a *acquisition) decided() bool {
	return a.slot.RetryAfter == 0 || a.slot.unavailable && (a.degraded || a.Cap.closed.Load())
}

func (a *acquisition) wait(ctx context.Context) (err error) {
	c, start, queue := a.Cap, time.Now(), false
	c.lines.Visit(a.Key, func(*struct{}) { queue = true })
	if queue && a.findMax(ctx) == nil && a.max > 0 && a.max != Uncapped {
		a.slot = Slot{Max: a.max, RetryAfter: capRetryAfter}
	} else if err = a.try(ctx); err != nil || a.decided() {
		return err
	}

	place, err := c.lines.Join(a.Key, nil)
	if err != nil {
		return ErrQueueFull
	}
	defer place.Leave(nil)
	// The first try also finds a slot that was freed before there was a line to nudge.
	err = place.Turn(ctx)
	for pause := firstSlotPause; err == nil; pause = min(2*pause, lastSlotPause) {
		if a.call.made {
			a.emit(CapEvent{Outcome: OutcomeDelayed, Waited: time.Since(start)}, a.call)
			a.call = storeCall{}
		}
		if err = a.try(ctx); err != nil || a.decided() {
			break
		}
		err = place.Sleep(ctx, pause/2+rand.N(pause/2))
	}
	if a.waited = time.Since(start); errors.Is(err, context.Canceled) {
		a.slot = Slot{}
	}
	return err
}
