package breaker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/weir/weir/internal/circuit"
)

// Config sets up a [Set]. The zero value opens after 5 failures in a row, for 30 s.
type Config struct {
	// Failures in a row open a breaker. Zero means 5, or no such rule if
	// FailureRatio is set.
	Failures int
	// FailureRatio opens a breaker when that share of the calls in the last
	// Window failed. Zero means no such rule.
	FailureRatio float64
	// MinCalls is the fewest calls in a Window that FailureRatio judges. Zero means 20.
	MinCalls int
	// Window is how long a call counts toward FailureRatio. Zero means 60 s.
	Window time.Duration
	// CoolDown is how long a breaker stays open. Zero means 30 s.
	CoolDown time.Duration
	// Probes is how many calls may run at once while half-open. The first result
	// decides. Zero means 1.
	Probes int
	// ProbeTimeout is how long a probe keeps its place. Zero means CoolDown.
	ProbeTimeout time.Duration
	// MaxTargets bounds the breakers kept, providers included. The least recently
	// used is forgotten first, and any after 10 minutes unused, or longer if
	// CoolDown or Window need it. Zero means 10,000.
	MaxTargets int
	// Hooks are told of each change of state.
	Hooks []Hook
	// Logger is told of each opening and closing. Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

func (cfg Config) circuit() (circuit.Config, error) {
	for _, field := range []struct {
		name     string
		negative bool
	}{
		{"Failures", cfg.Failures < 0}, {"MinCalls", cfg.MinCalls < 0}, {"Window", cfg.Window < 0},
		{"CoolDown", cfg.CoolDown < 0}, {"Probes", cfg.Probes < 0}, {"ProbeTimeout", cfg.ProbeTimeout < 0},
		{"MaxTargets", cfg.MaxTargets < 0},
	} {
		if field.negative {
			return circuit.Config{}, fmt.Errorf("breaker: Config.%s is negative; use a positive value, or 0 for the default", field.name)
		}
	}
	if !(cfg.FailureRatio >= 0 && cfg.FailureRatio <= 1) {
		return circuit.Config{}, fmt.Errorf("breaker: Config.FailureRatio is %v; use a share from 0 to 1, such as 0.5 for half", cfg.FailureRatio)
	}
	if cfg.Failures == 0 && cfg.FailureRatio == 0 {
		cfg.Failures = 5
	}
	return circuit.Config{
		Failures: cfg.Failures, Ratio: cfg.FailureRatio, MinCalls: cmp.Or(cfg.MinCalls, 20), Window: cmp.Or(cfg.Window, time.Minute),
		CoolDown: cmp.Or(cfg.CoolDown, 30*time.Second), Probes: cfg.Probes, ProbeTimeout: cfg.ProbeTimeout,
	}, nil
}

// A State is where a breaker stands.
type State uint8

// The states.
const (
	Closed   = State(circuit.Closed)
	Open     = State(circuit.Open)
	HalfOpen = State(circuit.HalfOpen)
)

// String returns "closed", "open" or "half_open".
func (s State) String() string {
	switch s {
	case Open:
		return "open"
	case HalfOpen:
		return "half_open"
	default:
		return "closed"
	}
}

// A Hook observes a Set. It runs on the goroutine of the call that caused the
// change, with no lock held, so it can see near-simultaneous changes out of order.
type Hook func(context.Context, Event)

// An Event is a change of state. A breaker that is forgotten changes to Closed.
type Event struct {
	// Name is the target's name, or the provider's.
	Name string
	// IsProvider says which.
	IsProvider bool
	From, To   State

	_ [0]func()
}

// An OpenError is a call that a breaker refused.
type OpenError struct {
	// Target is the target that was asked for.
	Target string
	// Provider is set if it was the provider's breaker that refused.
	Provider string
	// RetryAfter is the time until a probe can go.
	RetryAfter time.Duration

	_ [0]func()
}

func (e *OpenError) Error() string {
	wait := e.RetryAfter.Round(time.Millisecond)
	if e.Provider != "" {
		return fmt.Sprintf("breaker: provider %q of %q is open; retry in %v", e.Provider, e.Target, wait)
	}
	return fmt.Sprintf("breaker: %q is open; retry in %v", e.Target, wait)
}
