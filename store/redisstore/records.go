package redisstore

import (
	"context"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/batch"
	"github.com/weir/weir/store"
)

var (
	_ store.Records       = (*Store)(nil)
	_ store.RecordWatcher = (*Store)(nil)
	_ store.RecordChecker = (*Store)(nil)
)

//go:embed records.lua
var recordsSource string

var recordsScript = newScript(recordsSource)

// bulkBytes is the size from which a result goes by the bulk lane.
const bulkBytes = 16 << 10

// What records.lua replies in place of a result.
const (
	replyUnreadable = -1
	replyFull       = -2
)

// A recordOp is one operation of records.lua.
type recordOp struct {
	op
	claimTTL time.Duration // zero unless it is a claim
	seen     sighting      // of its server, just after a claim
}

// CheckRecords implements [store.RecordChecker]. It refuses a [redis.Ring] and a
// [redis.MultiDBClient].
func (s *Store) CheckRecords() error {
	var why string
	switch s.client.(type) {
	case *redis.Ring:
		why = "a redis.Ring moves keys when a shard is slow"
	case *redis.MultiDBClient:
		why = "a redis.MultiDBClient moves to another database when one fails"
	default:
		return nil
	}
	return fmt.Errorf("redisstore: %s, which would lose idempotency records; use a Client, a ClusterClient or a failover client: %w", why, store.ErrNotApplied)
}

// ClaimRecord implements [store.Records].
func (s *Store) ClaimRecord(ctx context.Context, c store.RecordClaim) (store.Record, error) {
	record, seen, err := s.readRecord(ctx, "claim", c)
	if err != nil {
		return store.Record{}, err
	}
	// What is known of the server came with the claim, so one that it must not have is undone.
	if risk := seen.risk(c); risk != nil && record.State != store.RecordUnknown {
		if record.Granted {
			if _, err := s.ReleaseRecord(ctx, c); err != nil {
				return store.Record{}, risk
			}
		}
		return store.Record{}, fmt.Errorf("%w: %w", risk, store.ErrNotApplied)
	}
	record.LostAt = seen.lostAt
	return record, nil
}

// RenewRecord implements [store.Records].
func (s *Store) RenewRecord(ctx context.Context, c store.RecordClaim) (bool, error) {
	return s.writeRecord(ctx, "renew", c, "")
}

// CompleteRecord implements [store.Records].
func (s *Store) CompleteRecord(ctx context.Context, c store.RecordClaim, result string) (bool, error) {
	return s.writeRecord(ctx, "complete", c, result)
}

// FailRecord implements [store.Records].
func (s *Store) FailRecord(ctx context.Context, c store.RecordClaim) (bool, error) {
	return s.writeRecord(ctx, "fail", c, "")
}

// ReleaseRecord implements [store.Records].
func (s *Store) ReleaseRecord(ctx context.Context, c store.RecordClaim) (bool, error) {
	return s.writeRecord(ctx, "release", c, "")
}

// LookupRecord implements [store.Records].
func (s *Store) LookupRecord(ctx context.Context, key store.RecordKey) (store.Record, error) {
	record, _, err := s.readRecord(ctx, "lookup", store.RecordClaim{Key: key})
	return record, err
}

// ForgetRecord implements [store.Records].
func (s *Store) ForgetRecord(ctx context.Context, key store.RecordKey) (bool, error) {
	return s.writeRecord(ctx, "forget", store.RecordClaim{Key: key}, "")
}

// WatchRecord implements [store.RecordWatcher]. All watches of a Store share one
// subscription, which ends a few seconds after the last of them.
func (s *Store) WatchRecord(key store.RecordKey, wake chan<- struct{}) (stop func()) {
	return s.listener.watch(s.recordKey(key), wake)
}

func (s *Store) recordKey(key store.RecordKey) string { return s.key("r", string(key[:])) }

func (s *Store) writeRecord(ctx context.Context, name string, c store.RecordClaim, result string) (bool, error) {
	o, err := s.onRecord(ctx, name, c, result, len(result))
	return err == nil && o.reply == int64(1), err
}

// readRecord claims or looks up. A record that is too large for its share of a
// batch answers with its size, and is asked again by the bulk lane.
func (s *Store) readRecord(ctx context.Context, name string, c store.RecordClaim) (store.Record, sighting, error) {
	var atMostOnce string
	if c.AtMostOnce {
		atMostOnce = "1"
	}
	for weight := 0; ; {
		o, err := s.onRecord(ctx, name, c, atMostOnce, weight)
		if err != nil {
			return store.Record{}, sighting{}, err
		}
		size, deferred := o.reply.(int64)
		if !deferred || weight > 0 {
			record, err := parseRecord(o.reply)
			return record, o.seen, err
		}
		weight = max(int(size), bulkBytes)
	}
}

// onRecord runs one operation, which moves about weight bytes.
func (s *Store) onRecord(ctx context.Context, name string, c store.RecordClaim, extra string, weight int) (*recordOp, error) {
	if err := s.CheckRecords(); err != nil {
		return nil, err
	}
	o := &recordOp{op: op{key: s.recordKey(c.Key), args: []any{
		name, hex.EncodeToString(c.Owner[:]), hex.EncodeToString(c.Fingerprint[:]), millis(c.Lease), millis(c.TTL), extra,
	}}}
	if o.Weight = weight; name == "claim" {
		o.claimTTL = c.TTL
	}
	sh := s.shards.of(o.key)
	lane := sh.records
	if name == "renew" {
		lane = sh.renewals
	} else if weight >= bulkBytes {
		lane = sh.bulk
	}
	if err := do(ctx, s, lane, o, 0); err != nil {
		return nil, err
	}
	switch o.reply {
	case int64(replyUnreadable):
		return nil, fmt.Errorf("redisstore: %s: %w: %w", o.key, store.ErrRecordUnreadable, store.ErrNotApplied)
	case int64(replyFull):
		return nil, fmt.Errorf("redisstore: Redis has reached maxmemory (OOM): %w: %w", store.ErrRecordsFull, store.ErrNotApplied)
	}
	return o, nil
}

// sendRecordOps answers a batch in one round trip. Behind its claims goes a call
// of the witness of each server that they reach.
func (sh *shard) sendRecordOps(records []*recordOp) batch.Trip {
	ops, share := make([]*op, len(records)), 0
	for i, o := range records {
		ops[i] = &o.op
	}
	if ops[0].Weight < bulkBytes { // in the bulk lane, the weights are the bound
		share = min(bulkBytes, maxBatchBytes/len(ops))
	}
	visits := sh.store.planVisits(records)
	calls, answered := sh.trip(len(ops) > 1, func(together bool) []scriptCall {
		calls := opCalls(recordsScript, ops, together, sh.store.listener.channel, share)
		for _, v := range visits {
			calls = append(calls, v.call())
		}
		return calls
	})
	own := len(calls) - len(visits)
	answerOps(ops, calls[:own])
	for i, v := range visits {
		v.end(calls[own+i].cmd)
	}
	return batch.Trip{Answered: answered}
}

// parseRecord reads what the script's view function returns.
func parseRecord(reply any) (r store.Record, err error) {
	values, _ := reply.([]any)
	if len(values) != 7 {
		return r, errors.New("redisstore: the record script's reply is not a record")
	}
	text := func(i int) string { s, _ := values[i].(string); return s }
	number := func(i int) int64 { n, _ := values[i].(int64); return n }
	for state := store.RecordRunning; state <= store.RecordUnknown; state++ {
		if text(0) == state.String() {
			r.State = state
		}
	}
	fingerprint, _ := hex.DecodeString(text(2)) // the script has checked it
	copy(r.Fingerprint[:], fingerprint)
	r.Granted, r.Attempts = number(1) == 1, int(number(3))
	_, r.Result, _ = strings.Cut(text(6), "\n")
	r.LeaseLeft, r.ExpiresIn = time.Duration(number(4))*time.Millisecond, time.Duration(number(5))*time.Millisecond
	return r, nil
}
