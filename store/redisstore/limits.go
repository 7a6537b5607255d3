package redisstore

import (
	"context"
	"time"

	"github.com/weir/weir/internal/limitop"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/store"
)

var (
	_ store.Limiter = (*Store)(nil)
	_ store.Sharded = (*Store)(nil)
)

// limitState is all that a Store keeps in this process for rate limits.
type limitState struct {
	script *script
	busy   *busyKeys
	lender *lender // nil without LocalFirst
}

func newLimitState(s *Store, cfg Config) *limitState {
	l := &limitState{script: newLimitScript(clockLua), busy: newBusyKeys()}
	if cfg.LocalFirst {
		l.lender = &lender{shards: s.shards, busy: l.busy, replica: s.replica}
	}
	return l
}

func (l *limitState) close(ctx context.Context) error {
	if l.lender == nil {
		return nil
	}
	return l.lender.close(ctx)
}

// LimitFeatures implements [store.Limiter]. A Store has every feature.
func (s *Store) LimitFeatures() store.LimitFeatures {
	features := limitop.Features()
	features.DefaultTimeout = 200 * time.Millisecond
	return features
}

// Take implements [store.Limiter].
func (s *Store) Take(ctx context.Context, req store.TakeRequest) (res store.TakeResult, err error) {
	set := (*quota.Set)(req.Limits)
	slot, hash := s.limits.busy.slot(set.Space(), req.Key)
	now := s.limits.busy.now()

	slot.mu.Lock()
	known := s.limits.lender != nil && s.limits.lender.spend(&res, slot, hash, set, now, req.Cost, req.Peek) ||
		slot.refusal.recall(&res, hash, set, req.Cost, now)
	if !known && (slot.keyFor != hash || slot.key == "") {
		slot.key, slot.keyFor = s.limitKey(set.Name(), req.Key), hash
	}
	key := slot.key
	slot.mu.Unlock()
	if known {
		return res, nil
	}
	return s.takeExactly(ctx, req, key, slot, hash, now)
}

// takeExactly asks Redis, and learns from the answer.
func (s *Store) takeExactly(ctx context.Context, req store.TakeRequest, key string, slot *busySlot, hash uint64, sent int64) (store.TakeResult, error) {
	set, n := (*quota.Set)(req.Limits), int64(1)
	if req.Peek {
		n = 0
	}
	var passed store.Passed
	for first := true; ; first = false {
		j := &job{key: key, step: takeStep(set, req.Cost, n)}
		if err := s.doLimitJob(ctx, j, req.Timeout); err != nil {
			return store.TakeResult{}, err
		}
		res := j.result()
		if passed |= res.Passed; !res.Allowed && first && s.limits.lender.recall(ctx, set.Space(), req.Key, req.Timeout) {
			continue
		}
		if res.Passed = passed; !req.Peek {
			now := s.limits.busy.now()
			slot.mu.Lock()
			slot.refusal.note(&res, hash, set, req.Cost, sent, now)
			if s.limits.lender != nil {
				s.limits.lender.note(&res, slot, hash, j, now)
			}
			slot.mu.Unlock()
		}
		return res, nil
	}
}

// result works out one request's part of the answer to its group. The shares that
// the group passed go to the last that was admitted, or else to the first.
func (j *job) result() store.TakeResult {
	var buf [4]quota.Standing
	standings, later := buf[:0], j.admitted()-1-j.rank
	for i, st := range j.standings {
		passed := st.Notes & quota.Passed
		if st.Notes -= passed; later >= 0 {
			st = j.rules()[i].Before(st, quota.Amount{Cost: later * j.x, Requests: later})
		}
		if j.rank == max(j.admitted()-1, 0) {
			st.Notes |= passed
		}
		standings = append(standings, st)
	}
	return limitop.Result(j.set, standings, j.now)
}

// Settle implements [store.Limiter].
func (s *Store) Settle(ctx context.Context, req store.SettleRequest) error {
	set := (*quota.Set)(req.Limits)
	defer s.limits.busy.forget(set.Space(), req.Key)
	change := quota.Amount{Cost: req.Cost, Requests: req.Requests}
	return s.doLimitJob(ctx, &job{key: s.limitKey(set.Name(), req.Key), step: settleStep(set, req.UnixMicro, change)}, req.Timeout)
}

// Reset implements [store.Limiter]. Other replicas may go on refusing the key
// for 100 ms, and spending credit that they hold for 250 ms.
func (s *Store) Reset(ctx context.Context, req store.ResetRequest) error {
	key := s.limitKey(req.Name, req.Key)
	s.fleet.Forgive(key)
	defer s.limits.busy.forget(quota.Space(req.Name), req.Key)
	defer s.limits.lender.giveUp(quota.Space(req.Name), req.Key)
	return s.doLimitJob(ctx, &job{key: key, step: step{kind: kindReset}}, req.Timeout)
}

// doLimitJob sends j and waits for its answer.
func (s *Store) doLimitJob(ctx context.Context, j *job, timeout time.Duration) error {
	return do(ctx, s, s.shards.of(j.key).limits, j, timeout)
}

func (s *Store) limitKey(name, key string) string { return s.key("l", name, key) }

// Shard implements [store.Sharded]. It returns the address of the key's master
// on a Cluster or Ring, and "" otherwise.
func (s *Store) Shard(name, key string) string {
	if s.shards.nodeOf == nil {
		return ""
	}
	return s.shards.of(s.limitKey(name, key)).addr
}
