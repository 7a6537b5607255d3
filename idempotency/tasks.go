package idempotency

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	// taskWeight is about the memory of a background write's goroutine.
	taskWeight = 8 << 10

	firstRetry   = 25 * time.Millisecond
	longestRetry = 400 * time.Millisecond
)

// Shutdown waits until no work is running and every outcome has been saved or
// given up. Call it once calls have stopped coming, as after
// http.Server.Shutdown, and before closing the store.
//
// If ctx ends first, Shutdown gives up the writes that are being retried, and
// returns ctx's error. The Runner stays usable either way.
func (r *Runner) Shutdown(ctx context.Context) error {
	t := &r.tasks
	t.mu.Lock()
	if t.active == 0 {
		t.mu.Unlock()
		return nil
	}
	if t.idle == nil {
		t.idle = make(chan struct{})
	}
	idle := t.idle
	t.mu.Unlock()

	select {
	case <-idle:
		return nil
	case <-ctx.Done():
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.abandon != nil {
		close(t.abandon)
		t.abandon = nil
	}
	return fmt.Errorf("idempotency: shutting down with work or saves pending: %w", ctx.Err())
}

// tasks counts what Shutdown waits for, and owns the goroutines that retry writes.
type tasks struct {
	mu      sync.Mutex
	active  int           // running work and background tasks
	idle    chan struct{} // made by Shutdown, and closed when active reaches zero
	abandon chan struct{} // made by a task, and closed by a Shutdown that gives up
}

func (t *tasks) enter() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.active++
}

func (t *tasks) leave() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.active--; t.active == 0 && t.idle != nil {
		close(t.idle)
		t.idle = nil
	}
}

// retry calls try in the background until it reports that no more tries are
// needed, or limit has passed. Then it calls done.
func (t *tasks) retry(limit time.Duration, try func() bool, done func()) {
	t.mu.Lock()
	if t.abandon == nil {
		t.abandon = make(chan struct{})
	}
	abandon := t.abandon
	t.active++
	t.mu.Unlock()

	go func() {
		defer t.leave()
		defer done()
		end := time.Now().Add(limit)
		for pause := firstRetry; !try() && time.Now().Before(end); pause = min(2*pause, longestRetry) {
			select {
			case <-time.After(min(pause, time.Until(end))):
			case <-abandon:
				return
			}
		}
	}()
}
