package memstore

import (
	"context"

	"github.com/weir/weir/internal/limitop"
	"github.com/weir/weir/internal/limittable"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

var (
	_ store.Limiter      = (*Store)(nil)
	_ store.MultiLimiter = (*Store)(nil)
	_ store.UsageReader  = (*Store)(nil)
	_ store.Blocker      = (*Store)(nil)
)

// LimitFeatures implements [store.Limiter]. A Store has every feature.
func (s *Store) LimitFeatures() store.LimitFeatures {
	features := limitop.Features()
	features.InProcess = true
	return features
}

// Take implements [store.Limiter].
func (s *Store) Take(_ context.Context, req store.TakeRequest) (res store.TakeResult, err error) {
	err = s.limits.Take(&res, (*quota.Set)(req.Limits), req.Key, req.Cost, req.Peek)
	return res, err
}

// TakeAll implements [store.MultiLimiter]. The keys may be in any Stores of this package.
func (s *Store) TakeAll(_ context.Context, charges []store.Charge) ([]store.TakeResult, error) {
	if err := limitop.CheckCharges(charges, func(other store.Limiter) bool { _, ok := other.(*Store); return ok }); err != nil {
		return nil, err
	}
	return limittable.TakeAll(charges, func(holder store.Limiter) *limittable.Table { return holder.(*Store).limits })
}

// Settle implements [store.Limiter].
func (s *Store) Settle(_ context.Context, req store.SettleRequest) error {
	return s.limits.Update((*quota.Set)(req.Limits).Space(), req.Key, func(b *quota.Book, now int64) { limitop.Settle(b, now, req) })
}

// Usage implements [store.UsageReader].
func (s *Store) Usage(_ context.Context, req store.UsageRequest) (res store.UsageResult, err error) {
	err = s.limits.Update((*quota.Set)(req.Limits).Space(), req.Key, func(b *quota.Book, now int64) { res = limitop.Usage(b, now, req) })
	return res, err
}

// Block implements [store.Blocker].
func (s *Store) Block(_ context.Context, req store.BlockRequest) error {
	return s.limits.Update(quota.Space(req.Name), req.Key, func(b *quota.Book, now int64) { limitop.Block(b, now, req) })
}

// Reset implements [store.Limiter].
func (s *Store) Reset(_ context.Context, req store.ResetRequest) error {
	s.limits.Reset(req.Name, req.Key)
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
	keys, dropped := s.limits.Stats()
	return LimitStats{Keys: int(keys), Dropped: dropped}
}
