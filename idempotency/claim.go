package idempotency

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/weir/weir/store"
)

// tryClaim asks the store for the key, under a new owner token. Only Timeout
// cuts the call short, since a claim whose answer nobody reads blocks its key.
func (c *call) tryClaim(ctx context.Context) (store.Record, error) {
	r := c.runner
	c.asked = time.Now()
	c.claim.Owner = newOwner(c.asked)

	ctx, cancel := r.detach(ctx)
	defer cancel()
	claim := func() (store.Record, error) {
		began := r.began()
		record, err := r.cfg.Store.ClaimRecord(ctx, c.claim)
		r.observe(ctx, "claim", began, record.Granted, err)
		if err == nil && c.lostSince(record) {
			r.observeLoss(ctx, record.LostAt)
		}
		return record, err
	}
	record, err := claim()
	if err == nil {
		return record, nil
	}
	if !errors.Is(err, store.ErrNotApplied) {
		if ctx.Err() == nil { // as when a connection broke: the same token gets the same answer
			if record, err = claim(); err == nil {
				return record, nil
			}
		}
		r.withdraw(ctx, c.claim)
	}
	return store.Record{}, fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// lostSince reports whether the store may have lost an earlier record of the key.
func (c *call) lostSince(record store.Record) bool {
	return !record.LostAt.IsZero() && time.Since(record.LostAt) < c.claim.TTL
}

// newOwner mixes in the time, since two processes that were restored from one
// snapshot draw the same numbers.
func newOwner(now time.Time) (owner [16]byte) {
	binary.LittleEndian.PutUint64(owner[:8], rand.Uint64()^uint64(now.UnixNano()))
	binary.LittleEndian.PutUint64(owner[8:], rand.Uint64())
	return owner
}

// withdraw releases, in the background, a claim that the store may have granted
// with nobody to run it. The claim may still be on its way, so it takes several
// answers that it is not there to believe them.
func (r *Runner) withdraw(ctx context.Context, claim store.RecordClaim) {
	const enough, most = 5, 4096
	if r.withdrawals.Add(1) > most { // the claim is left to lapse
		r.withdrawals.Add(-1)
		return
	}
	absent := 0
	r.tasks.retry(r.cfg.MaxSave, func() bool {
		released, err := r.writeDetached(ctx, opRelease, claim, "")
		if err == nil {
			absent++
		}
		return released || absent == enough
	}, func() { r.withdrawals.Add(-1) })
}

// An op is one of the calls that only a record's owner can make.
type op string

const (
	opRenew    op = "renew"
	opComplete op = "complete"
	opFail     op = "fail"
	opRelease  op = "release"
)

// writeDetached is write with a whole Timeout of its own.
func (r *Runner) writeDetached(ctx context.Context, o op, claim store.RecordClaim, result string) (bool, error) {
	ctx, cancel := r.detach(ctx)
	defer cancel()
	return r.write(ctx, o, claim, result)
}

// write makes an owner's call.
func (r *Runner) write(ctx context.Context, o op, claim store.RecordClaim, result string) (ok bool, err error) {
	began := r.began()
	switch o {
	case opRenew:
		ok, err = r.cfg.Store.RenewRecord(ctx, claim)
	case opComplete:
		ok, err = r.cfg.Store.CompleteRecord(ctx, claim, result)
	case opFail:
		ok, err = r.cfg.Store.FailRecord(ctx, claim)
	case opRelease:
		ok, err = r.cfg.Store.ReleaseRecord(ctx, claim)
	}
	r.observe(ctx, string(o), began, ok, err)
	return ok && err == nil, err
}

// detach returns the context for a store call: ctx's values, ended only by Timeout.
func (r *Runner) detach(ctx context.Context) (context.Context, context.CancelFunc) {
	if r.instant {
		return ctx, func() {}
	}
	return context.WithTimeout(context.WithoutCancel(ctx), r.cfg.Timeout)
}
