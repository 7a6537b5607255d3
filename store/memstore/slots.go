package memstore

import (
	"container/heap"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"sync"
	"time"

	"github.com/weir/weir/store"
)

var _ store.Slots = (*Store)(nil)

// SlotStats describes the slots of concurrency caps.
type SlotStats struct {
	// Keys counts the keys with a slot held.
	Keys int
	// Slots counts the slots held.
	Slots int

	_ [0]func()
}

// SlotStats returns the current figures.
func (s *Store) SlotStats() SlotStats {
	t := s.slots
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expire()
	return SlotStats{Keys: len(t.counts), Slots: len(t.held)}
}

// AcquireSlot implements [store.Slots]. No slot is dropped to make room: with
// MaxKeys keys in flight, a call for another key fails.
func (s *Store) AcquireSlot(_ context.Context, req store.SlotRequest) (store.SlotResult, error) {
	t, id := s.slots, newSlotID(req)
	t.mu.Lock()
	defer t.mu.Unlock()
	ends := t.expire().Add(req.Lease)
	if t.renew(id, ends) || t.counts[id.key] >= req.Max {
		return t.result(id), nil
	}
	if t.counts[id.key] == 0 && len(t.counts) >= t.maxKeys {
		return store.SlotResult{}, fmt.Errorf("memstore: %d keys have requests in flight; raise Config.MaxKeys: %w", t.maxKeys, store.ErrNotApplied)
	}
	slot := &heldSlot{id: id, ends: ends}
	t.held[id] = slot
	t.counts[id.key]++
	heap.Push(&t.byEnd, slot)
	return t.result(id), nil
}

// RenewSlot implements [store.Slots].
func (s *Store) RenewSlot(_ context.Context, req store.SlotRequest) (store.SlotResult, error) {
	t, id := s.slots, newSlotID(req)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.renew(id, t.expire().Add(req.Lease))
	return t.result(id), nil
}

// ReleaseSlot implements [store.Slots].
func (s *Store) ReleaseSlot(_ context.Context, req store.SlotRequest) (store.SlotResult, error) {
	t, id := s.slots, newSlotID(req)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expire()
	if slot := t.held[id]; slot != nil {
		t.free(slot)
	}
	return t.result(id), nil
}

type slotTable struct {
	maxKeys int
	now     func() time.Time

	mu     sync.Mutex
	counts map[slotKey]int
	held   map[slotID]*heldSlot
	byEnd  slotHeap
}

// A slotKey is a digest, so that a long key takes no more room than a short one.
type slotKey [sha256.Size]byte

type slotID struct {
	key    slotKey
	holder string
}

type heldSlot struct {
	id    slotID
	ends  time.Time
	index int // in byEnd
}

func newSlotTable(cfg Config) *slotTable {
	t := &slotTable{maxKeys: cfg.MaxKeys, now: cfg.Now, counts: map[slotKey]int{}, held: map[slotID]*heldSlot{}}
	if t.now == nil {
		t.now = time.Now
	}
	return t
}

func newSlotID(req store.SlotRequest) slotID {
	text := binary.AppendUvarint(make([]byte, 0, 128), uint64(len(req.Name)))
	return slotID{sha256.Sum256(append(append(text, req.Name...), req.Key...)), req.Holder}
}

// expire frees the slots whose lease has passed, and returns the time.
func (t *slotTable) expire() time.Time {
	now := t.now()
	for len(t.byEnd) > 0 && !t.byEnd[0].ends.After(now) {
		t.free(t.byEnd[0])
	}
	return now
}

func (t *slotTable) renew(id slotID, ends time.Time) bool {
	slot := t.held[id]
	if slot != nil {
		slot.ends = ends
		heap.Fix(&t.byEnd, slot.index)
	}
	return slot != nil
}

func (t *slotTable) free(slot *heldSlot) {
	heap.Remove(&t.byEnd, slot.index)
	delete(t.held, slot.id)
	if t.counts[slot.id.key]--; t.counts[slot.id.key] == 0 {
		delete(t.counts, slot.id.key)
	}
}

func (t *slotTable) result(id slotID) store.SlotResult {
	return store.SlotResult{Held: t.held[id] != nil, InFlight: t.counts[id.key]}
}

// slotHeap implements heap.Interface, with the lease that ends first on top.
type slotHeap []*heldSlot

func (h slotHeap) Len() int           { return len(h) }
func (h slotHeap) Less(i, j int) bool { return h[i].ends.Before(h[j].ends) }

func (h slotHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *slotHeap) Push(slot any) {
	slot.(*heldSlot).index = len(*h)
	*h = append(*h, slot.(*heldSlot))
}

func (h *slotHeap) Pop() any {
	last := len(*h) - 1
	slot := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return slot
}
