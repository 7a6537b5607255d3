package redisstore

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"sync/atomic"
	"time"
)

// What a survey has found.
const (
	notKnown = iota
	isSingle
	isSharded // it stays so
)

const (
	// Over two servers, all the readers meet the writer once in 16 million surveys.
	surveyReaders = 24
	surveyRetry   = time.Second
)

var (
	surveyWrite = &script{source: `redis.call('SET', KEYS[1], '1', 'PX', '60000') return 1`}
	surveyRead  = &script{source: `return redis.call('GET', ARGV[1]) and 1 or 0`}
	surveyEnd   = &script{source: `return redis.call('DEL', KEYS[1], KEYS[2])`}
)

// A survey finds out whether the client's address is a single server. A proxy that
// shards by a script's first key may pass INFO on to one, so the server has to show
// it: what a script wrote under one key, scripts sent under many others must see.
type survey struct {
	verdict atomic.Int32

	taking turn
	tried  time.Time
}

// single reports whether a script may have several keys. If that is not yet known
// it waits for a survey, as a call with this timeout would.
func (s *Store) single(ctx context.Context, timeout time.Duration) (bool, error) {
	var err error
	if sh := s.shards.common; s.survey.verdict.Load() == notKnown {
		err = do(ctx, s, sh.chores, &chore{run: func() bool { return s.survey.take(sh, notKnown) }}, timeout)
	}
	return s.survey.verdict.Load() == isSingle, err
}

// learn is single for a sender, which may block.
func (v *survey) learn(sh *shard) bool {
	if v.verdict.Load() == notKnown {
		v.take(sh, notKnown)
	}
	return v.verdict.Load() == isSingle
}

// take surveys the server if the verdict is still from, and reports whether it answered.
func (v *survey) take(sh *shard, from int32) (answered bool) {
	defer v.taking.take()()
	if v.verdict.Load() != from || time.Since(v.tried) < surveyRetry {
		return false
	}
	id := rand.Text()
	key := func(i int) string { return sh.store.key("t", id, strconv.Itoa(i)) }
	calls := []scriptCall{surveyWrite.on(key(0))}
	for i := range surveyReaders {
		calls = append(calls, surveyRead.on(key(i+1), key(0)))
	}
	if !sh.exchange(calls) {
		return false
	}
	sh.watch.Heard()
	failed := func(c scriptCall) bool { return c.cmd.Err() != nil && !isReply(c.cmd.Err()) }
	missed := func(c scriptCall) bool { n, _ := c.cmd.Int(); return n != 1 }
	if !slices.ContainsFunc(calls, missed) {
		// A cluster of one server passes that test, and refuses this.
		calls = append(calls, scriptCall{script: surveyEnd, args: []any{nil, nil, 2, key(0), key(1)}})
		if sh.exchange(calls[len(calls)-1:]) {
			sh.watch.Heard()
		}
	}
	switch {
	case missed(calls[0]) || slices.ContainsFunc(calls, failed): // as when it is full
		v.tried = time.Now()
	case slices.ContainsFunc(calls, missed):
		v.verdict.Store(isSharded)
	default:
		v.verdict.CompareAndSwap(notKnown, isSingle)
	}
	return true
}
