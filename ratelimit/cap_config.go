package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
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

	// Timeout is as in [Config], for the calls that a caller waits for.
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

// NewCap returns a Cap. It does not wait for the store.
func NewCap(cfg CapConfig) (*Cap, error) {
	common := settings{cfg.Name, cfg.Store, cfg.Timeout, cfg.OnOutage, cfg.MaxWaiters, cfg.Logger}
	err := check(common, cfg.Hooks)
	switch {
	case cfg.Max <= 0 && cfg.MaxFor == nil:
		err = fmt.Errorf(".Max is %d; use 1 or more, or Uncapped, or set CapConfig.MaxFor", cfg.Max)
	case cfg.Max != 0 && cfg.MaxFor != nil:
		err = errors.New(".Max and CapConfig.MaxFor are both set; return the default cap from the function")
	}
	if err != nil {
		return nil, fmt.Errorf("ratelimit: CapConfig%w", err)
	}
	c := &Cap{
		store: cfg.Store, max: cfg.Max, maxFor: cfg.MaxFor, hooks: slices.Clone(cfg.Hooks),
		counts: map[string]int{}, held: map[*holding]struct{}{},
	}
	c.guard.open(common)
	bound(&c.lines, cfg.MaxWaiters)
	return c, nil
}
