package redisstore_test

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

// contend has 10 callers at once ask for each of 40 keys, and checks that each
// key gives out its 3 requests, its slot and its record, and no more.
func contend(t *testing.T, s *redisstore.Store) {
	t.Helper()
	const keys = 40
	limiter := quotaOn(t, s, "api", 3)
	var admitted, slots, records atomic.Int64
	var wg sync.WaitGroup
	for i := range 10 * keys {
		key := strconv.Itoa(i % keys)
		wg.Go(func() {
			if exactly(t, limiter, key, 1).Allowed {
				admitted.Add(1)
			}
			slot, slotErr := s.AcquireSlot(t.Context(), store.SlotRequest{Name: "api", Key: key, Holder: strconv.Itoa(i), Max: 1, Lease: 1 << 50})
			if slot.Held {
				slots.Add(1)
			}
			record, recordErr := s.ClaimRecord(t.Context(), namedClaim(key, byte(i/keys)))
			if record.Granted {
				records.Add(1)
			}
			if err := errors.Join(slotErr, recordErr); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if admitted.Load() != 3*keys || slots.Load() != keys || records.Load() != keys {
		t.Errorf("got %d requests, %d slots and %d records; want %d, %d and %d", admitted.Load(), slots.Load(), records.Load(), 3*keys, keys, keys)
	}
}

func TestAScriptHasSeveralKeysOnlyOnAServerThatHasShownItIsOne(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		servers          int
		proxied, several bool
	}{{3, false, false}, {2, false, false}, {1, true, false}, {1, false, true}} {
		var servers []*redistest.Server
		for range c.servers {
			servers = append(servers, redistest.Start(t))
		}
		proxy := redistest.NewShardingProxy(t, servers...)
		contend(t, openLimitStore(t, redistest.Client(t, proxy.Addr), redisstore.Config{Proxied: c.proxied}))
		if n := proxy.SeveralKeys.Load(); n > 0 != c.several {
			t.Errorf("%+v: %d scripts had several keys", c, n)
		}
	}
}

func TestAPlainClientOfAClusterIsToldToUseAClusterClient(t *testing.T) {
	t.Parallel()
	s, moved := recordStoreAt(t, redistest.StartCluster(t).Masters[0].Addr), 0
	set, _ := store.NewLimitSet("api", store.Limit{Count: 1, Period: 1e9})
	for i := range 10 {
		key := strconv.Itoa(i)
		_, takeErr := s.Take(t.Context(), store.TakeRequest{Limits: set, Key: key, Cost: 1})
		_, slotErr := s.AcquireSlot(t.Context(), store.SlotRequest{Name: "api", Key: key, Holder: "h", Max: 1, Lease: 1e9})
		_, claimErr := s.ClaimRecord(t.Context(), namedClaim(key, 1))
		for _, err := range []error{takeErr, slotErr, claimErr} {
			if err == nil {
				continue
			}
			if moved++; !strings.Contains(err.Error(), "redis.NewClusterClient") {
				t.Errorf("got %v, want it to name redis.NewClusterClient", err)
			}
		}
	}
	if moved == 0 {
		t.Error("no key was on another server")
	}
}
