// Package lease keeps a lease in a store alive while its holder works.
//
// A lease is held, then either stopped by its holder or lost, and never held again:
//
//	held → held     a renewal succeeded, or failed with time left to try again
//	held → lost     the store said so, or a whole length passed with no renewal
//	held → stopped  Stop
//
// A length counts from before the call that granted it was sent, so the holder
// gives a lease up no later than the store does. Between renewals a lease is one
// timer and no goroutine.
package lease

import (
	"context"
	"sync"
	"time"
)

// A Holder is the owner of a lease. Its methods run on the lease's own goroutines.
type Holder interface {
	// Renew asks the store for another whole length. False with a nil error
	// means that the lease is gone. After an error, Renew is called again for as
	// long as the lease lasts. The context ends with the lease and has no
	// values; the holder adds its own time limit for one call.
	Renew(ctx context.Context) (held bool, err error)

	// Lost is called at most once, and only if the lease was lost before Stop.
	Lost()
}

// A Lease renews itself each third of its length. The zero value is ready for
// one Start, so it can be a field of its holder. It must not be copied.
type Lease struct {
	holder Holder
	length time.Duration

	mu     sync.Mutex
	ends   time.Time
	timer  *time.Timer        // for the next renewal
	cancel context.CancelFunc // of the renewal in flight, if any
	over   bool               // stopped or lost
}

// Start begins renewing a lease of the given length. The time asked is from
// just before the store was asked for it.
func (l *Lease) Start(h Holder, asked time.Time, length time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holder, l.length, l.ends = h, length, asked.Add(length)
	l.timer = time.AfterFunc(length/3-time.Since(asked), l.renew)
}

// Stop ends the renewals, and reports whether it was this call that ended the
// lease. It does not wait: a renewal already sent may still reach the store, so
// a store must not let one revive a lease that was released.
func (l *Lease) Stop() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.over {
		return false
	}
	l.over = true
	if l.timer != nil {
		l.timer.Stop()
	}
	if l.cancel != nil {
		l.cancel()
	}
	return true
}

func (l *Lease) lose() {
	if l.Stop() {
		l.holder.Lost()
	}
}

func (l *Lease) renew() {
	l.mu.Lock()
	asked := time.Now()
	if l.over || !asked.Before(l.ends) { // as when the process was frozen
		l.mu.Unlock()
		l.lose()
		return
	}
	ctx, cancel := context.WithDeadline(context.Background(), l.ends)
	defer cancel()
	l.cancel = cancel
	l.mu.Unlock()

	// A store that ignores its context must not keep the holder from learning of the loss.
	disarm := context.AfterFunc(ctx, l.lose)
	held, err := l.holder.Renew(ctx)
	if !disarm() || err == nil && !held {
		l.lose()
		return
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.cancel = nil
	switch {
	case l.over:
	case err != nil:
		l.timer.Reset(min(l.length/20, time.Until(l.ends)))
	default:
		l.ends = asked.Add(l.length)
		l.timer.Reset(l.length/3 - time.Since(asked))
	}
}
