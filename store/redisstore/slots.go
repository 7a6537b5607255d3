package redisstore

import (
	"context"
	_ "embed"
	"fmt"
	"time"

	"github.com/weir/weir/internal/batch"
	"github.com/weir/weir/store"
)

var _ store.Slots = (*Store)(nil)

//go:embed slots.lua
var slotsSource string

var slotsScript = newScript(slotsSource)

// AcquireSlot implements [store.Slots].
func (s *Store) AcquireSlot(ctx context.Context, req store.SlotRequest) (store.SlotResult, error) {
	return s.slotStep(ctx, "acquire", req)
}

// RenewSlot implements [store.Slots].
func (s *Store) RenewSlot(ctx context.Context, req store.SlotRequest) (store.SlotResult, error) {
	return s.slotStep(ctx, "renew", req)
}

// ReleaseSlot implements [store.Slots].
func (s *Store) ReleaseSlot(ctx context.Context, req store.SlotRequest) (store.SlotResult, error) {
	return s.slotStep(ctx, "release", req)
}

func (s *Store) slotStep(ctx context.Context, step string, req store.SlotRequest) (store.SlotResult, error) {
	o := &op{key: s.key("s", req.Name, req.Key), args: []any{step, req.Holder, req.Max, millis(req.Lease)}}
	if err := do(ctx, s, s.shards.of(o.key).slots, o, req.Timeout); err != nil {
		return store.SlotResult{}, err
	}
	n, ok := o.reply.(int64)
	if !ok || n < 0 {
		return store.SlotResult{}, fmt.Errorf("redisstore: %s: %w: %w", o.key, store.ErrUnreadable, store.ErrNotApplied)
	}
	return store.SlotResult{Held: n%2 == 1, InFlight: int(n / 2)}, nil
}

func (sh *shard) sendSlotOps(ops []*op) batch.Trip {
	calls, answered := sh.trip(len(ops) > 1, func(together bool) []scriptCall { return opCalls(slotsScript, ops, together) })
	answerOps(ops, calls)
	return batch.Trip{Answered: answered}
}

// millis rounds up, so that Redis never ends a lease before its holder does.
func millis(d time.Duration) int64 { return d.Milliseconds() + int64(min(d%time.Millisecond, 1)) }
