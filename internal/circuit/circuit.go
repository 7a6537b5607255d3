// Package circuit decides when to stop calling something that fails, and when
// to try it again.
//
//	Closed   → Open      Failures in a row, or Ratio of the calls in Window
//	Open     → HalfOpen  the first call after CoolDown
//	HalfOpen → Closed    a probe succeeds
//	HalfOpen → Open      a probe fails
//
// Each change starts a new generation, and a result from an earlier generation
// is dropped. A probe that never reports loses its place after ProbeTimeout.
package circuit

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/rolling"
)

// A State is where a circuit stands.
type State uint8

// The states.
const (
	Closed State = iota
	Open
	HalfOpen
)

// An Outcome is what a call says about the thing that it called.
type Outcome uint8

// The outcomes.
const (
	Neutral Outcome = iota // counts neither way, and frees a probe's place
	Success
	Failure
)

// Config holds a circuit's rules. Its owner validates it and fills in defaults.
type Config struct {
	// Failures in a row open the circuit. Zero turns this rule off.
	Failures int
	// Ratio opens it when that share of at least MinCalls calls in the last
	// Window failed. Zero turns this rule off.
	Ratio    float64
	MinCalls int
	Window   time.Duration
	// CoolDown is how long it stays open.
	CoolDown time.Duration
	// Probes is how many calls may run at once while half-open. Zero means 1.
	Probes int
	// ProbeTimeout is how long a probe keeps its place. Zero means CoolDown.
	ProbeTimeout time.Duration
	// Now is the clock. Nil means time.Now.
	Now func() time.Time
}

// A Ticket stands for one admitted call.
type Ticket struct {
	generation uint64
	probe      uint64 // zero for a call admitted while closed
}

// Probe reports whether the call was admitted while half-open.
func (t Ticket) Probe() bool { return t.probe != 0 }

// A Change is a move between states. Exactly one caller is told of each.
type Change struct{ From, To State }

// Happened reports whether the state moved.
func (c Change) Happened() bool { return c.From != c.To }

// An Admission answers a request to make a call.
type Admission struct {
	Allowed bool
	// Ticket goes to Report, if the call is allowed.
	Ticket Ticket
	// RetryAfter is, for a refusal, the time until a probe is sure of a place.
	RetryAfter time.Duration
	Change     Change
}

// A Circuit is safe for concurrent use. While it is closed and has no Ratio,
// calls that succeed take no lock and read no clock.
type Circuit struct {
	cfg    Config
	word   atomic.Uint64 // generation<<2 | state; written under mu
	streak atomic.Int64  // failures in a row; written under mu

	mu            sync.Mutex
	openUntil     time.Time
	probes        []probe // oldest first
	lastProbe     uint64
	epoch         time.Time // what calls and failed count time from
	calls, failed rolling.Counter
}

type probe struct {
	id    uint64
	until time.Time
}

// New returns a closed circuit.
func New(cfg Config) *Circuit {
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	if cfg.ProbeTimeout == 0 {
		cfg.ProbeTimeout = cfg.CoolDown
	}
	cfg.Probes = max(cfg.Probes, 1)
	return &Circuit{cfg: cfg}
}

func (c *Circuit) load() (generation uint64, s State) {
	w := c.word.Load()
	return w >> 2, State(w & 3)
}

// State returns the state. An open circuit stays Open until a call comes to probe it.
func (c *Circuit) State() State {
	_, s := c.load()
	return s
}

// Admit says whether a call may go ahead.
func (c *Circuit) Admit() Admission {
	if generation, s := c.load(); s == Closed {
		return Admission{Allowed: true, Ticket: Ticket{generation: generation}}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.cfg.Now()
	if wait := c.wait(now); wait > 0 {
		return Admission{RetryAfter: wait}
	}
	a := Admission{Allowed: true}
	if c.State() == Open {
		a.Change = c.move(HalfOpen)
	}
	generation, s := c.load()
	a.Ticket.generation = generation
	if s == HalfOpen {
		c.lastProbe++
		a.Ticket.probe = c.lastProbe
		c.probes = append(c.probes, probe{c.lastProbe, now.Add(c.cfg.ProbeTimeout)})
	}
	return a
}

// Wait returns the RetryAfter that Admit would give, or zero, and admits nothing.
func (c *Circuit) Wait() time.Duration {
	if c.State() == Closed {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.wait(c.cfg.Now())
}

func (c *Circuit) wait(now time.Time) time.Duration {
	if c.State() == Open {
		return max(c.openUntil.Sub(now), 0)
	}
	c.probes = slices.DeleteFunc(c.probes, func(p probe) bool { return !p.until.After(now) })
	if len(c.probes) < c.cfg.Probes {
		return 0
	}
	return c.probes[0].until.Sub(now)
}

// Report records how an admitted call ended. Call it at most once for a ticket.
func (c *Circuit) Report(t Ticket, o Outcome) Change {
	if !t.Probe() && (o == Neutral || o == Success && c.cfg.Ratio == 0 && c.streak.Load() == 0) {
		return Change{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	generation, s := c.load()
	switch {
	case t.generation != generation:
	case o == Neutral:
		c.probes = slices.DeleteFunc(c.probes, func(p probe) bool { return p.id == t.probe })
	case s == HalfOpen && o == Success:
		return c.move(Closed)
	case s == HalfOpen || c.count(o):
		return c.move(Open)
	}
	return Change{}
}

// Trip opens a closed circuit, for an owner with a rule of its own.
func (c *Circuit) Trip() Change {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.State() != Closed {
		return Change{}
	}
	return c.move(Open)
}

// count adds the outcome of a call made while closed, and reports whether to open.
func (c *Circuit) count(o Outcome) bool {
	if o == Success {
		c.streak.Store(0)
	} else if n := c.streak.Add(1); c.cfg.Failures > 0 && n >= int64(c.cfg.Failures) {
		return true
	}
	if c.cfg.Ratio == 0 {
		return false
	}
	now := c.cfg.Now()
	if c.epoch.IsZero() {
		c.epoch = now
	}
	tick := rolling.Tick(now.Sub(c.epoch), c.cfg.Window)
	c.calls.Add(tick, 1)
	if o == Success {
		return false
	}
	c.failed.Add(tick, 1)
	calls := c.calls.Sum(tick)
	return calls >= int64(c.cfg.MinCalls) && float64(c.failed.Sum(tick))/float64(calls) >= c.cfg.Ratio
}

func (c *Circuit) move(to State) Change {
	generation, from := c.load()
	c.word.Store((generation+1)<<2 | uint64(to))
	c.streak.Store(0)
	c.probes = c.probes[:0]
	c.calls, c.failed = rolling.Counter{}, rolling.Counter{}
	if to == Open {
		c.openUntil = c.cfg.Now().Add(c.cfg.CoolDown)
	}
	return Change{from, to}
}
