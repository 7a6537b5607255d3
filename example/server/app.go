package main

import (
	"context"
	"errors"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/console"
	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/metrics/prom"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/middleware/health"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/ratelimit/shed"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/redisstore"
)

// An app holds the parts of Weir that the routes use.
type app struct {
	metrics *prom.Metrics
	console *console.Console
	byIP    middleware.KeyFunc
	limiter *ratelimit.Limiter
	policy  *policy.Policy // nil without -policy
	shedder *shed.Shedder
	runner  *idempotency.Runner
	health  *health.Checker
	ledger  ledger

	cleanups []func(context.Context) error // in the order to run them
}

// A backend is what memstore, redisstore and pgstore all are.
type backend interface {
	store.Limiter
	store.Records
}

func newApp(ctx context.Context, opts options, con *console.Console) (*app, error) {
	a := &app{
		metrics: prom.New(prom.Config{}),
		console: con,
		byIP:    middleware.ByIP(middleware.IPConfig{TrustedProxies: opts.trustedProxies}),
	}
	prometheus.MustRegister(a.metrics)
	st, err := a.openStore(ctx, opts)
	if err != nil {
		return nil, err
	}

	a.limiter, err = ratelimit.New(ratelimit.Config{
		Name: "api", Store: st, Timeout: opts.storeTimeout,
		Limits: []ratelimit.Limit{opts.limit},
		Hooks:  []ratelimit.Hook{a.metrics.ObserveLimit, con.ObserveLimit},
	})
	if err != nil {
		return nil, err
	}
	con.WatchLimiter(a.limiter)
	if opts.policy != "" {
		if a.policy, err = a.loadPolicy(opts, st); err != nil {
			return nil, err
		}
		con.WatchPolicy(a.policy)
		go a.policy.Watch(ctx)
		a.onShutdown(a.policy.Shutdown) // returns slots
	}

	a.runner, err = idempotency.New(idempotency.Config{
		Name: "payments", Store: st, Timeout: opts.storeTimeout,
		Hooks: []idempotency.Hook{a.metrics.ObserveIdempotency, con.ObserveIdempotency},
	})
	if err != nil {
		return nil, err
	}
	con.WatchRunner(a.runner)
	a.onShutdown(a.runner.Shutdown) // saves records

	a.shedder, err = shed.New(shed.Config{Name: "api", Hooks: []shed.Hook{a.metrics.ObserveShed, con.ObserveShed}})
	if err != nil {
		return nil, err
	}
	a.metrics.WatchShedder(a.shedder)

	// The store is no readiness check: all replicas would fail it together.
	a.health, err = health.New(health.Config{DrainDelay: opts.drainDelay})
	return a, err
}

func (a *app) openStore(ctx context.Context, opts options) (backend, error) {
	if opts.postgres != "" {
		pg, err := openPostgres(ctx, opts.postgres)
		if err != nil {
			return nil, err
		}
		a.ledger = pg
		a.onShutdown(pg.close)
		return pg.store, nil
	}
	a.ledger = new(provider)
	rdb, err := newRedisClient(opts)
	if err != nil {
		return nil, err
	}
	if rdb == nil {
		st := memstore.New(memstore.Config{})
		a.metrics.WatchStore("memory", st)
		return st, nil
	}
	st, err := redisstore.New(rdb, redisstore.Config{LocalFirst: opts.localFirst})
	if err != nil {
		return nil, err
	}
	a.onShutdown(func(context.Context) error { return errors.Join(st.Close(), rdb.Close()) }) // returns credit
	return st, nil
}

// onShutdown works like defer: the store opens first, so it closes last.
func (a *app) onShutdown(cleanup func(context.Context) error) {
	a.cleanups = slices.Insert(a.cleanups, 0, cleanup)
}
