package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/weir/weir/console"
	"github.com/weir/weir/metrics/prom"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
)

// loadPolicy reads a file such as policy.yaml, and tells it what its keys and plans mean.
func (a *app) loadPolicy(opts options, st store.Limiter) (*policy.Policy, error) {
	return policy.Load(opts.policy, policy.Config{
		Name: "policy", Store: st, Timeout: opts.storeTimeout,
		Keys: map[string]middleware.KeyFunc{"ip": a.byIP, "account": byAccount},
		Plan: planOf,

		LimitHooks:   []ratelimit.Hook{a.metrics.ObserveLimit, a.console.ObserveLimit},
		CapHooks:     []ratelimit.CapHook{a.metrics.ObserveCap, a.console.ObserveCap},
		RefusalHooks: []ratelimit.RefusalHook{a.console.ObserveRefusal},
		Hooks: []policy.Hook{func(_ context.Context, e policy.Event) {
			a.metrics.ObservePolicy(e.Name, e.Outcome.String())
		}},
	})
}

// checkPolicy loads the file just as a start would, but with no store.
func checkPolicy(opts options) error {
	a := &app{metrics: prom.New(prom.Config{}), console: console.New(console.Config{}), byIP: middleware.ByIP(middleware.IPConfig{})}
	if _, err := a.loadPolicy(opts, nil); err != nil {
		return err
	}
	fmt.Println(opts.policy + ": ok")
	return nil
}

// planOf stands in for a look-up: tokens that start with "pro-" have the pro plan.
func planOf(r *http.Request) (string, error) {
	account, err := byAccount(r)
	if strings.HasPrefix(account, "account:pro-") {
		return "pro", err
	}
	return "free", err
}
