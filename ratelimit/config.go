package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"github.com/weir/weir/internal/limittable"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// Config configures a [Limiter]. It needs either Limits or LimitsFor.
type Config struct {
	// Name is the Limiter's namespace in the store, and its name in logs and
	// events. Replicas share limits by using the same one. It is required with
	// Store; without, empty means "default".
	Name string

	// Store holds the state. Nil means a memory store of its own.
	Store store.Limiter

	// Limits apply to every key, all or nothing. There may be up to 16.
	Limits []Limit

	// LimitsFor gives one key's limits, for plans and tiers. It is called for each
	// decision, so it should be quick. An error, an empty list or an invalid limit
	// makes the call fail with ErrNoLimits, and never admits.
	LimitsFor func(ctx context.Context, key string) ([]Limit, error)

	// Timeout bounds one store call. Zero means 50 ms.
	Timeout time.Duration

	// OnOutage decides when the store fails or times out. Zero means OutageLocal.
	OnOutage Outage

	// MaxWaiters bounds the callers that Wait holds for one key. Ten times as many
	// may wait over all keys. Zero means 1,000.
	MaxWaiters int

	// Hooks are told of every decision and store failure, in this order.
	Hooks []Hook

	// Logger is told when the store starts to fail and when it recovers. Nil
	// means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

const (
	defaultTimeout    = 50 * time.Millisecond
	defaultMaxWaiters = 1000
	mostWaiters       = 10_000_000
)

func (cfg *Config) check() error {
	switch v := reflect.ValueOf(cfg.Store); {
	case v.Kind() == reflect.Pointer && v.IsNil():
		return errors.New("Config.Store holds a nil pointer; pass a store, or leave the field out for one in memory")
	case cfg.Store != nil && cfg.Name == "":
		return errors.New(`Config.Name is required with a Store; give each limiter its own, such as "api"`)
	case len(cfg.Limits) == 0 && cfg.LimitsFor == nil:
		return errors.New("Config.Limits is empty; list a limit such as PerMinute(100), or set Config.LimitsFor")
	case len(cfg.Limits) > 0 && cfg.LimitsFor != nil:
		return errors.New("Config.Limits and Config.LimitsFor are both set; return the default limits from the function")
	case cfg.Timeout < 0:
		return errors.New("Config.Timeout is negative; leave it zero for 50 ms")
	case cfg.OnOutage > OutageRefuse:
		return errors.New("Config.OnOutage is unknown; use OutageLocal, OutageAllow or OutageRefuse")
	case cfg.MaxWaiters < 0 || cfg.MaxWaiters > mostWaiters:
		return fmt.Errorf("Config.MaxWaiters must be from 0 to %d; leave it zero for 1,000", mostWaiters)
	case slices.ContainsFunc(cfg.Hooks, func(h Hook) bool { return h == nil }):
		return errors.New("Config.Hooks holds a nil hook; leave it out")
	}
	return nil
}

// New returns a Limiter. It does not wait for the store.
func New(cfg Config) (*Limiter, error) {
	if err := cfg.check(); err != nil {
		return nil, fmt.Errorf("ratelimit: %w", err)
	}
	name, log := cmp.Or(cfg.Name, "default"), cmp.Or(cfg.Logger, slog.Default())
	if cfg.Store == nil {
		cfg.Store = memstore.New(memstore.Config{Logger: log})
	}
	l := &Limiter{
		name: name, store: cfg.Store, features: cfg.Store.LimitFeatures(), limitsFor: cfg.LimitsFor,
		timeout: cmp.Or(cfg.Timeout, defaultTimeout), onOutage: cfg.OnOutage, hooks: slices.Clone(cfg.Hooks),
	}
	l.lines.MaxPerKey = cmp.Or(cfg.MaxWaiters, defaultMaxWaiters)
	l.lines.MaxTotal = 10 * l.lines.MaxPerKey

	var err error
	if l.limitsFor != nil {
		l.plans = &planCache{seed: maphash.MakeSeed()}
	} else if l.fixed, err = l.newPlan(cfg.Limits); err != nil {
		return nil, fmt.Errorf("ratelimit: Config.Limits: %w", err)
	}

	sharded, _ := cfg.Store.(store.Sharded)
	l.guard = newGuard(name, sharded, log)
	fleet, _ := cfg.Store.(store.Fleet)
	if fleet != nil {
		fleet.Join(name)
	}
	memory, inMemory := cfg.Store.(*memstore.Store)
	if inMemory && l.fixed != nil && l.fixed.set != nil && len(l.hooks) == 0 {
		l.direct, l.table = l.fixed, limittable.Of(memory)
	}
	if l.onOutage == OutageLocal {
		l.local = &localLimits{fleet: fleet, log: log, mirrors: !inMemory}
	}
	return l, nil
}
