package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/weir/weir/store"
)

// Uncapped is the cap that admits everything and touches no store.
const Uncapped = math.MaxInt

// CapConfig configures a [Cap]. It needs either Max or MaxFor.
type CapConfig struct {
	// Name is the Cap's namespace in the store, and its name in logs and events.
	// Replicas share slots by using the same one. It is required with Store;
	// without, empty means "default".
	Name string

	// Store counts the slots of all replicas. Nil means that the Cap counts in
	// this process alone.
	Store store.Slots

	// Max is how many slots each key may hold at once, or Uncapped.
	Max int

	// MaxFor gives one key's cap, for plans and tiers. Zero refuses everything.
	// It is called for each request, so it should be quick. An error or a negative
	// cap makes the call fail with ErrNoLimits, and never admits.
	MaxFor func(ctx context.Context, key string) (int, error)

	// Timeout bounds a store call that a caller waits for. Zero means 50 ms.
	Timeout time.Duration

	// OnOutage decides when the store fails or times out. Zero means OutageLocal.
	OnOutage Outage

	// MaxWaiters bounds the callers that Wait holds for one key. Ten times as many
	// may wait over all keys. Zero means 1,000.
	MaxWaiters int

	// Hooks are told of every decision, release and store call, in this order.
	Hooks []CapHook

	// Logger is told when the store starts to fail and when it recovers. Nil
	// means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

func (cfg *CapConfig) check() error {
	switch v := reflect.ValueOf(cfg.Store); {
	case v.Kind() == reflect.Pointer && v.IsNil():
		return errors.New("CapConfig.Store holds a nil pointer; pass a store, or leave the field out to count in this process")
	case cfg.Store != nil && cfg.Name == "":
		return errors.New(`CapConfig.Name is required with a Store; give each cap its own, such as "exports"`)
	case cfg.Max <= 0 && cfg.MaxFor == nil:
		return fmt.Errorf("CapConfig.Max is %d; use 1 or more, or Uncapped, or set CapConfig.MaxFor", cfg.Max)
	case cfg.Max != 0 && cfg.MaxFor != nil:
		return errors.New("CapConfig.Max and CapConfig.MaxFor are both set; return the default cap from the function")
	case cfg.Timeout < 0:
		return errors.New("CapConfig.Timeout is negative; leave it zero for 50 ms")
	case cfg.OnOutage > OutageRefuse:
		return errors.New("CapConfig.OnOutage is unknown; use OutageLocal, OutageAllow or OutageRefuse")
	case cfg.MaxWaiters < 0 || cfg.MaxWaiters > mostWaiters:
		return fmt.Errorf("CapConfig.MaxWaiters must be from 0 to %d; leave it zero for 1,000", mostWaiters)
	case slices.ContainsFunc(cfg.Hooks, func(h CapHook) bool { return h == nil }):
		return errors.New("CapConfig.Hooks holds a nil hook; leave it out")
	}
	return nil
}

// NewCap returns a Cap. It does not wait for the store.
func NewCap(cfg CapConfig) (*Cap, error) {
	if err := cfg.check(); err != nil {
		return nil, fmt.Errorf("ratelimit: %w", err)
	}
	c := &Cap{
		name: cmp.Or(cfg.Name, "default"), store: cfg.Store, max: cfg.Max, maxFor: cfg.MaxFor,
		timeout: cmp.Or(cfg.Timeout, defaultTimeout), onOutage: cfg.OnOutage, hooks: slices.Clone(cfg.Hooks),
		counts: map[string]int{}, held: map[*holding]struct{}{},
	}
	c.lines.MaxPerKey = cmp.Or(cfg.MaxWaiters, defaultMaxWaiters)
	c.lines.MaxTotal = 10 * c.lines.MaxPerKey
	sharded, _ := cfg.Store.(store.Sharded)
	c.guard = newGuard(c.name, sharded, cmp.Or(cfg.Logger, slog.Default()))
	if c.fleet, _ = cfg.Store.(store.Fleet); c.fleet != nil {
		c.fleet.Join(c.name)
	}
	return c, nil
}
