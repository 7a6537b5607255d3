package idempotency

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/store"
)

const (
	// safetyPoll catches a wake-up that was lost. A store that cannot watch is asked each plainPoll.
	safetyPoll = 500 * time.Millisecond
	plainPoll  = 100 * time.Millisecond
)

// A line is what the waiters for one key share. Only the first of them watches
// the store, and it leaves a finished record here for those behind.
type line struct {
	joined   int // waiters so far, which numbers them
	finished store.Record
	serves   int // finished was read after the waiters up to this number had joined
}

// wait returns the record once it is no longer another call's to run.
func (c *call) wait(ctx context.Context) (record store.Record, err error) {
	r := c.runner
	if r.cfg.MaxWait < 0 {
		return record, ErrInProgress
	}
	var number int
	place, err := r.waiters.Join(string(c.claim.Key[:]), func(l *line) { l.joined++; number = l.joined })
	if err != nil {
		return record, fmt.Errorf("%w, and too many duplicates are waiting", ErrInProgress)
	}
	began := time.Now()
	defer func() {
		place.Leave(nil)
		c.waited = time.Since(began)
	}()

	patience, cancel := context.WithTimeout(ctx, r.cfg.MaxWait)
	defer cancel()
	if place.Turn(patience) != nil {
		return record, stillInProgress(ctx)
	}
	r.waiters.Visit(string(c.claim.Key[:]), func(l *line) {
		if number <= l.serves && l.finished.Fingerprint == c.claim.Fingerprint {
			record = l.finished
		}
	})
	if record.State != store.RecordNone {
		return record, nil
	}
	return c.watch(ctx, patience.Done())
}

// watch claims the key each time that its record may have changed.
func (c *call) watch(ctx context.Context, giveUp <-chan struct{}) (store.Record, error) {
	r, key := c.runner, string(c.claim.Key[:])
	wake, poll := make(chan struct{}, 1), plainPoll
	if watcher, ok := r.cfg.Store.(store.RecordWatcher); ok {
		defer watcher.WatchRecord(c.claim.Key, wake)()
		poll = safetyPoll
	}
	for ctx.Err() == nil {
		var joined int
		r.waiters.Visit(key, func(l *line) { joined = l.joined })
		record, err := c.tryClaim(ctx)
		if err != nil {
			return record, err
		}
		if record.State == store.RecordDone && record.Fingerprint == c.claim.Fingerprint {
			r.waiters.Visit(key, func(l *line) { l.finished, l.serves = record, joined })
		}
		if !c.mustWait(record) {
			return record, nil
		}
		select {
		case <-wake:
		case <-time.After(min(poll, max(record.LeaseLeft, time.Millisecond))): // nothing announces a holder's death
		case <-giveUp:
			return store.Record{}, stillInProgress(ctx)
		}
	}
	return store.Record{}, stillInProgress(ctx)
}

func stillInProgress(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w: %w", ErrInProgress, err)
	}
	return ErrInProgress
}
