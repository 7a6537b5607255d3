package idempotency

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	// maxTaskBytes bounds what background writes hold: their results, and
	// taskWeight for each one's goroutine.
	maxTaskBytes = 128 << 20
	taskWeight   = 8 << 10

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
	bytes   int           // the weight of the tasks
	idle    chan struct{} // made by Shutdown, and closed when active reaches zero
	abandon chan struct{} // made by a task, and closed by a Shutdown that gives up
}

// A task is a write to try again.
type task struct {
	weight int
	share  int                        // it starts only while all tasks weigh less than this
	limit  time.Duration              // for all its tries
	try    func(context.Context) bool // reports that no more tries are needed
	done   func()                     // if not nil, runs last, however the task ends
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

// retry runs k in the background, or drops it if there is no room.
func (t *tasks) retry(ctx context.Context, k task) {
	if k.done == nil {
		k.done = func() {}
	}
	t.mu.Lock()
	if t.bytes >= k.share {
		t.mu.Unlock()
		k.done()
		return
	}
	if t.abandon == nil {
		t.abandon = make(chan struct{})
	}
	abandon := t.abandon
	t.active++
	t.bytes += k.weight
	t.mu.Unlock()

	go func() {
		defer t.leave()
		k.run(ctx, abandon)
		k.done()
		t.mu.Lock()
		defer t.mu.Unlock()
		t.bytes -= k.weight
	}()
}

func (k task) run(ctx context.Context, abandon <-chan struct{}) {
	end := time.Now().Add(k.limit)
	for pause := firstRetry; !k.try(ctx) && time.Now().Before(end); pause = min(2*pause, longestRetry) {
		select {
		case <-time.After(min(pause, time.Until(end))):
		case <-abandon:
			return
		}
	}
}
