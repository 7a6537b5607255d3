package memstore_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/storetest"
)

func TestSlotsConform(t *testing.T) {
	storetest.Slots(t, func(*testing.T) storetest.SlotsHarness {
		now := time.Unix(1e9, 0)
		return storetest.SlotsHarness{
			Store:   memstore.New(memstore.Config{Now: func() time.Time { return now }}),
			Advance: func(d time.Duration) { now = now.Add(d) },
		}
	})
}

func TestFullSlotTableRefusesNewKeysAndDropsNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New(memstore.Config{MaxKeys: 2})
		acquire := func(key, holder string) error {
			_, err := s.AcquireSlot(t.Context(), store.SlotRequest{Key: key, Holder: holder, Max: 2, Lease: time.Second})
			return err
		}
		if err := errors.Join(acquire("a", "1"), acquire("b", "1"), acquire("a", "2")); err != nil {
			t.Fatal(err)
		}
		if err := acquire("c", "1"); !errors.Is(err, store.ErrNotApplied) {
			t.Errorf("a third key got %v, want ErrNotApplied", err)
		}
		if got := s.SlotStats(); got.Keys != 2 || got.Slots != 3 {
			t.Errorf("stats = %+v, want 2 keys and 3 slots", got)
		}
		time.Sleep(time.Second)
		if err, got := acquire("c", "1"), s.SlotStats(); err != nil || got.Keys != 1 || got.Slots != 1 {
			t.Errorf("after the leases: %v and %+v, want room and one slot", err, got)
		}
	})
}
