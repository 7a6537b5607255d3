package pgstore

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/internal/batch"
	"github.com/weir/weir/store"
)

var (
	_ store.Records    = (*Store)(nil)
	_ store.Transactor = (*Store)(nil)
)

const (
	smallResult      = 16 << 10 // a larger one goes in the bulk lane
	maxBatchRecords  = 256
	maxBatchBytes    = 2 << 20
	longestLockPause = 50 * time.Millisecond
)

// ClaimRecord implements [store.Records].
func (s *Store) ClaimRecord(ctx context.Context, claim store.RecordClaim) (store.Record, error) {
	c, err := s.call(ctx, opClaim, claim, "")
	if err != nil {
		return store.Record{}, err
	}
	view := c.after.view(c.now)
	if c.after.fingerprint != claim.Fingerprint {
		view.Result = ""
	} else {
		view.Granted = c.after.is(store.RecordRunning, claim)
	}
	return view, nil
}

// RenewRecord implements [store.Records].
func (s *Store) RenewRecord(ctx context.Context, claim store.RecordClaim) (bool, error) {
	c, err := s.call(ctx, opRenew, claim, "")
	return err == nil && (c.write != writeNothing || c.after.is(store.RecordDone, claim)), err
}

// CompleteRecord implements [store.Records].
func (s *Store) CompleteRecord(ctx context.Context, claim store.RecordClaim, result string) (bool, error) {
	c, err := s.call(ctx, opComplete, claim, result)
	return err == nil && c.after.is(store.RecordDone, claim), err
}

// FailRecord implements [store.Records].
func (s *Store) FailRecord(ctx context.Context, claim store.RecordClaim) (bool, error) {
	return changed(s.call(ctx, opFail, claim, ""))
}

// ReleaseRecord implements [store.Records].
func (s *Store) ReleaseRecord(ctx context.Context, claim store.RecordClaim) (bool, error) {
	return changed(s.call(ctx, opRelease, claim, ""))
}

// ForgetRecord implements [store.Records].
func (s *Store) ForgetRecord(ctx context.Context, key store.RecordKey) (bool, error) {
	return changed(s.call(ctx, opForget, store.RecordClaim{Key: key}, ""))
}

// LookupRecord implements [store.Records].
func (s *Store) LookupRecord(ctx context.Context, key store.RecordKey) (store.Record, error) {
	c, err := s.call(ctx, opLookup, store.RecordClaim{Key: key}, "")
	if err != nil {
		return store.Record{}, err
	}
	return c.after.view(c.now), nil
}

func changed(c *recordCall, err error) (bool, error) {
	return err == nil && c.write != writeNothing, err
}

// A recordCall is one try at an op. Its Weight is the size of the result that it
// carries, or expects to read.
type recordCall struct {
	batch.Call
	op     op
	claim  store.RecordClaim
	result string

	answered bool // if not, it changed nothing and is to be sent again
	needs    int  // the size of a result that was too large to be read
	after    record
	write    write
	now      time.Time
}

// wantsResult reports whether c's answer has the result of r.
func (c *recordCall) wantsResult(r record) bool {
	return c.op == opLookup || c.op == opClaim && r.fingerprint == c.claim.Fingerprint
}

// call sends an op until it is answered. A record that is locked is waited for
// here, where that holds no connection and delays no other call.
func (s *Store) call(ctx context.Context, o op, claim store.RecordClaim, result string) (*recordCall, error) {
	weight := len(result)
	for wait := time.Duration(0); ; wait = min(2*wait+time.Millisecond, longestLockPause) {
		if wait > 0 && !pause(ctx, wait) {
			return nil, fmt.Errorf("pgstore: the record is locked: %w: %w: %w", ctx.Err(), store.ErrBusy, store.ErrNotApplied)
		}
		c := &recordCall{op: o, claim: claim, result: result}
		c.Weight = weight
		if err := s.laneOf(c).Do(ctx, c, 0); err != nil {
			return nil, fmt.Errorf("pgstore: %w", err)
		}
		if c.answered {
			return c, nil
		}
		weight = max(weight, c.needs)
	}
}

// laneOf keeps renewals from queueing behind a flood of claims, and both from behind large results.
func (s *Store) laneOf(c *recordCall) *batch.Lane[*recordCall] {
	switch {
	case c.Weight > smallResult:
		return s.bulk
	case c.op == opClaim || c.op == opLookup:
		return s.claims
	}
	return s.settles
}

func (s *Store) newRecordLane() *batch.Lane[*recordCall] {
	return batch.NewLane(s.db.shard, batch.Config[*recordCall]{Send: s.sendRecords, Senders: 1, MaxJobs: maxBatchRecords, MaxWeight: maxBatchBytes})
}
