package idempotency

import (
	"context"
	"sync"

	"github.com/weir/weir/store"
)

// flights lets duplicates that arrive during a claim share its answer.
type flights struct {
	mu     sync.Mutex
	flying map[flightKey]*flight // nil until a duplicate arrives
}

type flightKey struct {
	key         store.RecordKey
	fingerprint [32]byte
}

type flight struct {
	landed chan struct{}
	record store.Record // these two are written before landed is closed
	err    error
}

// claimOnce is tryClaim, unless a duplicate's claim is already on its way.
func (c *call) claimOnce(ctx context.Context) (record store.Record, err error) {
	fs, key := &c.runner.flights, flightKey{c.claim.Key, c.claim.Fingerprint}
	if f := fs.join(key); f != nil {
		select {
		case <-f.landed:
			return f.record, f.err
		case <-ctx.Done():
			return record, stillInProgress(ctx)
		}
	}
	err = ErrUnavailable // what the duplicates get if a hook panics
	defer func() { fs.land(key, record, err) }()
	return c.tryClaim(ctx)
}

// join returns the flight to wait for, or nil if the caller is to make it.
func (fs *flights) join(key flightKey) *flight {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f, flying := fs.flying[key]
	if flying && f == nil {
		f = &flight{landed: make(chan struct{})}
	}
	fs.flying[key] = f
	return f
}

func (fs *flights) land(key flightKey, record store.Record, err error) {
	fs.mu.Lock()
	f := fs.flying[key]
	delete(fs.flying, key)
	fs.mu.Unlock()
	if f != nil {
		record.Granted = false // to the others, it is running
		f.record, f.err = record, err
		close(f.landed)
	}
}
