package batch

import (
	"math"
	"runtime"
	"sync"
	"time"
)

const (
	never = time.Duration(math.MaxInt64)

	// The watch looks at least each tick. One that comes late adds only maxStep to
	// the shard's clock, since replies may have been waiting unread for the rest.
	tick    = 10 * time.Millisecond
	maxStep = 2 * tick

	suspectAfter = 100 * time.Millisecond // of silence, unless round trips are long or timeouts short
	suspectEvery = 250 * time.Millisecond // while there is no answer to it either
)

// A Shard is one server, as its lanes see it. Its times are on a clock of its own,
// which stands still while this process is paused or starved of CPU.
type Shard struct {
	suspect func(answered func())

	mu    sync.Mutex // guards its lanes too
	lanes []interface {
		watch(now time.Duration) (next time.Duration)
	}
	batches int // queued or sent

	counted time.Duration // the clock, when it was last read by the watch
	ticked  time.Time
	timer   *time.Timer
	wakeAt  time.Duration // or never, while the timer is not set

	quiet     time.Duration // since when it has owed an answer and given none
	newest    time.Duration // when the newest trip that it has answered was sent
	roundTrip time.Duration
	suspected time.Duration // when suspect was last called
	suspectAt time.Duration // the earliest next call of suspect; never during one
}

// NewShard returns a shard with no lanes. If suspect is not nil, it runs on a
// goroutine of its own when a trip has met silence for unusually long, and again
// while that lasts. It may probe the server, and calls answered if that replies.
func NewShard(suspect func(answered func())) *Shard {
	return &Shard{suspect: suspect, ticked: time.Now(), wakeAt: never, newest: -1}
}

// Heard notes an answer in the middle of a Send that takes several round trips.
func (s *Shard) Heard() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.quiet = s.now()
}

// Silent reports whether calls are waiting, and none has been answered since suspect was called.
func (s *Shard) Silent() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.batches > 0 && s.suspected > s.quiet
}

func (s *Shard) now() time.Duration { return s.counted + min(time.Since(s.ticked), maxStep) }

// begin returns the time for a new call, and starts the clock if it was idle.
func (s *Shard) begin() time.Duration {
	if s.wakeAt == never {
		s.counted, s.ticked = s.now(), time.Now()
	}
	now := s.now()
	if s.batches == 0 {
		s.quiet = now
	}
	s.wakeBy(now+tick, now)
	return now
}

func (s *Shard) answered(sent, now time.Duration) {
	s.quiet, s.newest = now, max(s.newest, sent)
	s.roundTrip = min(now-sent, 2*s.roundTrip+tick) // one stall is not the usual
}

// wakeBy makes the watch look no later than at.
func (s *Shard) wakeBy(at, now time.Duration) {
	if at >= s.wakeAt {
		return
	}
	s.wakeAt = at
	if s.timer == nil {
		s.timer = time.AfterFunc(at-now, s.watch)
	} else {
		s.timer.Reset(at - now)
	}
}

// watch gives up the calls that are due, and relieves senders that are held up.
func (s *Shard) watch() {
	// A timer's goroutine jumps the run queue, in which senders wait with their replies.
	runtime.Gosched()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counted, s.ticked, s.wakeAt = s.now(), time.Now(), never
	now := s.counted
	next := now + tick
	for _, l := range s.lanes {
		next = min(next, l.watch(now))
	}
	if s.batches > 0 {
		s.wakeBy(next, now)
	}
}

// overdue is how long after it was sent f's answer is unusually late. It leaves a
// probe some of the timeout.
func (s *Shard) overdue(f *flight) time.Duration {
	return min(max(min(suspectAfter, f.shortest/2), 4*s.roundTrip), f.shortest/4*3)
}

// watchFlight starts suspect if f has met silence for too long.
func (s *Shard) watchFlight(f *flight, now time.Duration) {
	if s.suspect == nil || now < s.suspectAt || now-max(f.sent, s.quiet) < s.overdue(f) {
		return
	}
	s.suspected, s.suspectAt = now, never
	go func() {
		s.suspect(func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.quiet, s.newest = s.now(), max(s.newest, now)
		})
		s.mu.Lock()
		defer s.mu.Unlock()
		// An answer starts the silence anew, and the next probe must come before that is a timeout.
		if s.suspectAt = s.now(); s.quiet <= now {
			s.suspectAt += suspectEvery
		}
	}()
}
