package storetest_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/store"
	"github.com/weir/weir/store/storetest"
)

// counterStore is a back end with nothing but a counter for each window.
type counterStore struct {
	mu     sync.Mutex
	now    time.Time
	counts map[counterKey]int64
}

type counterKey struct {
	name, key string
	limit     store.Limit
	window    int64
}

func (*counterStore) LimitFeatures() store.LimitFeatures {
	return store.LimitFeatures{Algorithms: []store.Algorithm{store.FixedWindow}}
}

func (s *counterStore) Take(_ context.Context, req store.TakeRequest) (store.TakeResult, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	limit, now, cost := req.Limits.At(0), s.now.UnixMicro(), req.Cost
	if limit.PerRequest {
		cost = 1
	}
	period := limit.Period.Microseconds()
	key := counterKey{req.Limits.Name(), req.Key, limit, now / period}
	for k := range s.counts { // a later window, if the clock has stepped back
		if k.name == key.name && k.key == key.key && k.limit == limit {
			key.window = max(key.window, k.window)
		}
	}
	res := store.TakeResult{UnixMicro: now, ResetAfter: time.Duration((key.window+1)*period-now) * time.Microsecond}
	if res.Allowed = s.counts[key]+cost <= limit.Count; res.Allowed {
		s.counts[key] += cost
	} else {
		res.RetryAfter = res.ResetAfter
	}
	res.Remaining = limit.Count - s.counts[key]
	return res, nil
}

func (*counterStore) Settle(context.Context, store.SettleRequest) error { return errors.ErrUnsupported }
func (*counterStore) Reset(context.Context, store.ResetRequest) error   { return errors.ErrUnsupported }

func TestABackEndWithOnlyACounterConforms(t *testing.T) {
	storetest.Limiter(t, func(*testing.T) storetest.LimiterHarness {
		s := &counterStore{now: time.Unix(1.8e9, 0), counts: map[counterKey]int64{}}
		return storetest.LimiterHarness{Store: s, Advance: func(d time.Duration) { s.now = s.now.Add(d) }}
	})
}
