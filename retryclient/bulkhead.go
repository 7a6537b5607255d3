package retryclient

import (
	"context"
	"sync"

	"github.com/weir/weir/internal/waitq"
)

// bulkheads cap the requests in flight to each host and each target. One exists
// only while it has requests, so they need no other bound.
type bulkheads struct {
	mu    sync.Mutex
	inUse map[bulkheadKey]*bulkhead
}

type bulkheadKey struct{ target, host string }

type bulkhead struct {
	held, limit int
	queue       waitq.Queue[struct{}]
}

// acquire takes a slot, waiting for one only if wait is set, and returns what frees it.
func (bs *bulkheads) acquire(ctx context.Context, key bulkheadKey, limit, maxWaiters int, wait bool) (free func(), err error) {
	bs.mu.Lock()
	b := bs.inUse[key]
	if b == nil {
		if bs.inUse == nil {
			bs.inUse = map[bulkheadKey]*bulkhead{}
		}
		b = new(bulkhead)
		bs.inUse[key] = b
	}
	b.limit, b.queue.Max = limit, maxWaiters
	b.fill()
	var waiter *waitq.Waiter[struct{}]
	switch {
	case b.held < b.limit:
		b.held++
	case wait:
		waiter, err = b.queue.Push(0, struct{}{})
	default:
		err = waitq.ErrFull
	}
	bs.mu.Unlock()
	if waiter != nil {
		err = waiter.Wait(ctx, &bs.mu)
	}
	if err != nil {
		return nil, ErrNoSlot
	}
	return func() { bs.release(key, b) }, nil
}

func (bs *bulkheads) release(key bulkheadKey, b *bulkhead) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	b.held--
	if b.fill(); b.held == 0 {
		delete(bs.inUse, key)
	}
}

// fill hands free slots to waiters.
func (b *bulkhead) fill() {
	for b.held < b.limit && b.queue.Len() > 0 {
		b.held++
		b.queue.Front().Wake(nil)
	}
}
