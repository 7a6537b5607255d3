package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/internal/waitq"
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
	// decision, with the request's context, so an upgrade applies at once and it
	// should be quick. An error, an empty list or an invalid limit makes the call
	// fail with ErrNoLimits, and never admits.
	LimitsFor func(ctx context.Context, key string) ([]Limit, error)

	// Timeout is how long the store may be silent before a call has failed. Zero
	// means the store's own default, 200 ms for Redis and PostgreSQL, or else 50 ms.
	Timeout time.Duration

	// OnOutage decides when the store fails or times out. Zero means OutageLocal.
	OnOutage Outage

	// MaxWaiters bounds the callers that Wait holds for one key. Ten times as many
	// may wait over all keys. Zero means 1,000.
	MaxWaiters int

	// Shares are up to 4 percentages of a quota, such as 80 and 100. OnShare hears
	// when a key has used that much of a fixed or calendar window: once in each
	// window, on whichever replica decides the key's request, and on that request's
	// goroutine. What an outage or Settle adds is noticed at the key's next request.
	// A store's lost reply can lose an event. Nil means none.
	Shares  []int
	OnShare func(context.Context, ShareEvent)

	// Hooks are told of every decision and store failure, in this order.
	Hooks []Hook

	// Logger is told when the store starts to fail and when it recovers. Nil
	// means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

// New returns a Limiter. It does not wait for the store.
func New(cfg Config) (*Limiter, error) {
	common := settings{cfg.Name, cfg.Store, cfg.Timeout, cfg.OnOutage, cfg.MaxWaiters, cfg.Logger}
	err := check(common, cfg.Hooks)
	switch {
	case len(cfg.Limits) == 0 && cfg.LimitsFor == nil:
		err = errors.New(".Limits is empty; list a limit such as PerMinute(100), or set Config.LimitsFor")
	case len(cfg.Limits) > 0 && cfg.LimitsFor != nil:
		err = errors.New(".Limits and Config.LimitsFor are both set; return the default limits from the function")
	}
	if err != nil {
		return nil, fmt.Errorf("ratelimit: Config%w", err)
	}
	if cfg.Store == nil {
		cfg.Store = memstore.New(memstore.Config{Logger: cfg.Logger})
		common.store = cfg.Store
	}
	l := &Limiter{store: cfg.Store, features: cfg.Store.LimitFeatures(), limitsFor: cfg.LimitsFor, hooks: slices.Clone(cfg.Hooks)}
	if err := cfg.checkShares(l.features); err != nil {
		return nil, fmt.Errorf("ratelimit: Config%w", err)
	}
	l.shares, l.onShare = slices.Compact(slices.Sorted(slices.Values(cfg.Shares))), cfg.OnShare
	if l.limitsFor == nil {
		if l.fixed, err = newPlan(l, cmp.Or(cfg.Name, defaultName), l.features, cfg.Limits); err != nil {
			return nil, fmt.Errorf("ratelimit: Config.Limits: %w", err)
		}
	}
	l.stateless = sync.OnceValues(l.newStatelessPlan)
	l.guard.probe = func(ctx context.Context, key string) { _, _ = l.glance(ctx, key) } // the guard sees the result
	l.guard.open(common)                                                                // last, since it joins the fleet
	bound(&l.lines, cfg.MaxWaiters)
	if cfg.OnOutage == OutageLocal {
		l.local = newLocalLimits(&l.guard)
	}
	return l, nil
}

const (
	defaultName       = "default"
	defaultTimeout    = 50 * time.Millisecond
	defaultMaxWaiters = 1000
	mostWaiters       = 10_000_000
)

// settings are the fields that Config and CapConfig share.
type settings struct {
	name       string
	store      any // a store.Limiter or a store.Slots, or nil
	timeout    time.Duration
	onOutage   Outage
	maxWaiters int
	log        *slog.Logger
}

// check returns an error that starts with the selector of the field at fault.
func check[H ~func(context.Context, E), E any](s settings, hooks []H) error {
	switch v := reflect.ValueOf(s.store); {
	case v.Kind() == reflect.Pointer && v.IsNil():
		return errors.New(".Store holds a nil pointer; pass a store, or leave the field out to count in this process")
	case s.store != nil && s.name == "":
		return errors.New(`.Name is required with a Store; give each limiter or cap its own, such as "api"`)
	case s.timeout < 0:
		return errors.New(".Timeout is negative; leave it zero for the store's default")
	case s.onOutage > OutageRefuse:
		return errors.New(".OnOutage is unknown; use OutageLocal, OutageAllow or OutageRefuse")
	case s.maxWaiters < 0 || s.maxWaiters > mostWaiters:
		return fmt.Errorf(".MaxWaiters must be from 0 to %d; leave it zero for 1,000", mostWaiters)
	case slices.ContainsFunc(hooks, func(h H) bool { return h == nil }):
		return errors.New(".Hooks holds a nil hook; leave it out")
	}
	return nil
}

func bound[S any](lines *waitq.Lines[S], maxWaiters int) {
	lines.MaxPerKey = cmp.Or(maxWaiters, defaultMaxWaiters)
	lines.MaxTotal = 10 * lines.MaxPerKey
}
