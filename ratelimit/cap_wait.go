package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// A slot freed on another replica is found by asking again, after a pause that
// doubles between these.
const (
	firstSlotPause = 10 * time.Millisecond
	lastSlotPause  = 100 * time.Millisecond
)

var errCapUnavailable = errors.New("ratelimit: no slot can be had: the store is failing, or the Cap has been shut down")

// A capLine is what the callers that wait for one key share.
type capLine struct {
	freed chan struct{} // holds a token if this replica has released a slot since the last try
}

func (l *capLine) wake() {
	select {
	case l.freed <- struct{}{}:
	default:
	}
}

// Wait blocks until it has one of key's slots, or ctx ends: the context is what
// bounds the wait. On one replica, callers with the same key pass in order of
// arrival; Acquire does not queue behind them.
//
// The error is nil only with a slot. [ErrQueueFull], and context.DeadlineExceeded
// after a wait, come beside a refusal. So does an error at once where waiting cannot
// help: [ErrCostTooHigh] for a cap of 0, and another if the Slot is Unavailable.
// The other errors are Acquire's.
func (c *Cap) Wait(ctx context.Context, key string) (Slot, error) {
	r := slotRequest{cap: c, key: key}
	err := r.prepare(ctx)
	if err == nil {
		err = r.wait(ctx)
	}
	if errors.Is(err, context.Canceled) {
		r.slot = Slot{}
	}
	slot, err := r.finish(ctx, err)
	switch {
	case err != nil || slot.Allowed:
		return slot, err
	case slot.unavailable:
		return slot, errCapUnavailable
	}
	return slot, fmt.Errorf("%w: the cap is 0", ErrCostTooHigh)
}

func (r *slotRequest) decided() bool {
	return r.slot.Allowed || r.slot.unavailable || r.slot.RetryAfter == 0
}

func (r *slotRequest) wait(ctx context.Context) error {
	c, start, queue := r.cap, time.Now(), false
	c.lines.Visit(r.key, func(*capLine) { queue = true })
	if queue && r.max > 0 {
		r.slot = Slot{Max: r.max, RetryAfter: capRetryAfter}
	} else if r.try(ctx); r.decided() {
		return nil
	}

	var freed <-chan struct{}
	place, err := c.lines.Join(r.key, func(l *capLine) {
		if l.freed == nil {
			l.freed = make(chan struct{}, 1)
		}
		freed = l.freed
	})
	if err != nil {
		return ErrQueueFull
	}
	defer place.Leave(nil)
	defer func() { r.waited = time.Since(start) }()
	if err := place.Turn(ctx); err != nil {
		return err
	}
	// The first try also finds a slot that was freed before there was a line to wake.
	for pause := firstSlotPause; ctx.Err() == nil; pause = min(2*pause, lastSlotPause) {
		if r.call.made {
			c.emit(ctx, CapEvent{Outcome: OutcomeDelayed, Max: r.max, Degraded: r.slot.Degraded, Waited: time.Since(start)}, r.call)
		}
		if r.try(ctx); r.decided() {
			return nil
		}
		var again <-chan time.Time
		if c.store != nil {
			again = time.After(pause/2 + rand.N(pause/2))
		}
		select {
		case <-freed:
		case <-again:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
