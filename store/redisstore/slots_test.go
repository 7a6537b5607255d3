package redisstore_test

import (
	"encoding/json"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
	"github.com/weir/weir/store/storetest"
)

func slotStore(t *testing.T, addr string) *redisstore.Store {
	t.Helper()
	s, err := redisstore.New(redistest.Client(t, addr), redisstore.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestSlotsConformOnMiniredis(t *testing.T) {
	storetest.Slots(t, func(t *testing.T) storetest.SlotsHarness {
		m, now := miniredis.RunT(t), time.Unix(1.8e9, 0)
		m.SetTime(now)
		return storetest.SlotsHarness{Store: slotStore(t, m.Addr()), Replica: slotStore(t, m.Addr()), Advance: func(d time.Duration) {
			now = now.Add(d)
			m.SetTime(now)
			m.FastForward(d)
		}}
	})
}

func TestSlotsConformOnRedis(t *testing.T) {
	server := redistest.Start(t)
	storetest.Slots(t, func(t *testing.T) storetest.SlotsHarness {
		return storetest.SlotsHarness{Store: slotStore(t, server.Addr), Replica: slotStore(t, server.Addr)}
	})
}

func TestSlotFormatMatchesItsGoldenFile(t *testing.T) {
	var golden struct {
		Name, Key string
		RedisKey  string `json:"redis_key"`
		NowMS     int64  `json:"now_ms"`
		TTLMS     int64  `json:"ttl_ms"`
		Members   []redis.Z
	}
	text, err := os.ReadFile("../../testdata/slots-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(text, &golden); err != nil {
		t.Fatal(err)
	}
	m := miniredis.RunT(t)
	m.SetTime(time.UnixMilli(golden.NowMS))
	s, client := slotStore(t, m.Addr()), redistest.Client(t, m.Addr())

	// The first member stands for a slot that an older release wrote.
	client.ZAdd(t.Context(), golden.RedisKey, golden.Members[0])
	ttl := time.Duration(golden.TTLMS) * time.Millisecond
	got, err := s.AcquireSlot(t.Context(), store.SlotRequest{Name: golden.Name, Key: golden.Key, Holder: golden.Members[1].Member.(string), Max: 2, Lease: ttl})
	if err != nil || !got.Held || got.InFlight != 2 {
		t.Fatalf("AcquireSlot = %+v, %v with the keys %q; want the second of two slots in %q", got, err, m.Keys(), golden.RedisKey)
	}
	if members := client.ZRangeWithScores(t.Context(), golden.RedisKey, 0, -1).Val(); !slices.Equal(members, golden.Members) || m.TTL(golden.RedisKey) != ttl {
		t.Errorf("stored %v for %v, want %v for %v", members, m.TTL(golden.RedisKey), golden.Members, ttl)
	}
}

func TestSlotsAreRenewedAndReleasedWhileRedisIsOutOfMemory(t *testing.T) {
	server := redistest.Start(t)
	s, req := slotStore(t, server.Addr), store.SlotRequest{Holder: "a", Max: 1, Lease: time.Hour}
	if _, err := s.AcquireSlot(t.Context(), req); err != nil {
		t.Fatal(err)
	}
	if err := server.Client(t).ConfigSet(t.Context(), "maxmemory", "1").Err(); err != nil {
		t.Fatal(err)
	}
	if got, err := s.RenewSlot(t.Context(), req); err != nil || !got.Held {
		t.Errorf("RenewSlot = %+v, %v; want it held", got, err)
	}
	if got, err := s.ReleaseSlot(t.Context(), req); err != nil || got.InFlight != 0 {
		t.Errorf("ReleaseSlot = %+v, %v; want none in flight", got, err)
	}
}
