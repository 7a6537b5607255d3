package redisstore

import (
	"context"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/store"
)

var (
	_ store.Records       = (*Store)(nil)
	_ store.RecordWatcher = (*Store)(nil)
	_ store.RecordChecker = (*Store)(nil)
)

//go:embed records.lua
var recordsSource string

var errRecordsOnRing = fmt.Errorf("redisstore: a redis.Ring moves keys when a shard is slow, which would lose idempotency records; "+
	"use a Client, a ClusterClient or a failover client: %w", store.ErrNotApplied)

// recordState is what a Store keeps in this process for records.
type recordState struct {
	script   script
	listener *recordListener

	nextPolicyCheck atomic.Int64 // Unix seconds
	warned          atomic.Bool  // of the eviction policy
}

func newRecordState(s *Store) *recordState {
	return &recordState{script: newScript(recordsSource), listener: newRecordListener(s)}
}

func (r *recordState) close() error {
	r.listener.close()
	return nil
}

// CheckRecords implements [store.RecordChecker]. It refuses a [redis.Ring].
func (s *Store) CheckRecords() error {
	if _, ring := s.client.(*redis.Ring); ring {
		return errRecordsOnRing
	}
	return nil
}

// ClaimRecord implements [store.Records].
func (s *Store) ClaimRecord(ctx context.Context, c store.RecordClaim) (store.Record, error) {
	// The policy rides on a claim once a minute: it can change, and each shard has its own.
	now := time.Now().Unix()
	ask := !s.records.warned.Load() && now >= s.records.nextPolicyCheck.Load()
	record, policy, err := readRecord(s.onRecord(ctx, "claim", c, c.AtMostOnce, ask))
	if ask && err == nil {
		s.records.nextPolicyCheck.Store(now + 60)
	}
	if policy != "" && policy != "noeviction" && !s.records.warned.Swap(true) {
		s.log.WarnContext(ctx, "redisstore: Redis may evict idempotency records, and a retry would then run again; set maxmemory-policy to noeviction",
			"maxmemory_policy", policy)
	}
	return record, err
}

// RenewRecord implements [store.Records].
func (s *Store) RenewRecord(ctx context.Context, c store.RecordClaim) (bool, error) {
	return s.onRecord(ctx, "renew", c).Bool()
}

// CompleteRecord implements [store.Records].
func (s *Store) CompleteRecord(ctx context.Context, c store.RecordClaim, result string) (bool, error) {
	return s.onRecord(ctx, "complete", c, result).Bool()
}

// FailRecord implements [store.Records].
func (s *Store) FailRecord(ctx context.Context, c store.RecordClaim) (bool, error) {
	return s.onRecord(ctx, "fail", c).Bool()
}

// ReleaseRecord implements [store.Records].
func (s *Store) ReleaseRecord(ctx context.Context, c store.RecordClaim) (bool, error) {
	return s.onRecord(ctx, "release", c).Bool()
}

// LookupRecord implements [store.Records].
func (s *Store) LookupRecord(ctx context.Context, key store.RecordKey) (store.Record, error) {
	record, _, err := readRecord(s.onRecord(ctx, "lookup", store.RecordClaim{Key: key}))
	return record, err
}

// ForgetRecord implements [store.Records].
func (s *Store) ForgetRecord(ctx context.Context, key store.RecordKey) (bool, error) {
	return s.onRecord(ctx, "forget", store.RecordClaim{Key: key}).Bool()
}

// WatchRecord implements [store.RecordWatcher]. All watches of a Store share one
// subscription, which ends a few seconds after the last of them.
func (s *Store) WatchRecord(key store.RecordKey, wake chan<- struct{}) (stop func()) {
	return s.records.listener.watch(s.recordKey(key), wake)
}

func (s *Store) recordKey(key store.RecordKey) string { return s.key("r", string(key[:])) }

// onRecord runs one operation of records.lua.
func (s *Store) onRecord(ctx context.Context, op string, c store.RecordClaim, more ...any) *redis.Cmd {
	if err := s.CheckRecords(); err != nil {
		return redis.NewCmdResult(nil, err)
	}
	// Rounded up, so that Redis never ends a lease before its holder does.
	millis := func(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }
	args := append(make([]any, 0, 8), op, s.records.listener.channel,
		hex.EncodeToString(c.Owner[:]), hex.EncodeToString(c.Fingerprint[:]), millis(c.Lease), millis(c.TTL))
	cmd := s.calls.run(ctx, s.records.script, s.recordKey(c.Key), append(args, more...)...)
	if reply, ok := errors.AsType[redis.Error](cmd.Err()); ok {
		// Redis 6 puts words of its own before the code of an error from a script.
		switch text := reply.Error(); {
		case strings.Contains(text, "UNREADABLE record"):
			cmd.SetErr(fmt.Errorf("redisstore: %s: %w: %w", s.recordKey(c.Key), store.ErrRecordUnreadable, store.ErrNotApplied))
		case strings.Contains(text, "OOM command not allowed"):
			cmd.SetErr(fmt.Errorf("%w: %w: %w", cmd.Err(), store.ErrRecordsFull, store.ErrNotApplied))
		}
	}
	return cmd
}

// readRecord reads what the script's view function returns.
func readRecord(cmd *redis.Cmd) (r store.Record, evictionPolicy string, err error) {
	reply, err := cmd.Slice()
	if err != nil {
		return r, "", err
	}
	if len(reply) != 8 {
		return r, "", fmt.Errorf("redisstore: the record script answered with %d values, not 8", len(reply))
	}
	text := func(i int) string { s, _ := reply[i].(string); return s }
	number := func(i int) int64 { n, _ := reply[i].(int64); return n }
	for state := store.RecordRunning; state <= store.RecordUnknown; state++ {
		if text(0) == state.String() {
			r.State = state
		}
	}
	fingerprint, _ := hex.DecodeString(text(2)) // the script has checked it
	copy(r.Fingerprint[:], fingerprint)
	r.Granted, r.Attempts, r.Result = number(1) == 1, int(number(3)), text(6)
	r.LeaseLeft, r.ExpiresIn = time.Duration(number(4))*time.Millisecond, time.Duration(number(5))*time.Millisecond
	return r, text(7), nil
}
