package redisstore

import (
	"errors"

	"github.com/weir/weir/internal/credit"
	"github.com/weir/weir/internal/quota"
)

// UseStoredClock makes the rate-limit script read the time, in microseconds, from
// the key "clock" and set no TTL, so that a real Redis can run in virtual time.
func (s *Store) UseStoredClock() {
	s.limits.script = newLimitScript(`
		local real = redis
		local clock = real.call('GET', 'clock') + 0
		local redis = {pcall = real.pcall, call = function(command, key, ...)
			if command == 'SET' then return real.call(command, key, (...)) end
			return real.call(command, key, ...)
		end}
	`)
}

// TakeMany runs the script's step for n equal requests.
func (s *Store) TakeMany(set *quota.Set, key string, cost, n int64) (int64, []quota.Standing, error) {
	a := s.runStep(set, key, takeStep(set, cost, n))
	return a.admitted(), a.standings, a.err
}

// TakeEach runs a step for each cost, in one call of the script, and returns what each admitted.
func (s *Store) TakeEach(set *quota.Set, key string, costs ...int64) (admitted []int64, err error) {
	groups := make([]group, len(costs))
	for i, cost := range costs {
		groups[i] = group{key: s.limitKey(set.Name(), key), step: takeStep(set, cost, 1)}
	}
	return s.takeGroups(groups)
}

// TakeFrom is TakeEach for one cost and several keys.
func (s *Store) TakeFrom(set *quota.Set, cost int64, keys ...string) (admitted []int64, err error) {
	groups := make([]group, len(keys))
	for i, key := range keys {
		groups[i] = group{key: s.limitKey(set.Name(), key), step: takeStep(set, cost, 1)}
	}
	return s.takeGroups(groups)
}

func (s *Store) takeGroups(groups []group) (admitted []int64, err error) {
	s.shards.common.sendGroups(groups)
	for _, g := range groups {
		admitted, err = append(admitted, g.admitted()), errors.Join(err, g.err)
	}
	return admitted, err
}

// LimitKey returns where a key's limits are stored.
func (s *Store) LimitKey(name, key string) string { return s.limitKey(name, key) }

// Lease runs the script's step for credit.
func (s *Store) Lease(set *quota.Set, key string, call *credit.Call) (quota.Grant, []quota.Standing, error) {
	a := s.runStep(set, key, leaseStep(set, call))
	return a.grant(), a.standings, a.err
}

func (s *Store) runStep(set *quota.Set, key string, st step) answer {
	groups := []group{{key: s.limitKey(set.Name(), key), step: st}}
	s.shards.common.sendGroups(groups)
	return groups[0].answer
}

// BlockAtOnce runs the script's step for a block, and waits for no credit to end.
func (s *Store) BlockAtOnce(set *quota.Set, key string, micros int64) error {
	return s.runStep(set, key, step{kind: kindBlock, x: micros}).err
}
