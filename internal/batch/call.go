package batch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/weir/weir/store"
)

// A call may wait for this many of its timeouts while the shard answers others.
const (
	timeoutsQueued = 10
	timeoutsSent   = 2
)

var errQueueFull = fmt.Errorf("the queue is full: %w: %w", store.ErrBusy, store.ErrNotApplied)

// A Job is a pointer to a struct that embeds a [Call], and holds the request and
// its answer. It is used once. After an error a sender may still be writing to it.
type Job interface{ call() *Call }

// A Call is the part of a Job that a Lane looks after.
type Call struct {
	// Weight counts toward Config.MaxWeight.
	Weight int
	// Err is set by Config.Send.
	Err error
	// Then, if set, runs on the sender once a posted job is done. It must not block.
	Then func()

	began, timeout time.Duration
	wake           chan struct{} // nil for a posted job; closed once woken is set

	// The shard's lock guards these.
	woken   bool
	givenUp error
	doubts  []func()
	done    bool
}

func (c *Call) call() *Call { return c }

func (c *Call) waiting() bool { return c.wake != nil && !c.woken }

func (c *Call) rouse() {
	if c.waiting() {
		c.woken = true
		close(c.wake)
	}
}

// A flight is what a shard knows of a batch.
type flight struct {
	opened   time.Duration
	shortest time.Duration // of its calls' timeouts, or never
	sent     time.Duration // or never, while it is queued
	stuck    bool          // its sender no longer counts against the lane's bound
	callers  sync.WaitGroup
}

// judge returns when c is next to be looked at, or why it is given up now.
func (s *Shard) judge(c *Call, f *flight, now time.Duration) (time.Duration, error) {
	silentAt := max(c.began, s.quiet) + c.timeout
	lateAt := c.began + timeoutsQueued*c.timeout
	if f.sent != never {
		lateAt = f.sent + timeoutsSent*c.timeout
	}
	switch {
	case now < min(silentAt, lateAt):
		return min(silentAt, lateAt), nil
	case now >= silentAt, f.sent != never && s.newest < f.sent:
		// Answers to earlier trips alone show a server that is too slow for everyone.
		return never, fmt.Errorf("no answer within %v: %w", c.timeout, context.DeadlineExceeded)
	default:
		return never, fmt.Errorf("no answer after %v: %w", now-c.began, store.ErrBusy)
	}
}

// A doubtError is that of a call which a sender still has. While the server is
// down the sender is only dialling, and learns later that nothing was sent.
type doubtError struct {
	error
	shard *Shard
	call  *Call
}

var _ store.DoubtfulError = (*doubtError)(nil)

func (e *doubtError) Unwrap() error { return e.error }

func (e *doubtError) IfNotApplied(f func()) {
	resolve := func() {
		if errors.Is(e.call.Err, store.ErrNotApplied) {
			f()
		}
	}
	e.shard.mu.Lock()
	done := e.call.done
	if !done {
		e.call.doubts = append(e.call.doubts, resolve)
	}
	e.shard.mu.Unlock()
	if done {
		resolve()
	}
}
