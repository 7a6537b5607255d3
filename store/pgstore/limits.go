package pgstore

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/limitop"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

var (
	_ store.Limiter      = (*Store)(nil)
	_ store.MultiLimiter = (*Store)(nil)
	_ store.UsageReader  = (*Store)(nil)
	_ store.Blocker      = (*Store)(nil)
)

var bookCodec = codec[quota.Book]{
	parse: quota.ParseBook,
	save: func(b *quota.Book) ([]byte, int64, bool) {
		if !b.Changed {
			return nil, 0, false
		}
		return b.Append(make([]byte, 0, 64)), b.KeepUntil(), true
	},
}

func limitKey(name, key string) string { return keyOf('l', name, key) }

// LimitFeatures implements [store.Limiter].
func (s *Store) LimitFeatures() store.LimitFeatures {
	features := limitop.Features()
	features.DefaultTimeout = 200 * time.Millisecond
	return features
}

// Take implements [store.Limiter].
func (s *Store) Take(ctx context.Context, req store.TakeRequest) (store.TakeResult, error) {
	return ask(ctx, s, req.Timeout, []string{limitKey(req.Limits.Name(), req.Key)}, func(books []*quota.Book, now int64) store.TakeResult {
		return limitop.Take(books[0], now, req)
	})
}

// TakeAll implements [store.MultiLimiter].
func (s *Store) TakeAll(ctx context.Context, charges []store.Charge) ([]store.TakeResult, error) {
	if err := limitop.CheckCharges(charges, func(other store.Limiter) bool { return other == store.Limiter(s) }); err != nil {
		return nil, fmt.Errorf("pgstore: %w", err)
	}
	charges = slices.Clone(charges) // a call that is given up may still be sent
	keys := make([]string, len(charges))
	for i, c := range charges {
		keys[i] = limitKey(c.Limits.Name(), c.Key)
	}
	return ask(ctx, s, charges[0].Timeout, keys, func(books []*quota.Book, now int64) []store.TakeResult {
		return limitop.TakeAll(charges, func(i int) (*quota.Book, int64) { return books[i], now })
	})
}

// Usage implements [store.UsageReader].
func (s *Store) Usage(ctx context.Context, req store.UsageRequest) (store.UsageResult, error) {
	return ask(ctx, s, req.Timeout, []string{limitKey(req.Limits.Name(), req.Key)}, func(books []*quota.Book, now int64) store.UsageResult {
		return limitop.Usage(books[0], now, req)
	})
}

// Settle implements [store.Limiter].
func (s *Store) Settle(ctx context.Context, req store.SettleRequest) error {
	return s.charge(ctx, req.Timeout, stepOn(limitKey(req.Limits.Name(), req.Key), func(b *quota.Book, now int64) { limitop.Settle(b, now, req) }))
}

// Block implements [store.Blocker].
func (s *Store) Block(ctx context.Context, req store.BlockRequest) error {
	return s.charge(ctx, req.Timeout, stepOn(limitKey(req.Name, req.Key), func(b *quota.Book, now int64) { limitop.Block(b, now, req) }))
}

// Reset implements [store.Limiter].
func (s *Store) Reset(ctx context.Context, req store.ResetRequest) error {
	key := limitKey(req.Name, req.Key)
	s.fleet.Forgive(key)
	call := stepOn(key, func(b *quota.Book, _ int64) { *b = quota.Book{Changed: true} })
	call.overwrites = true
	return s.charge(ctx, req.Timeout, call)
}

// ask returns what step makes of the keys' books.
func ask[T any](ctx context.Context, s *Store, timeout time.Duration, keys []string, step func([]*quota.Book, int64) T) (T, error) {
	var answer, none T
	call := &counterCall[quota.Book]{keys: keys, step: func(books []*quota.Book, now int64) { answer = step(books, now) }}
	if err := s.charge(ctx, timeout, call); err != nil {
		return none, err
	}
	return answer, nil
}

func (s *Store) charge(ctx context.Context, timeout time.Duration, call *counterCall[quota.Book]) error {
	s.fleet.Wake()
	return s.limits.do(ctx, timeout, call)
}
