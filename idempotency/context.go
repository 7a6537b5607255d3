package idempotency

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A workContext is context.WithDeadline under context.WithCancelCause, built
// only once somebody selects on it or finds that it has ended. Those two and
// their timer would cost as much as the rest of a call in memory.
type workContext struct {
	values   context.Context // the caller's, whose end does not count
	deadline time.Time

	built     atomic.Pointer[builtContext]
	cancelled atomic.Bool
	mu        sync.Mutex
	cause     error // why it ended before it was built
}

type builtContext struct {
	context.Context
	cancel context.CancelCauseFunc
	stop   context.CancelFunc
}

func (c *workContext) Deadline() (time.Time, bool) { return c.deadline, true }

func (c *workContext) Done() <-chan struct{} { return c.build().Done() }

func (c *workContext) Err() error {
	if !c.cancelled.Load() && c.built.Load() == nil && time.Until(c.deadline) > 0 {
		return nil
	}
	return c.build().Err()
}

// Value goes through the built context, where the context package finds the
// cause and attaches children. It asks for those only after Done or Err.
func (c *workContext) Value(key any) any {
	if b := c.built.Load(); b != nil {
		return b.Value(key)
	}
	return c.values.Value(key)
}

func (c *workContext) build() *builtContext {
	if b := c.built.Load(); b != nil {
		return b
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.built.Load() == nil {
		b := new(builtContext)
		b.Context, b.cancel = context.WithCancelCause(context.WithoutCancel(c.values))
		if c.cause != nil {
			b.cancel(c.cause)
		}
		b.Context, b.stop = context.WithDeadline(b.Context, c.deadline)
		c.built.Store(b)
	}
	return c.built.Load()
}

func (c *workContext) cancel(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancelled.Store(true)
	if b := c.built.Load(); b != nil {
		b.cancel(cause)
		b.stop()
	} else if c.cause == nil {
		c.cause = cause
	}
}
