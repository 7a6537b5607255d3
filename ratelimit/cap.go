package ratelimit

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/waitq"
	"github.com/weir/weir/store"
)

// capRetryAfter is what a refused caller is told. Nobody knows when a slot will be free.
const capRetryAfter = time.Second

// A Cap limits how many requests of one key run at once. With a Store, that is
// across all replicas: a slot is renewed while it is held, and comes back 4 s
// after its replica's death at the latest.
//
//	slot, err := c.Acquire(ctx, account)
//	if err != nil || !slot.Allowed {
//		// Refuse.
//	}
//	defer slot.Release()
//
// A Cap is safe for concurrent use. Once the store has every release, it owns no goroutine or timer.
type Cap struct {
	store  store.Slots // nil: counts alone decides
	guard  guard
	max    int
	maxFor func(context.Context, string) (int, error)
	hooks  []CapHook
	lines  waitq.Lines[struct{}]

	mu     sync.Mutex
	counts map[string]int // this replica's slots, by key
	held   map[*holding]struct{}
	closed atomic.Bool // written under mu
}

// A Slot is a Cap's answer. A refusal is a Slot, not an error.
type Slot struct {
	// Allowed says that the request may go ahead. It must then call Release.
	Allowed bool
	// Degraded says that the store failed, and the outage policy decided.
	Degraded bool

	unavailable bool

	// Max is the key's cap.
	Max int
	// RetryAfter is, for a refusal, a short time after which to try again. It is
	// no promise, and it is zero if the cap is 0.
	RetryAfter time.Duration

	holding *holding
}

// Release frees the slot, and waits for the store for at most the Cap's Timeout.
// It does nothing for a refusal, or for a Slot that has been released, through
// any copy. If the store misses the release, it is told again in the background.
func (s Slot) Release() {
	if s.holding != nil {
		_ = s.holding.release(s.holding.ctx) // the hooks are told, and it is tried again
	}
}

// Unavailable reports a refusal by OutageRefuse, after Shutdown, or because the
// store was too busy to answer in time. It says nothing about the key. Over HTTP it is a 503, not a 429.
func (s Slot) Unavailable() bool { return s.unavailable }

// Name returns the Cap's namespace.
func (c *Cap) Name() string { return c.guard.name }

// InFlight returns the slots that this replica holds, over all keys.
func (c *Cap) InFlight() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.held)
}

// Acquire takes one of key's slots if one is free. The slot outlives ctx: only
// Release frees it.
//
// A store's failure is not an error: the outage policy decides. The errors are
// [ErrNoLimits] and, if it has ended already, ctx's own.
func (c *Cap) Acquire(ctx context.Context, key string) (Slot, error) {
	return (&SlotRequest{Cap: c, Key: key}).Acquire(ctx)
}

// A SlotRequest asks for one of a key's slots. Only Cap and Key are needed.
type SlotRequest struct {
	Cap *Cap
	Key string
	// Max applies in place of the Cap's own. Nil means that one.
	Max *int
	// Shadow, Label and MaxWait are as in a [Charge].
	Shadow  bool
	Label   string
	MaxWait time.Duration

	_ [0]func()
}

// Acquire is [Cap.Acquire] for r.
func (r *SlotRequest) Acquire(ctx context.Context) (Slot, error) {
	a := r.begin(ctx)
	if r.MaxWait <= 0 {
		return a.finish(a.try(ctx))
	}
	bounded, cancel := context.WithTimeout(ctx, r.MaxWait)
	defer cancel()
	err := a.wait(bounded)
	if err != nil && a.slot.RetryAfter == 0 && bounded.Err() != nil {
		err = a.try(ctx) // MaxWait ran out before the key's cap was known
	} else if a.slot.RetryAfter > 0 {
		err = nil
	}
	return a.finish(err)
}

// Usage returns how many of key's slots are held, across all replicas, and its
// cap. It takes none. While the store fails it returns an error.
func (c *Cap) Usage(ctx context.Context, key string) (held, most int, err error) {
	return (&SlotRequest{Cap: c, Key: key}).Usage(ctx)
}

// Usage is [Cap.Usage] for r's key and cap.
func (r *SlotRequest) Usage(ctx context.Context) (held, most int, err error) {
	c, a := r.Cap, r.begin(ctx)
	if err := a.findMax(ctx); err != nil {
		return 0, 0, err
	}
	if c.store == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.counts[r.Key], a.max, nil
	}
	a.holder = rand.Text() // nobody's, so renewing it changes nothing
	res, err := a.ask(ctx, c.guard.timeout, &a.call, store.Slots.RenewSlot, 0)
	if a.emit(CapEvent{Outcome: OutcomePeeked}, a.call); err != nil {
		return 0, 0, fmt.Errorf("ratelimit: the store failed: %w", err)
	}
	return res.InFlight, a.max, nil
}

// An acquisition is one call of Acquire or Wait.
type acquisition struct {
	*holding // the same in every try, so that one whose reply was lost is not counted twice

	slot   Slot
	call   storeCall // the one behind slot, until the hooks have been told
	waited time.Duration
}

func (r *SlotRequest) begin(ctx context.Context) acquisition {
	return acquisition{holding: &holding{SlotRequest: *r, ctx: context.WithoutCancel(ctx)}}
}

// findMax looks up the key's cap, unless ctx has ended.
func (a *acquisition) findMax(ctx context.Context) (err error) {
	switch c := a.Cap; {
	case ctx.Err() != nil:
		return ctx.Err()
	case a.Max != nil:
		a.max = *a.Max
	case c.maxFor == nil:
		a.max = c.max
	default:
		a.max, err = c.maxFor(ctx, a.Key)
	}
	if err == nil && a.max < 0 {
		err = fmt.Errorf("the cap is %d; for no cap, return Uncapped", a.max)
	}
	if err != nil {
		a.slot, a.max = Slot{}, 0
		return fmt.Errorf("%w: CapConfig.MaxFor: %w", ErrNoLimits, err)
	}
	return nil
}

// try makes one decision. Once begun it is seen through, so that a cancellation
// cannot leave a slot behind.
func (a *acquisition) try(ctx context.Context) error {
	if err := a.findMax(ctx); err != nil {
		return err
	}
	c, most, asked := a.Cap, a.max, time.Now()
	a.slot, a.call, a.degraded = Slot{Max: a.max}, storeCall{}, false
	// A key that is full here is refused here, so a flood does not reach the store.
	// OutageAllow has to ask, since it admits even that key while the store fails.
	counted := c.store != nil && most != Uncapped
	if counted && (most == 0 || c.guard.onOutage != OutageAllow && c.isFull(a.Key, most)) {
		most = 0
	} else if counted {
		most = a.askStore()
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() || c.counts[a.Key] >= most {
		if a.slot.unavailable = a.slot.unavailable || c.closed.Load(); a.max > 0 || c.closed.Load() {
			a.slot.RetryAfter = capRetryAfter
		}
		return nil
	}
	c.counts[a.Key]++
	c.held[a.holding] = struct{}{}
	if counted {
		a.startLease(asked)
	}
	a.slot.Allowed, a.slot.holding = true, a.holding
	return nil
}

// askStore returns how many of the key's slots this replica may hold, this one included.
func (a *acquisition) askStore() (most int) {
	if a.holder == "" {
		a.holder = rand.Text()
	}
	g := &a.Cap.guard
	res, err := a.ask(a.ctx, g.timeout, &a.call, store.Slots.AcquireSlot, a.max)
	a.sent = res.Held || err != nil && (a.sent || !errors.Is(err, store.ErrNotApplied))
	a.degraded = err != nil && !errors.Is(err, store.ErrBusy) // a busy store has the answer, so there is no guessing
	a.slot.Degraded = a.degraded
	switch {
	case res.Held, a.degraded && g.onOutage == OutageAllow:
		return Uncapped
	case a.degraded && g.onOutage == OutageLocal:
		return (a.max-1)/g.replicas() + 1
	}
	a.slot.unavailable = err != nil
	return 0
}

func (a *acquisition) finish(err error) (Slot, error) {
	e := CapEvent{Outcome: OutcomeRefused, Waited: a.waited}
	if a.slot.Allowed {
		e.Outcome = OutcomeAllowed
	} else if err != nil && a.slot.RetryAfter == 0 {
		e.Outcome, e.Err = OutcomeError, err
	}
	if a.emit(e, a.call); !a.slot.Allowed && a.sent {
		go a.withdraw(time.Now()) // the caller has had its Timeout
	}
	return a.slot, err
}

func (c *Cap) isFull(key string, most int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed.Load() || c.counts[key] >= most
}
