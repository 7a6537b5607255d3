package batch

import (
	"runtime"
	"slices"
	"time"
)

const (
	// Two senders keep the server busy while this process prepares the next batch.
	// More would only make batches smaller, unless those two are held up. When
	// manyPerStep jobs share a step, the server has little to do, and one is best.
	usualSenders = 2
	manyPerStep  = 16
	heldUpAfter  = 2 * time.Millisecond

	// maxUnanswered bounds a lane's trips since the shard last answered, each of
	// which may have gone to a connection that is dead.
	maxUnanswered = 3
)

// staff starts a sender if a batch needs one, and returns when to ask again.
func (l *Lane[J]) staff(now time.Duration) time.Duration {
	if len(l.queue) <= l.free {
		return never
	}
	b := l.queue[l.free]
	if l.mayTake(b, now) {
		l.free++
		go l.run()
		return never
	}
	if at := b.opened + heldUpAfter; at > now {
		return at
	}
	return never
}

// mayTake reports whether one more sender is wanted, for b.
func (l *Lane[J]) mayTake(b *batch[J], now time.Duration) bool {
	working, unanswered := l.free, l.free
	for _, f := range l.flights {
		if !f.stuck {
			if working++; f.sent >= l.shard.quiet {
				unanswered++
			}
		}
	}
	switch {
	case working >= l.cfg.Senders || l.free+len(l.flights) >= 2*l.cfg.Senders:
		return false
	case now-b.opened >= heldUpAfter:
		return unanswered < maxUnanswered
	case l.oneSender || l.free > 0:
		return working == 0
	default:
		return working < usualSenders
	}
}

// run is a sender.
func (l *Lane[J]) run() {
	growStack()
	for b := l.take(); b != nil; b = l.take() {
		l.finish(b, l.cfg.Send(b.jobs))
		// Under load, callers come straight back. If the next batch left at once, it
		// would carry only the first few of them.
		if len(b.jobs) > 1 {
			b.callers.Wait() // only for them to be scheduled
		}
	}
}

// take returns the oldest batch, or retires the sender if there is none or another will.
func (l *Lane[J]) take() *batch[J] {
	s := l.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	l.free--
	if len(l.queue) == 0 {
		return nil
	}
	b, now := l.queue[0], s.now()
	if l.mayTake(b, now) {
		l.queue = slices.Delete(l.queue, 0, 1)
		l.flights = append(l.flights, b)
		l.queued -= b.live
		b.sent, l.lastSize = now, b.live
		if b.live < len(b.jobs) {
			b.jobs = slices.DeleteFunc(b.jobs, func(j J) bool { return j.call().givenUp != nil })
		}
	} else {
		b = nil
	}
	s.wakeBy(l.staff(now), now)
	return b
}

func (l *Lane[J]) finish(b *batch[J], trip Trip) {
	s := l.shard
	s.mu.Lock()
	if trip.Answered {
		s.answered(b.sent, s.now())
	}
	l.flights = slices.DeleteFunc(l.flights, func(f *batch[J]) bool { return f == b })
	l.oneSender = trip.Steps > 0 && len(b.jobs) >= trip.Steps*manyPerStep
	l.free++
	s.batches--
	var after []func()
	woken := make([]chan struct{}, 0, len(b.jobs))
	for _, j := range b.jobs {
		c := j.call()
		if c.done = true; c.waiting() {
			c.woken, woken = true, append(woken, c.wake)
		}
		if after = append(after, c.doubts...); c.Then != nil {
			after = append(after, c.Then)
		}
	}
	s.mu.Unlock()

	for _, wake := range woken { // outside the lock, which each caller wants next
		close(wake)
	}
	for _, f := range after {
		f()
	}
}

// growStack gives a new goroutine the stack that a database client needs while there
// is nothing on it to move. Growing it deep in a call takes a tenth of a round trip.
//
//go:noinline
func growStack() {
	var frame [12 << 10]byte
	runtime.KeepAlive(&frame)
}
