package retryclient

import (
	"context"
	"sync"
	"time"
)

// An attemptContext is context.WithCancelCause, put off until something needs it,
// so that it can be part of its flight's one allocation.
type attemptContext struct {
	parent context.Context

	mu     sync.Mutex
	made   context.Context
	cancel context.CancelCauseFunc
	cause  error
}

func (c *attemptContext) Deadline() (time.Time, bool) { return c.parent.Deadline() }
func (c *attemptContext) Done() <-chan struct{}       { return c.current(true).Done() }
func (c *attemptContext) Err() error                  { return c.current(false).Err() }
func (c *attemptContext) Value(key any) any           { return c.current(false).Value(key) }

// current returns the context to ask: the parent, until c is waited on or ends.
func (c *attemptContext) current(waited bool) context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.made == nil {
		if !waited && c.cause == nil {
			return c.parent
		}
		if c.made, c.cancel = context.WithCancelCause(c.parent); c.cause != nil {
			c.cancel(c.cause)
		}
	}
	return c.made
}

func (c *attemptContext) end(cause error) {
	c.mu.Lock()
	if c.cause == nil {
		c.cause = cause
	}
	cancel, cause := c.cancel, c.cause
	c.mu.Unlock()
	if cancel != nil {
		cancel(cause)
	}
}
