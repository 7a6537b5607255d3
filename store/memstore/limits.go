package memstore

import (
	"context"

	"github.com/weir/weir/internal/limittable"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

var _ store.Limiter = (*Store)(nil)

// LimitFeatures implements [store.Limiter]. A Store has every feature.
func (s *Store) LimitFeatures() store.LimitFeatures {
	return store.LimitFeatures{
		Algorithms:    []store.Algorithm{store.TokenBucket, store.FixedWindow, store.SlidingWindow, store.SlidingLog},
		SeveralLimits: true, Peek: true, Settle: true, Reset: true, KeepsTimeout: true,
	}
}

// Take implements [store.Limiter].
func (s *Store) Take(_ context.Context, req store.TakeRequest) (store.TakeResult, error) {
	index, st, now, err := limittable.Of(s).Take((*quota.Set)(req.Limits), req.Key, req.Cost, req.Peek)
	if err != nil {
		return store.TakeResult{}, err
	}
	return store.TakeResult{
		Allowed: st.Wait == 0, Limit: index, Remaining: max(st.Room, 0),
		RetryAfter: quota.Duration(st.Wait), ResetAfter: quota.Duration(st.Reset), UnixMicro: now,
	}, nil
}

// Settle implements [store.Limiter].
func (s *Store) Settle(_ context.Context, req store.SettleRequest) error {
	return limittable.Of(s).Settle((*quota.Set)(req.Limits), req.Key, req.UnixMicro, quota.Amount{Cost: req.Cost, Requests: req.Requests})
}

// Reset implements [store.Limiter].
func (s *Store) Reset(_ context.Context, req store.ResetRequest) error {
	limittable.Of(s).Reset(req.Name, req.Key)
	return nil
}

// LimitStats describes the rate-limit keys of a Store.
type LimitStats struct {
	// Keys is how many are held, those not yet swept included.
	Keys int
	// Dropped counts the keys that a full store forgot before their allowance was whole.
	Dropped int64

	_ [0]func()
}

// LimitStats returns the current figures.
func (s *Store) LimitStats() LimitStats {
	keys, dropped := limittable.Of(s).Stats()
	return LimitStats{Keys: int(keys), Dropped: dropped}
}
