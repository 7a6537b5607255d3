package redisstore

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/limitop"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

var (
	_ store.MultiLimiter = (*Store)(nil)
	_ store.UsageReader  = (*Store)(nil)
	_ store.Blocker      = (*Store)(nil)
)

// TakeAll implements [store.MultiLimiter], for the keys of Stores that have one
// client, whose server has shown that it is a single one. It spends no credit.
func (s *Store) TakeAll(ctx context.Context, charges []store.Charge) ([]store.TakeResult, error) {
	if err := limitop.CheckCharges(charges, s.sharesClient); err != nil {
		return nil, err
	}
	if c := charges[0]; len(charges) == 1 {
		res, err := c.Store.Take(ctx, c.TakeRequest)
		return []store.TakeResult{res}, err
	}
	if single, err := s.single(ctx, charges[0].Timeout); err != nil {
		return nil, fmt.Errorf("%w: %w", err, store.ErrNotApplied)
	} else if !single {
		return nil, store.ErrApart
	}

	results := make([]store.TakeResult, len(charges))
	if err := s.takeAll(ctx, charges, results); err != nil {
		return nil, err
	}
	for i, c := range charges {
		if results[i].RetryAfter > 0 && c.Store.(*Store).limits.lender.recall(ctx, (*quota.Set)(c.Limits).Space(), c.Key, charges[0].Timeout) {
			if err := s.takeAll(ctx, charges, results); err != nil {
				return nil, err
			}
		}
	}
	return results, nil
}

func (s *Store) sharesClient(other store.Limiter) bool {
	o, ok := other.(*Store)
	client, plain := s.client.(*redis.Client)
	return o == s || ok && plain && o.client == redis.UniversalClient(client) && !o.closed.Load()
}

// takeAll makes one step. It keeps the shares that results has from an earlier one.
func (s *Store) takeAll(ctx context.Context, charges []store.Charge, results []store.TakeResult) error {
	j := &job{all: make([]group, 0, len(charges))}
	for i, c := range charges {
		set := (*quota.Set)(c.Limits)
		key := c.Store.(*Store).limitKey(set.Name(), c.Key)
		if slices.ContainsFunc(j.all, func(g group) bool { return g.key == key }) { // two Stores with one prefix
			return store.ErrApart
		}
		j.all = append(j.all, group{key: key, step: allStep(set, c.Cost, len(charges)-1-i)})
	}
	j.key, j.Weight = j.all[0].key, len(charges)*(maxBatchBytes/maxBatch) // so that a batch has about maxBatch keys
	if err := s.doLimitJob(ctx, j, charges[0].Timeout); err != nil {
		return err
	}
	for i, c := range charges {
		res := limitop.Result((*quota.Set)(c.Limits), j.all[i].standings, j.all[i].now)
		res.Allowed, res.Passed = j.all[i].admitted() > 0, res.Passed|results[i].Passed
		results[i] = res
	}
	return nil
}

// Usage implements [store.UsageReader]. With LocalFirst, it first returns this
// replica's credit. What other replicas hold counts as used until they return it,
// within 250 ms.
func (s *Store) Usage(ctx context.Context, req store.UsageRequest) (store.UsageResult, error) {
	set := (*quota.Set)(req.Limits)
	s.limits.lender.recall(ctx, set.Space(), req.Key, req.Timeout)
	j := &job{key: s.limitKey(set.Name(), req.Key), step: step{kind: kindUsage, set: set}}
	if err := s.doLimitJob(ctx, j, req.Timeout); err != nil {
		return store.UsageResult{}, err
	}
	return limitop.UsageResult(set, j.standings, j.now, j.head[0], j.head[1]), nil
}

// Block implements [store.Blocker]. If replicas hold credit for the key, it returns
// once that has ended, up to 250 ms after Redis's answer. When it lifts a lock,
// other replicas may go on refusing the key for 100 ms.
func (s *Store) Block(ctx context.Context, req store.BlockRequest) error {
	defer s.limits.busy.forget(quota.Space(req.Name), req.Key)
	length := min(max(quota.Micros(req.For), 0), quota.MaxPeriod)
	j := &job{key: s.limitKey(req.Name, req.Key), step: step{kind: kindBlock, x: length}}
	if err := s.doLimitJob(ctx, j, req.Timeout); err != nil || j.head[0] == 0 {
		return err
	}
	select {
	case <-time.After(quota.Duration(min(j.head[0], quota.MaxLeaseLength))):
	case <-ctx.Done(): // the block stands all the same
	}
	return nil
}
