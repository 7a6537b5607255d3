package shed

import (
	"context"
	"sync"
	"time"
)

// A Slot is a request's place in a Shedder with an adaptive limit. Work tells it
// when it waits for its client, as in an upload or a download. That time is no
// sign of overload, and work that has far more of it than is usual does without
// its slot whenever it waits. Config.MaxLimit still counts such work.
//
// A Slot is safe for concurrent use, and a nil one does nothing.
type Slot struct {
	ctx     slotContext
	outer   *Slot // of another Shedder
	shedder *Shedder

	mu     sync.Mutex // taken before the Shedder's
	ticket ticket
	run    run
	pauses int           // in progress
	since  time.Duration // when the first of them began
	timer  *time.Timer
	armed  bool
	slow   bool // it has no slot while it is paused
	ended  bool
}

type slotKey struct{}

type slotContext struct {
	context.Context
	slot *Slot
}

func (c *slotContext) Value(key any) any {
	if key == (slotKey{}) {
		return c.slot
	}
	return c.Context.Value(key)
}

// SlotFrom returns the Slot of the work that [Shedder.Serve] gave ctx to, or nil.
func SlotFrom(ctx context.Context) *Slot {
	slot, _ := ctx.Value(slotKey{}).(*Slot)
	return slot
}

// Pause says that work now waits for its client, until the matching [Slot.Resume].
func (s *Slot) Pause() {
	for ; s != nil; s = s.outer {
		s.mu.Lock()
		if s.pauses++; s.pauses == 1 && !s.ended {
			s.since = s.shedder.now()
			s.watch(s.since)
		}
		s.mu.Unlock()
	}
}

// Resume ends a [Slot.Pause]. It never blocks.
func (s *Slot) Resume() {
	for ; s != nil; s = s.outer {
		s.mu.Lock()
		if s.pauses--; s.pauses == 0 && !s.ended {
			s.resume(s.shedder.now())
		}
		s.mu.Unlock()
	}
}

// watch sets a paused request aside if it is slow, and otherwise looks again
// when it would be.
func (s *Slot) watch(now time.Duration) {
	left := s.ticket.patience - s.run.clientWait - (now - s.since)
	switch {
	case s.slow || left <= 0:
		held := s.run.clientWait + now - s.since
		s.shedder.mu.Lock()
		s.shedder.gate.setAside(now, &s.ticket, held)
		s.shedder.mu.Unlock()
		s.skip(held)
		s.run.wholeWait += now - s.since
		s.slow, s.since, s.run.clientWait = true, now, 0
	case s.armed: // most pauses are over at once, and are not worth moving a timer for
	case s.timer == nil:
		s.timer, s.armed = time.AfterFunc(left, s.check), true
	default:
		s.timer.Reset(left)
		s.armed = true
	}
}

func (s *Slot) check() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.armed = false; s.pauses > 0 && !s.slow && !s.ended {
		s.watch(s.shedder.now())
	}
}

func (s *Slot) resume(now time.Duration) {
	// On a full CPU, whoever blocks also waits to run again, which is overload.
	took := max(now-s.since-(s.run.started-s.run.admitted), 0)
	s.run.wholeWait += took
	if !s.slow {
		s.run.clientWait += took
		return
	}
	s.skip(now - s.since)
	s.shedder.mu.Lock()
	defer s.shedder.mu.Unlock()
	s.shedder.gate.takeBack(now, &s.ticket)
}

// skip leaves d out of the request's latency.
func (s *Slot) skip(d time.Duration) {
	s.run.admitted += d
	s.run.started += d
}

// end frees the slot. A failure that was mostly a wait for the client is the client's.
func (s *Slot) end(succeeded bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.shedder.now()
	if s.pauses > 0 {
		s.resume(now)
	}
	if s.ended = true; s.armed {
		s.timer.Stop()
	}
	s.run.succeeded, s.run.excused = succeeded, 2*s.run.wholeWait > now-s.ticket.decided
	s.shedder.finish(&s.ticket, s.run)
}
