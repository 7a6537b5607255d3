package redisstore

import (
	"context"
	_ "embed"
	"fmt"
	"time"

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
	millis := int64(max(req.Lease-1, 0)/time.Millisecond) + 1
	reply, err := s.calls.run(ctx, slotsScript, s.key("s", req.Name, req.Key), step, req.Holder, req.Max, millis).Int64Slice()
	if err != nil {
		return store.SlotResult{}, err
	}
	if len(reply) != 2 {
		return store.SlotResult{}, fmt.Errorf("redisstore: the slot script gave %d values, want 2", len(reply))
	}
	return store.SlotResult{Held: reply[0] == 1, InFlight: int(reply[1])}, nil
}
