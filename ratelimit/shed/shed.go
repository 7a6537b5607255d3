package shed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"github.com/weir/weir/internal/waitq"
)

// ErrOverloaded is returned by [Shedder.Do] for work that it refused to run.
var ErrOverloaded = errors.New("shed: overloaded")

// Config configures a Shedder. The zero value adapts its limit to latency.
type Config struct {
	// Name tells Shedders apart in events and logs. Empty means "default".
	Name string

	// Limit fixes the number of requests in flight. Zero means that the limit
	// adapts to latency.
	Limit int

	// MinLimit and MaxLimit bound an adaptive limit. MaxLimit also bounds all the
	// work that runs, with or without a [Slot]. Zero means 1 and 10,000.
	MinLimit, MaxLimit int

	// InitialLimit is where an adaptive limit starts, and the least that it
	// rests at without overload. Set it if a process that has just started
	// needs more in flight at once. Zero means a start at 200, and rest at 50.
	InitialLimit int

	// MaxWaiters bounds the requests that wait for a slot. Zero means 1,000, and
	// a negative number that none may wait.
	MaxWaiters int

	// MaxWait bounds the wait for a slot. An adaptive Shedder waits far less
	// during a lasting overload. Zero means 1 s.
	MaxWait time.Duration

	// Hooks are told of every request, when it is admitted or refused.
	Hooks []Hook

	// Logger is told when shedding starts, at most once a minute. Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

// A Shedder limits the work in flight in this process. It is safe for
// concurrent use, owns no goroutine and needs no Close.
type Shedder struct {
	name    string
	maxWait time.Duration
	hooks   []Hook
	log     *slog.Logger
	epoch   time.Time

	mu         sync.Mutex
	gate       gate
	quietUntil time.Duration // no log line before this
}

// New returns a Shedder, or an error that names the field to mend.
func New(cfg Config) (*Shedder, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	s := &Shedder{
		name:    cmp.Or(cfg.Name, "default"),
		maxWait: cmp.Or(cfg.MaxWait, time.Second),
		hooks:   append([]Hook(nil), cfg.Hooks...),
		log:     cmp.Or(cfg.Logger, slog.Default()),
		epoch:   time.Now(),
	}
	s.gate.limit, s.gate.maxQueue = cfg.Limit, max(cmp.Or(cfg.MaxWaiters, 1000), 0)
	for i := range s.gate.lanes {
		s.gate.lanes[i].init(s.gate.maxQueue)
	}
	if cfg.Limit == 0 {
		lo, hi := cfg.bounds()
		s.gate.limit = min(max(cmp.Or(cfg.InitialLimit, 200), lo), hi)
		floor := min(cmp.Or(cfg.InitialLimit, 50), s.gate.limit)
		s.gate.tuner = &tuner{min: lo, max: hi, floor: floor, limit: s.gate.limit, maxWait: s.maxWait}
	}
	return s, nil
}

func (cfg Config) bounds() (lo, hi int) {
	return cmp.Or(cfg.MinLimit, 1), cmp.Or(cfg.MaxLimit, max(10_000, cfg.MinLimit, cfg.InitialLimit))
}

func (cfg Config) validate() error {
	for _, f := range []struct {
		name  string
		value int
	}{{"Limit", cfg.Limit}, {"MinLimit", cfg.MinLimit}, {"MaxLimit", cfg.MaxLimit}, {"InitialLimit", cfg.InitialLimit}} {
		if f.value < 0 {
			return fmt.Errorf("shed: Config.%s is %d; use a positive number, or 0 for the default", f.name, f.value)
		}
		if cfg.Limit > 0 && f.value > 0 && f.name != "Limit" {
			return fmt.Errorf("shed: Config.Limit fixes the limit, so Config.%s has no effect; leave one of them 0", f.name)
		}
	}
	switch lo, hi := cfg.bounds(); {
	case lo > hi:
		return fmt.Errorf("shed: Config.MinLimit is %d, above MaxLimit %d; lower it", lo, hi)
	case cfg.InitialLimit != 0 && (cfg.InitialLimit < lo || cfg.InitialLimit > hi):
		return fmt.Errorf("shed: Config.InitialLimit is %d; use a number from MinLimit %d to MaxLimit %d", cfg.InitialLimit, lo, hi)
	case cfg.MaxWait < 0:
		return fmt.Errorf("shed: Config.MaxWait is %v; use a positive duration, or a negative MaxWaiters to turn waiting off", cfg.MaxWait)
	}
	for i, hook := range cfg.Hooks {
		if hook == nil {
			return fmt.Errorf("shed: Config.Hooks[%d] is nil; leave it out", i)
		}
	}
	return nil
}

// Do waits for a slot, runs work on the caller's goroutine and returns its
// error. If no slot comes in time, Do returns [ErrOverloaded], and if ctx ends
// first, ctx's error. In both cases work has not run.
//
// The slot is freed when work returns or panics. An adaptive limit counts only
// work that returns nil as throughput, so return an error for a failure that
// overload can cause, such as a timeout, and nil for a caller's own mistake.
func (s *Shedder) Do(ctx context.Context, priority Priority, work func(context.Context) error) error {
	t, r, err := s.enter(ctx, Request{Priority: priority})
	if err != nil {
		return err
	}
	defer func() { s.finish(&t, r) }()
	err = work(ctx)
	r.succeeded = err == nil
	return err
}

// A Request says how a client's work ranks.
type Request struct {
	Priority Priority

	// Tenant says whose work it is. Within a priority, a free slot goes to the
	// waiting tenant that holds the fewest, and the longest line is refused
	// first. Empty is one tenant like any other.
	Tenant string

	_ [0]func()
}

// Serve is [Shedder.Do] for work that has a client. Tenants share the slots
// fairly, and work can say when it waits for its client: see [Slot].
func (s *Shedder) Serve(ctx context.Context, req Request, work func(context.Context) error) error {
	t, r, err := s.enter(ctx, req)
	if err != nil {
		return err
	}
	slot, succeeded := &Slot{shedder: s, ticket: t, run: r}, false
	defer func() { slot.end(succeeded) }()
	if s.gate.tuner != nil { // a fixed limit may stand for something that waiting work still holds
		slot.outer, slot.ctx = SlotFrom(ctx), slotContext{ctx, slot}
		ctx = &slot.ctx
	}
	err = work(ctx)
	succeeded = err == nil
	return err
}

// enter waits for a slot, and tells the hooks. With a nil error, the caller holds one.
func (s *Shedder) enter(ctx context.Context, req Request) (ticket, run, error) {
	t := ticket{priority: min(max(req.Priority, PriorityLow), PriorityCritical), arrived: s.now()}
	err := s.admit(ctx, &t, req.Tenant)
	unclaimed := err == nil
	defer func() {
		if unclaimed { // a hook has panicked
			s.abandon(&t)
		}
	}()
	for _, hook := range s.hooks {
		hook(ctx, Event{Name: s.name, Priority: t.priority, Outcome: t.outcome, Waited: t.decided - t.arrived})
	}
	unclaimed = false
	r := run{admitted: t.decided, started: t.decided}
	if err == nil && s.gate.tuner != nil {
		// Requests that wait for a CPU have not arrived yet, so no limit sees
		// them. Going to the back of the scheduler's queue lets them arrive and
		// be counted, and makes that wait a part of the measured latency.
		runtime.Gosched()
		r.started = s.now()
	}
	return t, r, err
}

// admit settles t's outcome, and returns nil if t holds a slot.
func (s *Shedder) admit(ctx context.Context, t *ticket, tenant string) error {
	if err := ended(ctx); err != nil {
		t.outcome, t.decided = OutcomeAbandoned, t.arrived
		return err
	}
	s.mu.Lock()
	w := s.gate.arrive(s.now(), t, tenant)
	s.mu.Unlock()
	if w != nil {
		*t = s.wait(ctx, w)
		if gone := ended(ctx); gone != nil {
			if t.outcome == OutcomeAdmitted {
				s.abandon(t)
			}
			t.outcome = OutcomeAbandoned
			return gone
		}
	}
	if t.outcome != OutcomeAdmitted {
		s.warn(ctx, t)
		return ErrOverloaded
	}
	return nil
}

// wait returns w's ticket once it is settled. Only the gate takes a waiter out
// of its line, since it ranks the lines by their length.
func (s *Shedder) wait(ctx context.Context, w *waitq.Waiter[ticket]) ticket {
	ctx, cancel := context.WithTimeout(ctx, s.maxWait)
	defer cancel()
	stop := context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.gate.expire(s.now(), w)
	})
	defer stop()
	_ = w.Wait(context.Background(), &s.mu) // the ticket says more
	return w.Value
}

// ended is ctx.Err, which lags behind the deadline on a busy machine.
func ended(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return nil
}

func (s *Shedder) finish(t *ticket, r run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gate.finish(s.now(), t, r)
}

func (s *Shedder) abandon(t *ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gate.abandon(s.now(), t)
}

func (s *Shedder) warn(ctx context.Context, t *ticket) {
	s.mu.Lock()
	due, limit := t.decided >= s.quietUntil, s.gate.limit
	if due {
		s.quietUntil = t.decided + time.Minute
	}
	s.mu.Unlock()
	if due {
		s.log.WarnContext(ctx, "shed: shedding load", "name", s.name, "limit", limit,
			"priority", t.priority.String(), "outcome", t.outcome.String())
	}
}

func (s *Shedder) now() time.Duration { return time.Since(s.epoch) }

// Stats is a Shedder's state at one moment.
type Stats struct {
	// Name is Config.Name.
	Name string
	// Limit is the number of requests that may be in flight just now.
	Limit int
	// InFlight is the number that hold a slot. It is above Limit for a while
	// after the limit has fallen. Work that waits for a slow client holds none.
	InFlight int
	// Queued is the number that wait for one.
	Queued int

	_ [0]func()
}

// Stats returns the current state.
func (s *Shedder) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gate.rest(s.now())
	return Stats{Name: s.name, Limit: s.gate.limit, InFlight: s.gate.inFlight, Queued: s.gate.queued()}
}
