package policy

import (
	"context"
	"net/http"
	"slices"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

// A Policy has one Limiter and one Cap for each outage policy, for as long as it
// lives. A request brings its limits to them in its context, and its rule's name in
// its key. So a reload builds nothing that holds state, and has nothing to hand over
// or to release: not counts, slots, waiters, or what was admitted in an outage.

// gates are the wrappers around those, by outage policy.
type gates [ratelimit.OutageRefuse + 1]struct{ enforced, shadow gate }

// A gate has a handler for each part of an allowance. Each goes on to the next part.
type gate struct{ limits, concurrency http.Handler }

func (g *gates) of(u *rule) *gate {
	if u.shadow {
		return &g[u.onOutage].shadow
	}
	return &g[u.onOutage].enforced
}

// A charge is the context of one decision.
type charge struct {
	context.Context
	allowance
	name string // for events

	passage *passage
	rule    *rule
	key     string
	cost    int64
	err     error // why the request cannot be charged
}

type chargeKey struct{}

func (c *charge) Value(key any) any {
	if key == (chargeKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func chargeOf(ctx context.Context) *charge {
	c, _ := ctx.Value(chargeKey{}).(*charge)
	return c
}

func (p *Policy) buildGates(cfg *Config) error {
	for i := range p.gates {
		limiter, err := ratelimit.New(ratelimit.Config{
			Name: p.env.name, Store: p.env.store, Timeout: cfg.Timeout, OnOutage: ratelimit.Outage(i), Logger: p.env.log,
			LimitsFor: func(ctx context.Context, _ string) ([]ratelimit.Limit, error) { return chargeOf(ctx).limits, nil },
			Hooks:     named(cfg.LimitHooks, func(e ratelimit.Event, name string) ratelimit.Event { e.Name = name; return e }),
		})
		if err != nil {
			return err
		}
		slots, err := ratelimit.NewCap(ratelimit.CapConfig{
			Name: p.env.name, Store: p.env.slots, Timeout: cfg.Timeout, OnOutage: ratelimit.Outage(i), Logger: p.env.log,
			MaxFor: func(ctx context.Context, _ string) (int, error) { return chargeOf(ctx).concurrency, nil },
			Hooks:  named(cfg.CapHooks, func(e ratelimit.CapEvent, name string) ratelimit.CapEvent { e.Name = name; return e }),
		})
		if err != nil {
			return err
		}
		p.caps = append(p.caps, slots)
		p.gates[i].enforced, p.gates[i].shadow = p.newGate(cfg, limiter, slots, false), p.newGate(cfg, limiter, slots, true)
	}
	return nil
}

// named returns hooks that see the name of the charge in place of the Policy's.
func named[H ~func(context.Context, E), E any](hooks []H, rename func(E, string) E) []H {
	if len(hooks) == 0 {
		return nil
	}
	hooks = slices.Clone(hooks)
	return []H{func(ctx context.Context, e E) {
		if c := chargeOf(ctx); c != nil {
			e = rename(e, c.name)
		}
		for _, hook := range hooks {
			hook(ctx, e)
		}
	}}
}

func (p *Policy) newGate(cfg *Config, limiter *ratelimit.Limiter, slots *ratelimit.Cap, shadow bool) gate {
	key := func(r *http.Request) (string, error) {
		c := chargeOf(r.Context())
		return c.key, c.err
	}
	limit := middleware.RateLimit(limiter, middleware.RateLimitConfig{
		Key: key, Cost: func(r *http.Request) (int64, error) { return chargeOf(r.Context()).cost, nil },
		HandlerReportsCost: cfg.HandlerReportsCost, Shadow: shadow, Headers: cfg.Headers, ErrorWriter: cfg.ErrorWriter, Logger: p.env.log,
	})
	hold := middleware.Concurrency(slots, middleware.ConcurrencyConfig{Key: key, Shadow: shadow, ErrorWriter: cfg.ErrorWriter, Logger: p.env.log})
	onward := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { p.proceed(chargeOf(r.Context()).passage, w, r) })
	return gate{limits: limit(onward), concurrency: hold(onward)}
}
