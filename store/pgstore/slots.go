package pgstore

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/weir/weir/store"
)

var _ store.Slots = (*Store)(nil)

// AcquireSlot implements [store.Slots].
func (s *Store) AcquireSlot(ctx context.Context, req store.SlotRequest) (store.SlotResult, error) {
	return s.slot(ctx, req, func(held bool, inFlight int) bool { return held || inFlight < req.Max })
}

// RenewSlot implements [store.Slots].
func (s *Store) RenewSlot(ctx context.Context, req store.SlotRequest) (store.SlotResult, error) {
	return s.slot(ctx, req, func(held bool, _ int) bool { return held })
}

// ReleaseSlot implements [store.Slots].
func (s *Store) ReleaseSlot(ctx context.Context, req store.SlotRequest) (store.SlotResult, error) {
	return s.slot(ctx, req, func(bool, int) bool { return false })
}

// slot gives req's slot a whole lease if holds says so, and otherwise frees it.
func (s *Store) slot(ctx context.Context, req store.SlotRequest, holds func(held bool, inFlight int) bool) (store.SlotResult, error) {
	s.fleet.Wake()
	var result store.SlotResult
	holder := holderOf(req.Holder)
	err := s.slots.do(ctx, req.Timeout, stepOn(keyOf('s', req.Name, req.Key), func(set *slotSet, now int64) {
		set.expire(now)
		_, held := set.ends[holder]
		if result.Held = holds(held, len(set.ends)); result.Held {
			set.hold(holder, now+req.Lease.Microseconds())
		} else if held {
			set.free(holder)
		}
		result.InFlight = len(set.ends)
	}))
	if err != nil {
		return store.SlotResult{}, err
	}
	return result, nil
}

// A slotSet is the slots of one key. It is stored as 16 bytes for each, in order:
// a digest of the holder, and the Unix microsecond at which its lease ends.
type slotSet struct {
	ends    map[uint64]int64
	expired int64 // when those whose lease had ended were last removed
	changed bool
}

const slotBytes = 16

func holderOf(holder string) uint64 {
	sum := sha256.Sum256([]byte(holder))
	return binary.BigEndian.Uint64(sum[:])
}

func (s *slotSet) expire(now int64) {
	if s.expired != now {
		s.expired = now
		maps.DeleteFunc(s.ends, func(_ uint64, ends int64) bool { return ends <= now })
	}
}

func (s *slotSet) hold(holder uint64, ends int64) { s.ends[holder], s.changed = ends, true }

func (s *slotSet) free(holder uint64) {
	delete(s.ends, holder)
	s.changed = true
}

var slotCodec = codec[slotSet]{
	parse: func(stored []byte) (slotSet, error) {
		s := slotSet{ends: make(map[uint64]int64, len(stored)/slotBytes)}
		if len(stored)%slotBytes != 0 {
			return s, store.ErrUnreadable
		}
		for slot := range slices.Chunk(stored, slotBytes) {
			s.ends[binary.BigEndian.Uint64(slot)] = int64(binary.BigEndian.Uint64(slot[8:]))
		}
		return s, nil
	},
	save: func(s *slotSet) (stored []byte, until int64, changed bool) {
		stored = make([]byte, 0, len(s.ends)*slotBytes)
		for _, holder := range slices.Sorted(maps.Keys(s.ends)) {
			stored = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(stored, holder), uint64(s.ends[holder]))
			until = max(until, s.ends[holder])
		}
		return stored, until, s.changed
	},
}
