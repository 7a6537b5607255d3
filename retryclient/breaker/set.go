package breaker

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/circuit"
	"github.com/weir/weir/internal/expiring"
)

// A Target names what is called. Its breaker is kept by Name.
type Target struct {
	Name string
	// Provider groups targets that tend to fail together. Empty means none.
	Provider string

	_ [0]func()
}

// An Outcome is what a call says about its target.
type Outcome uint8

// The outcomes.
const (
	OutcomeNeutral = Outcome(circuit.Neutral) // says nothing, as when the caller cancelled
	OutcomeSuccess = Outcome(circuit.Success)
	OutcomeFailure = Outcome(circuit.Failure)
)

// A Set holds a breaker for each target. It is safe for concurrent use, and
// starts no goroutine.
type Set struct {
	rules  circuit.Config
	hooks  []Hook
	logger *slog.Logger

	mu        sync.Mutex
	breakers  expiring.Map[key, *breaker]
	forgotten []*breaker // dropped by the current use of breakers, and not yet reported
}

type key struct {
	name       string
	isProvider bool
}

type breaker struct {
	key
	*circuit.Circuit
	opened []opening // a provider's latest targets to open; guarded by Set.mu
}

type opening struct {
	target *breaker
	at     time.Time
}

const maxOpenings = 8

// New returns a Set, or an error that names the field to mend.
func New(cfg Config) (*Set, error) {
	rules, err := cfg.circuit()
	if err != nil {
		return nil, err
	}
	s := &Set{rules: rules, logger: cfg.Logger}
	s.hooks = slices.DeleteFunc(slices.Clone(cfg.Hooks), func(h Hook) bool { return h == nil })
	s.breakers.Max = cmp.Or(cfg.MaxTargets, 10_000)
	s.breakers.TTL = max(10*time.Minute, rules.CoolDown, 2*rules.CoolDown, rules.Window) // doubling may overflow
	s.breakers.Dropped = func(_ key, b *breaker) { s.forgotten = append(s.forgotten, b) }
	return s, nil
}

// Run calls f unless t's breaker is open. An error or a panic from f is a
// failure, except that an error after ctx has ended counts neither way.
func (s *Set) Run(ctx context.Context, t Target, f func(context.Context) error) error {
	ticket, err := s.Allow(ctx, t)
	if err != nil {
		return err
	}
	outcome := OutcomeFailure
	defer func() { ticket.Done(ctx, outcome) }()
	if err = f(ctx); err == nil {
		outcome = OutcomeSuccess
	} else if ctx.Err() != nil {
		outcome = OutcomeNeutral
	}
	return err
}

// Check returns the [*OpenError] that Allow would, and takes no probe's place.
func (s *Set) Check(ctx context.Context, t Target) error {
	target, provider := s.find(ctx, t)
	return check(target, provider)
}

func check(target, provider *breaker) error {
	wait := target.Wait()
	if provider != nil {
		if longer := provider.Wait(); longer > wait {
			return &OpenError{Target: target.name, Provider: provider.name, RetryAfter: longer}
		}
	}
	if wait > 0 {
		return &OpenError{Target: target.name, RetryAfter: wait}
	}
	return nil
}

// Allow returns a ticket for one call to t, or an [*OpenError].
func (s *Set) Allow(ctx context.Context, t Target) (Ticket, error) {
	target, provider := s.find(ctx, t)
	if err := check(target, provider); err != nil {
		return Ticket{}, err
	}
	ticket := Ticket{set: s, target: target, provider: provider}
	if provider != nil {
		a := provider.Admit()
		if s.report(ctx, provider, a.Change); !a.Allowed {
			return Ticket{}, &OpenError{Target: target.name, Provider: provider.name, RetryAfter: a.RetryAfter}
		}
		ticket.atProvider = a.Ticket
	}
	a := target.Admit()
	if s.report(ctx, target, a.Change); !a.Allowed {
		if provider != nil {
			provider.Report(ticket.atProvider, circuit.Neutral)
		}
		return Ticket{}, &OpenError{Target: target.name, RetryAfter: a.RetryAfter}
	}
	ticket.atTarget = a.Ticket
	return ticket, nil
}

// State returns the state of the named target's own breaker.
func (s *Set) State(name string) State {
	target, _ := s.find(context.Background(), Target{Name: name})
	return State(target.State())
}

func (s *Set) find(ctx context.Context, t Target) (target, provider *breaker) {
	now := time.Now()
	s.mu.Lock()
	target = s.get(key{name: t.Name}, now)
	if t.Provider != "" {
		provider = s.get(key{t.Provider, true}, now)
	}
	forgotten := s.forgotten
	s.forgotten = nil
	s.mu.Unlock()
	for _, b := range forgotten {
		s.report(ctx, b, circuit.Change{From: b.State(), To: circuit.Closed})
	}
	return target, provider
}

func (s *Set) get(k key, now time.Time) *breaker {
	b, ok := s.breakers.Get(k, now)
	if !ok {
		k.name = strings.Clone(k.name) // it may be a slice of a long URL
		b = &breaker{key: k, Circuit: circuit.New(s.rules)}
		s.breakers.Set(k, b, now)
	}
	return b
}

func (s *Set) report(ctx context.Context, b *breaker, c circuit.Change) {
	if !c.Happened() {
		return
	}
	e := Event{Name: b.name, IsProvider: b.isProvider, From: State(c.From), To: State(c.To)}
	for _, hook := range s.hooks {
		hook(ctx, e)
	}
	logger := cmp.Or(s.logger, slog.Default())
	if e.From == Closed {
		logger.WarnContext(ctx, "breaker opened", "name", e.Name, "provider", e.IsProvider, "cool_down", s.rules.CoolDown)
	} else if e.To == Closed {
		logger.InfoContext(ctx, "breaker closed", "name", e.Name, "provider", e.IsProvider)
	}
}

// A Ticket is leave to make one call. The zero Ticket does nothing.
type Ticket struct {
	set                  *Set
	target, provider     *breaker
	atTarget, atProvider circuit.Ticket
}

// Probe reports whether other calls are being refused until this one is done.
func (t Ticket) Probe() bool { return t.atTarget.Probe() || t.atProvider.Probe() }

// Done reports how the call ended. Call it once.
func (t Ticket) Done(ctx context.Context, o Outcome) {
	if t.set == nil {
		return
	}
	change := t.target.Report(t.atTarget, circuit.Outcome(o))
	t.set.report(ctx, t.target, change)
	if t.provider == nil {
		return
	}
	if t.atProvider.Probe() {
		if o == OutcomeFailure && t.atTarget.Probe() {
			o = OutcomeNeutral // a target that was known to fail says nothing new of its provider
		}
		t.set.report(ctx, t.provider, t.provider.Report(t.atProvider, circuit.Outcome(o)))
	}
	if change.To == circuit.Open && t.set.anotherFails(t.provider, t.target) && change.From == circuit.Closed {
		t.set.report(ctx, t.provider, t.provider.Trip())
	}
}

// anotherFails records that target has opened, and reports whether another of
// the provider's targets opened lately and has not closed since.
func (s *Set) anotherFails(provider, target *breaker) bool {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	others := slices.DeleteFunc(provider.opened, func(o opening) bool {
		return o.target.name == target.name || o.target.State() == circuit.Closed || now.Sub(o.at)/2 > s.rules.CoolDown
	})
	provider.opened = append(others[max(len(others)-maxOpenings+1, 0):], opening{target, now})
	return len(others) > 0
}
