package idempotency

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/weir/weir/internal/shares"
	"github.com/weir/weir/internal/waitq"
	"github.com/weir/weir/store"
)

const (
	// safetyPoll catches a wake-up that was lost. A store that cannot watch is asked each plainPoll.
	safetyPoll = 500 * time.Millisecond
	plainPoll  = 100 * time.Millisecond
)

var errTooManyWaiters = fmt.Errorf("%w, and too many duplicates are waiting", ErrInProgress)

// waiters holds the duplicates of work that is running, in a line for each key.
type waiters struct {
	waitq.Lines[line]

	mu     sync.Mutex // taken before the lines' lock
	places shares.Room
}

func (w *waiters) init(places int) {
	w.MaxTotal, w.MaxPerKey, w.places.Size = places, max(places/10, 100), int64(places)
	if w.MaxPerKey >= places { // one key would leave nothing to other scopes
		w.MaxPerKey = max(places*3/4, 1)
	}
}

// A line is what the waiters for one key share. Only the first of them watches
// the store, and it leaves what it learns here for those behind.
type line struct {
	joined  int   // waiters so far, which numbers them
	waiting int64 // waiters now

	fingerprint [32]byte // of the call that last asked the store
	running     bool     // it was told to wait
	record      store.Record
	err         error
	serves      int // it asked after the waiters up to this number had joined
}

func (c *call) visitLine(f func(*line)) { c.runner.waiters.Visit(string(c.claim.Key[:]), f) }

// awaited reports whether duplicates of this call are waiting, which spares it a claim.
func (c *call) awaited() (yes bool) {
	c.visitLine(func(l *line) { yes = l.running && l.fingerprint == c.claim.Fingerprint })
	return yes
}

// join takes a place in the key's line. A scope's first line is bounded only as
// every line is, and further ones by the scope's share too.
func (c *call) join() (place *waitq.Place[line], number int) {
	w, scope := &c.runner.waiters, c.claim.Scope
	w.mu.Lock()
	defer w.mu.Unlock()
	var inLine int64
	c.visitLine(func(l *line) { inLine = l.waiting })
	if w.places.Held(scope) > inLine && !w.places.Admits(scope, 1) {
		return nil, 0
	}
	place, _ = w.Join(string(c.claim.Key[:]), func(l *line) {
		l.joined++
		l.waiting++
		if number = l.joined; number == 1 {
			l.fingerprint, l.running = c.claim.Fingerprint, true
		}
		w.places.Add(scope, 1)
	})
	return place, number
}

func (c *call) leave(place *waitq.Place[line]) {
	w := &c.runner.waiters
	w.mu.Lock()
	defer w.mu.Unlock()
	place.Leave(func(l *line) { l.waiting-- })
	w.places.Add(c.claim.Scope, -1)
}

// wait returns the record once it is no longer another call's to run.
func (c *call) wait(ctx context.Context) (record store.Record, err error) {
	r := c.runner
	if r.cfg.MaxWait < 0 {
		return record, ErrInProgress
	}
	if !r.memory.take(c.claim.Scope, c.size) {
		return record, errTooManyWaiters
	}
	defer r.memory.add(c.claim.Scope, -c.size)
	place, number := c.join()
	if place == nil {
		return record, errTooManyWaiters
	}
	began := time.Now()
	defer func() {
		c.leave(place)
		c.waited = time.Since(began)
	}()

	patience, cancel := context.WithTimeout(ctx, r.cfg.MaxWait)
	defer cancel()
	if place.Turn(patience) != nil {
		return record, stillInProgress(ctx)
	}
	answered := false
	c.visitLine(func(l *line) {
		answered = number <= l.serves && !l.running && l.fingerprint == c.claim.Fingerprint
		record, err = l.record, l.err
	})
	if answered {
		return record, err
	}
	return c.watch(ctx, patience.Done())
}

// watch claims the key each time that its record may have changed.
func (c *call) watch(ctx context.Context, giveUp <-chan struct{}) (store.Record, error) {
	wake, poll := make(chan struct{}, 1), plainPoll
	if watcher, ok := c.runner.cfg.Store.(store.RecordWatcher); ok {
		defer watcher.WatchRecord(c.claim.Key, wake)()
		poll = safetyPoll
	}
	for ctx.Err() == nil {
		var joined int
		c.visitLine(func(l *line) { joined = l.joined })
		record, err := c.tryClaim(ctx)
		c.visitLine(func(l *line) {
			l.fingerprint, l.record, l.err, l.serves = c.claim.Fingerprint, record, err, joined
			l.running = record.Granted || c.mustWait(record)
		})
		if !c.mustWait(record) {
			return record, err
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
