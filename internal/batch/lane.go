package batch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/store"
)

const (
	maxQueued  = 1 << 16 // calls in one lane
	maxTimeout = never / (2 * timeoutsQueued)
)

// Config describes a lane.
type Config[J Job] struct {
	// Send makes one round trip, and sets each job's answer or Err. It runs on a
	// sender, for as long as its client's own timeouts allow.
	Send func([]J) Trip
	// Senders bounds the trips under way, at least 1. As many again may be stuck
	// on connections that give no answer.
	Senders int
	// MaxJobs bounds a batch, at least 1.
	MaxJobs int
	// MaxWeight bounds the weight of a batch of several jobs. Zero means no bound.
	MaxWeight int
}

// A Trip is what Send reports.
type Trip struct {
	// Answered says that the server replied, if only with an error.
	Answered bool
	// Steps is how many operations the jobs made, if Send merges equal ones.
	Steps int
}

// A batch is the jobs of one round trip. Once it is sent, jobs does not change.
type batch[J Job] struct {
	flight
	jobs   []J
	live   int // jobs that have not been given up in the queue
	weight int
}

// A Lane queues one kind of call for one shard. A job that finds a sender free
// goes at once, and those that arrive meanwhile go together.
type Lane[J Job] struct {
	shard *Shard
	cfg   Config[J]

	queue   []*batch[J]
	queued  int // live jobs in queue
	flights []*batch[J]

	free      int  // senders that are about to take a batch
	oneSender bool // the batch that was last answered had manyPerStep
	lastSize  int  // of the batch that was last taken, as a guess at the next
}

// NewLane adds a lane to s.
func NewLane[J Job](s *Shard, cfg Config[J]) *Lane[J] {
	l := &Lane[J]{shard: s, cfg: cfg}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lanes = append(s.lanes, l)
	return l
}

// Do sends j and returns its Err, or gives it up when ctx ends or its timeout has
// passed. A zero timeout leaves the bound to ctx.
func (l *Lane[J]) Do(ctx context.Context, j J, timeout time.Duration) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w: %w", err, store.ErrNotApplied)
	}
	c := j.call()
	c.timeout, c.wake = min(timeout, maxTimeout), make(chan struct{})
	b, err := l.add(j)
	if err != nil {
		return err
	}
	defer b.callers.Done()
	if left := ctx.Done(); left == nil {
		<-c.wake
	} else {
		began := time.Now()
		select {
		case <-c.wake:
		case <-left:
			l.leave(b, c, ctx.Err(), time.Since(began))
		}
	}
	if c.givenUp != nil {
		return c.givenUp
	}
	return c.Err
}

// Post sends jobs in one batch, in order, and returns at once. If they cannot be
// queued, their Then functions hear of it on another goroutine.
func (l *Lane[J]) Post(jobs ...J) {
	if _, err := l.add(jobs...); err != nil {
		go func() {
			for _, j := range jobs {
				c := j.call()
				if c.Err = err; c.Then != nil {
					c.Then()
				}
			}
		}()
	}
}

func (l *Lane[J]) add(jobs ...J) (*batch[J], error) {
	s := l.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.queued >= maxQueued {
		return nil, errQueueFull
	}
	now := s.begin()
	b := l.open(jobs[0].call().Weight, now)
	for _, j := range jobs {
		c := j.call()
		c.began = now
		b.weight += c.Weight
		if c.wake != nil {
			b.callers.Add(1)
		}
		if c.timeout > 0 && c.timeout < b.shortest {
			b.shortest = c.timeout
			s.wakeBy(now+c.timeout, now)
		}
	}
	b.jobs = append(b.jobs, jobs...)
	b.live += len(jobs)
	l.queued += len(jobs)
	return b, nil
}

// open returns the batch that a job of this weight joins.
func (l *Lane[J]) open(weight int, now time.Duration) *batch[J] {
	if n := len(l.queue); n > 0 {
		last := l.queue[n-1]
		if len(last.jobs) < l.cfg.MaxJobs && (l.cfg.MaxWeight == 0 || last.weight+weight <= l.cfg.MaxWeight) {
			return last
		}
	}
	b := &batch[J]{jobs: make([]J, 0, l.lastSize)}
	b.opened, b.shortest, b.sent = now, never, never
	l.queue = append(l.queue, b)
	l.shard.batches++
	l.shard.wakeBy(l.staff(now), now)
	return b
}

// leave gives c up because its context has ended, after it had waited so long.
func (l *Lane[J]) leave(b *batch[J], c *Call, why error, waited time.Duration) {
	s := l.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if !c.waiting() {
		return
	}
	if silence := s.now() - max(c.began, s.quiet); silence < waited/2 && errors.Is(why, context.DeadlineExceeded) {
		why = fmt.Errorf("%w: %w", why, store.ErrBusy)
	}
	l.giveUp(b, c, why)
	l.dropEmpty()
}

func (l *Lane[J]) giveUp(b *batch[J], c *Call, why error) {
	if b.sent == never {
		c.givenUp = fmt.Errorf("%w: %w", why, store.ErrNotApplied)
		b.live--
		l.queued--
	} else {
		c.givenUp = &doubtError{error: why, shard: l.shard, call: c}
	}
	c.rouse()
}

func (l *Lane[J]) dropEmpty() {
	before := len(l.queue)
	l.queue = slices.DeleteFunc(l.queue, func(b *batch[J]) bool { return b.live == 0 })
	l.shard.batches -= before - len(l.queue)
}

// watch does the lane's part of [Shard.watch], and returns when it is next needed.
func (l *Lane[J]) watch(now time.Duration) time.Duration {
	s, next := l.shard, never
	for _, b := range l.flights {
		s.watchFlight(&b.flight, now)
		// By then suspect has had its turn at the other dead connections.
		b.stuck = b.stuck || now-b.sent >= s.overdue(&b.flight)*3/2
		next = min(next, l.expire(b, now))
	}
	for _, b := range l.queue {
		next = min(next, l.expire(b, now))
	}
	l.dropEmpty()
	return min(next, l.staff(now))
}

func (l *Lane[J]) expire(b *batch[J], now time.Duration) time.Duration {
	if b.shortest == never {
		return never
	}
	if soonest := b.opened + b.shortest; now < soonest {
		return soonest
	}
	next := never
	for _, j := range b.jobs {
		if c := j.call(); c.waiting() && c.timeout > 0 {
			at, err := l.shard.judge(c, &b.flight, now)
			if next = min(next, at); err != nil {
				l.giveUp(b, c, err)
			}
		}
	}
	return next
}
